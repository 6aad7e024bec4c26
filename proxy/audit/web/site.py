"""Admits a viewer and runs the view in a thread. The views are not loaded until one is asked for."""

import asyncio
import re
from functools import partial
from urllib.parse import parse_qsl, urlencode

import structlog
from aiohttp import web

from fairlead.proxy.audit.background import detached
from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.web.access import (
    ROOT,
    SESSION_SECONDS,
    KeyHolder,
    Purpose,
    Viewer,
    admin_token,
    is_admin,
    make_pass,
)
from fairlead.proxy.audit.web.visit import Visit
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.settings import Settings

COOKIE = "fairlead_session"
_VIEWS_AT_ONCE = 4
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

log = structlog.get_logger()


class Site:
    def __init__(self, settings: Settings, database: Database, key_holder: KeyHolder | None = None) -> None:
        self._settings, self._database, self._key_holder = settings, database, key_holder
        self._slots = asyncio.Semaphore(_VIEWS_AT_ONCE)
        try:
            self._token: str | None = admin_token(settings)
        except UserError as error:
            self._token = None
            log.warning("no_admin_token", cause=str(error))

    def mount(self, app: web.Application) -> None:
        """Nothing under the root is ever relayed, since the token would go with it."""
        app.router.add_route("*", ROOT, self._handle)
        app.router.add_route("*", ROOT + r"/{rest:[\s\S]*}", self._handle)

    async def _handle(self, request: web.Request) -> web.Response:
        response = await self._answer(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    async def _answer(self, request: web.Request) -> web.Response:
        rest = request.match_info.get("rest")
        if rest is None:
            return _redirect(f"{ROOT}/?{request.rel_url.raw_query_string}".rstrip("?"))
        if (request.method, rest) == ("POST", "logout"):
            response = _redirect(f"{ROOT}/")
            response.del_cookie(COOKIE, path=ROOT)
            return response
        if (request.method, rest) == ("POST", "login"):
            form = dict(parse_qsl((await request.read()).decode(errors="replace")))
            return await self._log_in(request, form.get("token", ""), form.get("next", ""))
        if "token" in request.query and not rest.startswith("api/"):
            return await self._log_in(request, request.query["token"], _here(request))

        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        offered = bearer.strip() if scheme.lower() == "bearer" else request.cookies.get(COOKIE, "")
        return await self._show(request, await self._viewer(offered, "session"), _here(request))

    async def _viewer(self, offered: str, purpose: Purpose) -> Viewer | None:
        if offered and self._token and is_admin(offered, self._token, purpose):
            return Viewer()
        caller = await self._key_holder(offered) if offered and self._key_holder else None
        return Viewer(caller) if caller else None

    async def _log_in(self, request: web.Request, offered: str, onward: str) -> web.Response:
        if not re.fullmatch(ROOT + r"/[!-~]*", onward):
            onward = f"{ROOT}/"
        if (viewer := await self._viewer(offered := offered.strip(), "link")) is None:
            log.warning("login_refused", remote=request.remote)
            return await self._show(request, None, onward, refused=True)
        response = _redirect(onward)
        response.set_cookie(
            COOKIE,
            # A key is checked at each visit, so revoking it ends the session.
            offered if viewer.caller else make_pass(self._token or "", "session", SESSION_SECONDS),
            path=ROOT,
            max_age=SESSION_SECONDS,
            httponly=True,
            samesite="Lax",
            secure=_scheme(request) == "https",
        )
        return response

    async def _show(
        self, request: web.Request, viewer: Viewer | None, here: str, refused: bool = False
    ) -> web.Response:
        visit = Visit(
            self._database,
            self._settings,
            viewer,
            request.method,
            request.match_info["rest"],
            {} if refused else dict(request.query),
            f"{_scheme(request)}://{request.host}",
            here,
            refused,
        )
        if viewer is None:
            # These touch no database, so they need not queue behind views that wait for one.
            return await asyncio.to_thread(_respond, visit)
        async with self._slots:
            return await detached(partial(_respond, visit))


def _respond(visit: Visit) -> web.Response:
    from fairlead.proxy.audit.web.routes import respond

    return respond(visit)


def _here(request: web.Request) -> str:
    query = urlencode([pair for pair in request.query.items() if pair[0] != "token"], errors="replace")
    return request.rel_url.raw_path + (f"?{query}" if query else "")


def _scheme(request: web.Request) -> str:
    return "https" if request.headers.get("X-Forwarded-Proto") == "https" else request.scheme


def _redirect(location: str) -> web.Response:
    return web.Response(status=303, headers={"Location": location})
