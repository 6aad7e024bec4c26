"""Admits a viewer and runs the view in a thread. The views are not loaded until one is asked for."""

import asyncio
import re
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlencode

import structlog
from aiohttp import web

from fairlead.proxy.audit.background import detached
from fairlead.proxy.audit.db.database import Database, StoreError
from fairlead.proxy.audit.web.access import ROOT, SESSION_SECONDS, Viewer, Visitors
from fairlead.proxy.audit.web.door import Door
from fairlead.proxy.audit.web.visit import Visit
from fairlead.proxy.config.settings import Settings

ASSETS = ("style.css", "icon.svg")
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
    def __init__(
        self,
        settings: Settings,
        database: Database,
        visitors: Visitors | None = None,
        is_a_proxy: bool = True,
    ) -> None:
        # A reload may replace them.
        self.settings: Callable[[], Settings] = lambda: settings
        self._database, self._is_a_proxy = database, is_a_proxy
        self._door = Door(settings, database, visitors)
        self._slots = asyncio.Semaphore(_VIEWS_AT_ONCE)

    def mount(self, app: web.Application) -> None:
        """Nothing under the root is ever relayed, since the token would go with it."""
        app.router.add_route("*", ROOT, self._handle)
        app.router.add_route("*", ROOT + r"/{rest:[\s\S]*}", self._handle)
        # A browser asks for these by itself, and they are no requests for the provider.
        app.router.add_get(r"/{name:favicon\.ico|apple-touch-icon[\w-]*\.png}", _to_the_icon)

    async def _handle(self, request: web.Request) -> web.Response:
        response = await self._answer(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    async def _answer(self, request: web.Request) -> web.Response:
        rest = request.match_info.get("rest")
        if rest is None:
            return _redirect(f"{ROOT}/?{request.rel_url.raw_query_string}".rstrip("?"))
        if rest in ASSETS:
            return await self._show(request, None)
        try:
            return await self._admit(request, rest)
        except StoreError:
            return await self._show(request, None, store_down=True)

    async def _admit(self, request: web.Request, rest: str) -> web.Response:
        if (request.method, rest) == ("POST", "logout"):
            await self._door.log_out(request)
            response = _redirect(f"{ROOT}/")
            response.del_cookie(await self._door.cookie_name(), path=ROOT)
            return response
        if (request.method, rest) == ("POST", "login"):
            form = dict(parse_qsl((await request.read()).decode(errors="replace")))
            return await self._log_in(request, form.get("token", ""), form.get("next", ""))
        # Not on HEAD, with which a link's preview would use it up.
        if request.method == "GET" and "token" in request.query and not rest.startswith("api/"):
            return await self._log_in(request, request.query["token"], _here(request))
        viewer, in_session = await self._door.viewer_of(request)
        return await self._show(request, viewer, in_session=in_session)

    async def _log_in(self, request: web.Request, offered: str, onward: str) -> web.Response:
        if not re.fullmatch(ROOT + r"/[!-~]*", onward):
            onward = f"{ROOT}/"
        response = _redirect(onward)
        if cookie := await self._door.log_in(request, offered.strip()):
            secure = _scheme(request) == "https"
            response.set_cookie(
                await self._door.cookie_name(),
                cookie,
                path=ROOT,
                max_age=SESSION_SECONDS,
                httponly=True,
                samesite="Lax",
                secure=secure,
            )
        elif request.method != "GET" or not await self._door.in_session(request):
            # Someone who clicks a used link again, and is still logged in, just goes on.
            log.warning("login_refused", remote=self._door.address_of(request))
            return await self._show(request, None, here=onward, query={}, login_refused=True)
        return response

    async def _show(self, request: web.Request, viewer: Viewer | None, **particulars: Any) -> web.Response:
        visit = Visit(
            self._database,
            self.settings(),
            viewer,
            request.method,
            request.match_info["rest"],
            origin=f"{_scheme(request)}://{request.host}",
            is_a_proxy=self._is_a_proxy,
            **{"query": dict(request.query), "here": _here(request), **particulars},
        )
        if viewer is None:
            # These touch no database, so they need not queue behind views that wait for one.
            return await asyncio.to_thread(_respond, visit)
        async with self._slots:
            return await detached(partial(_respond, visit))


async def _to_the_icon(_: web.Request) -> web.Response:
    return _redirect(f"{ROOT}/icon.svg")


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
