"""Finds out who is looking, logs people in and out, and runs the view in a thread.

Sessions are rows of a table, so that every replica knows who is logged in.
"""

import asyncio
import hashlib
import re
import secrets
import time
from collections.abc import Callable
from typing import TypeVar
from urllib.parse import parse_qsl

import structlog
from aiohttp import web
from sqlalchemy import select

from fairlead.proxy.audit.access import (
    ADMIN,
    ROOT,
    SESSION_SECONDS,
    Viewer,
    Visitors,
    expiry_of_pass,
    same,
    signature,
)
from fairlead.proxy.audit.background import detached
from fairlead.proxy.audit.db import tables
from fairlead.proxy.audit.db.database import Database, StoreError
from fairlead.proxy.audit.db.engines import insert_rows
from fairlead.proxy.audit.db.tables import events, sessions
from fairlead.proxy.audit.events import add_event
from fairlead.proxy.audit.stored import storable
from fairlead.proxy.audit.web.routes import failure, respond
from fairlead.proxy.audit.web.visit import Visit
from fairlead.proxy.config.settings import Settings

T = TypeVar("T")
_LOOKUPS_AT_ONCE, _VIEWS_AT_ONCE = 2, 4
# Someone behind a proxy never logs in here, so the first visit in this long counts as a login.
_VISIT_SECONDS = 3600
_STORE_ID = select(tables.settings.c.value).filter_by(name="store_id")

log = structlog.get_logger()


