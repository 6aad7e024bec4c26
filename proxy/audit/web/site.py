"""Mounts the pages. All else of them is loaded when the first one is asked for."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import structlog
from aiohttp import web

from fairlead.proxy.audit.access import ROOT, Visitors, admin_token
from fairlead.proxy.audit.background import detached
from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.settings import Settings

if TYPE_CHECKING:
    from fairlead.proxy.audit.web.door import Door

_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" fill="none" stroke="#0e8f9c" '
    'stroke-width="3" stroke-linecap="round"><circle cx="12" cy="12" r="7"/>'
    '<path d="M2 18Q12 6 22 12"/></svg>'
)
_ASSETS = {
    "style.css": (Path(__file__).with_name("style.css").read_text("utf-8"), "text/css"),
    "icon.svg": (_ICON, "image/svg+xml"),
}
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
        self._database, self._visitors, self._is_a_proxy = database, visitors or Visitors(), is_a_proxy
        self._door: Door | None = None
        database.logs_reads = True
        try:
            self._token = admin_token(settings)
        except UserError as error:
            self._token = ""
            structlog.get_logger().warning("no_admin_token", cause=str(error))

    def mount(self, app: web.Application) -> None:
        """Nothing under the root is ever relayed, since the token would go with it."""
        app.router.add_route("*", ROOT, self._handle)
        app.router.add_route("*", ROOT + r"/{rest:[\s\S]*}", self._handle)
        # A browser asks for these by itself, and they are no requests for the provider.
        app.router.add_get(r"/{name:favicon\.ico|apple-touch-icon[\w-]*\.png}", _to_the_icon)

    async def _handle(self, request: web.Request) -> web.Response:
        rest = request.match_info.get("rest")
        if rest is None:
            location = f"{ROOT}/?{request.rel_url.raw_query_string}".rstrip("?")
            response = web.Response(status=303, headers={"Location": location})
        elif rest in _ASSETS:
            text, kind = _ASSETS[rest]
            response = web.Response(text=text, content_type=kind, headers={"Cache-Control": "max-age=300"})
        else:
            self._door = self._door or await detached(self._load)
            response = await self._door.answer(request, self.settings(), self._is_a_proxy)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    def _load(self) -> "Door":
        from fairlead.proxy.audit.web.door import Door

        return Door(self._database, self._token, self._visitors)


async def _to_the_icon(_: web.Request) -> web.Response:
    return web.Response(status=303, headers={"Location": f"{ROOT}/icon.svg"})
