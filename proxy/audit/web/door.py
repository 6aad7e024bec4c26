"""Finds out who is looking, and logs people in and out. Calls that need the store raise `StoreError`."""

import asyncio
import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import structlog
from aiohttp import web

from fairlead.proxy.audit.background import detached
from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.web.access import (
    ADMIN,
    Login,
    Viewer,
    Visitors,
    admin_token,
    expiry_of_pass,
    same,
    signature,
)
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.settings import Settings

if TYPE_CHECKING:
    from fairlead.proxy.audit.web.sessions import SessionStore

T = TypeVar("T")
COOKIE = "fairlead_session"
_LOOKUPS_AT_ONCE = 2

log = structlog.get_logger()


class Door:
    def __init__(self, settings: Settings, database: Database, visitors: Visitors | None) -> None:
        self._database, self._visitors = database, visitors
        self._slots = asyncio.Semaphore(_LOOKUPS_AT_ONCE)
        self._store_id = ""
        try:
            self._token = admin_token(settings)
        except UserError as error:
            self._token = ""
            log.warning("no_admin_token", cause=str(error))

    async def viewer_of(self, request: web.Request) -> tuple[Viewer | None, bool]:
        """Returns who is looking, and whether they have a session."""
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (bearer := bearer.strip()):
            if self._is_token(bearer):
                return ADMIN, False
            login = self._visitors and await self._visitors.log_in(bearer)
            # An issuer's token is left to single sign-on below, which notes the visit.
            if login and "key" in login.proof:
                return login.viewer, False
        if viewer := await self.in_session(request):
            return viewer, True
        if self._visitors and (viewer := await self._visitors.vouched_for(request)):
            details = {"by": "single sign-on", "address": self.address_of(request)}
            await self._stored(lambda store: store.note_visit(viewer.name, details))
        return viewer, False

    async def in_session(self, request: web.Request) -> Viewer | None:
        if not (cookie := await self._cookie_of(request)):
            return None
        if not (proof := await self._stored(lambda store: store.proof_of(cookie))):
            return None
        if "admin" in proof:
            return ADMIN if self._token and same(proof["admin"], self._admin_proof(cookie)) else None
        return await self._visitors.resume(proof) if self._visitors else None

    async def log_in(self, request: web.Request, offered: str) -> str | None:
        """Returns the cookie of a new session, or None if what was offered opens nothing."""
        cookie = secrets.token_urlsafe(32)
        expiry = expiry_of_pass(offered, self._token) if self._token else None
        login: Login | None = Login(ADMIN, {"admin": self._admin_proof(cookie)})
        if not (expiry or self._is_token(offered)):
            login = await self._visitors.log_in(offered) if self._visitors else None
        if login is None:
            return None
        by = "link" if expiry else "key" if "key" in login.proof else "token"
        link = (offered, expiry) if expiry else None
        details = {"by": by, "address": self.address_of(request)}
        return cookie if await self._stored(lambda store: store.start(cookie, login, details, link)) else None

    async def log_out(self, request: web.Request) -> None:
        if cookie := await self._cookie_of(request):
            viewer = await self.in_session(request)
            await self._stored(lambda store: store.end(cookie, viewer.name if viewer else None))

    def address_of(self, request: web.Request) -> str | None:
        return self._visitors.address_of(request) if self._visitors else request.remote

    async def cookie_name(self) -> str:
        """A browser sends a host's cookies to all its ports, so each store has a name of its own."""
        self._store_id = self._store_id or await self._stored(lambda store: store.store_id())
        return f"{COOKIE}_{self._store_id}"

    async def _cookie_of(self, request: web.Request) -> str | None:
        return request.cookies.get(await self.cookie_name()) if request.cookies else None

    def _is_token(self, offered: str) -> bool:
        return bool(self._token) and same(offered, self._token)

    def _admin_proof(self, cookie: str) -> str:
        """It stops holding when the token changes. Without the cookie it tells nothing about the token."""
        return signature(self._token, f"session {cookie}")

    async def _stored(self, work: Callable[["SessionStore"], T]) -> T:
        def run() -> T:
            from fairlead.proxy.audit.web.sessions import SessionStore

            return work(SessionStore(self._database))

        async with self._slots:
            return await detached(run)