class Door:
    def __init__(self, database: Database, token: str, visitors: Visitors) -> None:
        """`token` is the admin's, or empty if there is none."""
        self._database, self._token, self._visitors = database, token, visitors
        self._lookups, self._views = asyncio.Semaphore(_LOOKUPS_AT_ONCE), asyncio.Semaphore(_VIEWS_AT_ONCE)
        self._store_id = ""

    async def answer(self, request: web.Request, settings: Settings, is_a_proxy: bool) -> web.Response:
        visit = Visit(self._database, settings, request, is_a_proxy)
        try:
            response = await self._admit(visit)
        except StoreError:
            return await asyncio.to_thread(failure, visit, 503, "the audit store is unavailable")
        if response is not None:
            return response
        if visit.viewer is None:
            # This touches no database, so it need not queue behind views that wait for one.
            message = "send the admin token, a key or an issuer's token, as a bearer token"
            return await asyncio.to_thread(failure, visit, 401, message)
        async with self._views:
            return await detached(respond, visit)

    async def _admit(self, visit: Visit) -> web.Response | None:
        """Returns the redirect that follows a login or a logout. Otherwise it names the viewer, if any."""
        request = visit.request
        if (request.method, visit.path) == ("POST", "logout"):
            return await self._log_out(request)
        if (request.method, visit.path) == ("POST", "login"):
            form = dict(parse_qsl((await request.read()).decode(errors="replace")))
            visit.here = form.get("next", "")
            return await self._log_in(visit, form.get("token", ""))
        # Not on HEAD, with which a link's preview would use it up.
        if request.method == "GET" and "token" in visit.query and not visit.path.startswith("api/"):
            return await self._log_in(visit, visit.query["token"])
        visit.viewer, visit.in_session = await self._viewer_of(request)
        return None

    async def _viewer_of(self, request: web.Request) -> tuple[Viewer | None, bool]:
        """Returns who is looking, and whether they have a session."""
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (bearer := bearer.strip()):
            if self._is_token(bearer):
                return ADMIN, False
            login = await self._visitors.log_in(bearer)
            # An issuer's token is left to single sign-on below, which notes the visit.
            if login and "key" in login.proof:
                return login.viewer, False
        if viewer := await self._in_session(request):
            return viewer, True
        if viewer := await self._visitors.vouched_for(request):
            await self._ask(self._note_visit, viewer.name, self._visitors.address_of(request))
        return viewer, False

    async def _in_session(self, request: web.Request) -> Viewer | None:
        if not (cookie := await self._cookie_of(request)):
            return None
        query = select(sessions.c.proof).filter_by(digest=_digest(cookie))
        proof = await self._ask(self._database.scalar, query.where(sessions.c.expires_at > time.time()))
        if not proof:
            return None
        if "admin" in proof:
            return ADMIN if self._token and same(proof["admin"], self._admin_proof(cookie)) else None
        return await self._visitors.resume(proof)

    async def _log_in(self, visit: Visit, offered: str) -> web.Response | None:
        if not re.fullmatch(ROOT + r"/[!-~]*", visit.here):
            visit.here = f"{ROOT}/"
        response = web.Response(status=303, headers={"Location": visit.here})
        address = self._visitors.address_of(visit.request)
        if cookie := await self._new_session(offered.strip(), address):
            response.set_cookie(
                await self._cookie_name(),
                cookie,
                path=ROOT,
                max_age=SESSION_SECONDS,
                httponly=True,
                samesite="Lax",
                secure=visit.origin.startswith("https:"),
            )
        elif visit.request.method != "GET" or not await self._in_session(visit.request):
            # Someone who clicks a used link again, and is still logged in, just goes on.
            log.warning("login_refused", remote=address)
            visit.login_refused = True
            return None
        return response

    async def _new_session(self, offered: str, address: str | None) -> str | None:
        """Returns its cookie, or None if what was offered opens nothing."""
        cookie = secrets.token_urlsafe(32)
        expiry = expiry_of_pass(offered, self._token) if self._token else None
        if expiry or self._is_token(offered):
            viewer, proof = ADMIN, {"admin": self._admin_proof(cookie)}
        elif login := await self._visitors.log_in(offered):
            viewer, proof = login
        else:
            return None

        def store() -> str | None:
            with self._database.write() as connection:
                # A link works once, so it leaves a row of its own.
                spent = {"digest": _digest(offered), "expires_at": expiry}
                if expiry and not insert_rows(connection, sessions, [spent], "DO NOTHING"):
                    return None
                expires_at = time.time() + SESSION_SECONDS
                connection.execute(
                    sessions.insert().values(digest=_digest(cookie), expires_at=expires_at, proof=proof)
                )
                by = "link" if expiry else "key" if "key" in proof else "token"
                add_event(connection, viewer.name, "logged_in", details={"by": by, "address": address})
            return cookie

        return await self._ask(store)

    async def _log_out(self, request: web.Request) -> web.Response:
        if cookie := await self._cookie_of(request):
            await self._ask(self._end_session, cookie, await self._in_session(request))
        response = web.Response(status=303, headers={"Location": f"{ROOT}/"})
        response.del_cookie(await self._cookie_name(), path=ROOT)
        return response

    def _end_session(self, cookie: str, viewer: Viewer | None) -> None:
        with self._database.write() as connection:
            connection.execute(
                sessions.delete().filter_by(digest=_digest(cookie)).where(sessions.c.proof.is_not(None))
            )
            if viewer:
                add_event(connection, viewer.name, "logged_out")

    def _note_visit(self, name: str, address: str | None) -> None:
        logins = select(events.c.seq).filter_by(actor=storable(name), action="logged_in")
        if (
            self._database.scalar(logins.where(events.c.time >= time.time() - _VISIT_SECONDS).limit(1))
            is None
        ):
            with self._database.write() as connection:
                add_event(connection, name, "logged_in", details={"by": "single sign-on", "address": address})

    async def _cookie_name(self) -> str:
        """A browser sends a host's cookies to all its ports, so each store has a name of its own."""
        self._store_id = self._store_id or await self._ask(self._database.scalar, _STORE_ID)
        return f"fairlead_session_{self._store_id}"

    async def _cookie_of(self, request: web.Request) -> str | None:
        return request.cookies.get(await self._cookie_name()) if request.cookies else None

    def _is_token(self, offered: str) -> bool:
        return bool(self._token) and same(offered, self._token)

    def _admin_proof(self, cookie: str) -> str:
        """It stops holding when the token changes. Without the cookie it tells nothing about the token."""
        return signature(self._token, f"session {cookie}")

    async def _ask(self, work: Callable[..., T], *arguments: object) -> T:
        """Runs a call to the store. Raises `StoreError`."""
        async with self._lookups:
            return await detached(work, *arguments)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
