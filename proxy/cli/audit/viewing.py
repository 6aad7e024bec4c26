"""`fairlead audit open`: the pages of a running proxy, or else served from here."""

import asyncio
import contextlib
import webbrowser
from argparse import Namespace

from aiohttp import web

from fairlead.proxy.audit.access import last_origin, login_link
from fairlead.proxy.audit.background import detached
from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.web.site import Site
from fairlead.proxy.cli.audit.commands import existing_store
from fairlead.proxy.cli.options import settings_from
from fairlead.proxy.cli.output import tell
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.runtime.ports import bind, origin_of, who_answers

_LINK_SECONDS = 600
_PROBE_SECONDS = 3


def open_pages(args: Namespace) -> None:
    settings = settings_from(args)
    if args.url and not args.url.startswith(("http://", "https://")):
        raise UserError("--url must start with http:// or https://")
    origin = args.url or last_origin(settings)
    if origin and (args.url or who_answers(origin, _PROBE_SECONDS) == "Fairlead"):
        _show(login_link(settings, origin, _LINK_SECONDS), args.no_browser)
        return
    with existing_store(settings) as database, contextlib.suppress(KeyboardInterrupt):
        with database.read():
            pass  # A store that cannot be opened is told of here, and not in the browser.
        asyncio.run(_serve(settings, database, args.no_browser))


async def _serve(settings: Settings, database: Database, no_browser: bool) -> None:
    app = web.Application()
    Site(settings, database, is_a_proxy=False).mount(app)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        listener = bind("127.0.0.1", 0)[0]
        await web.SockSite(runner, listener).start()
        link = login_link(settings, origin_of(listener), _LINK_SECONDS)
        tell("No proxy is running, so this command serves the pages. Stop it with Ctrl-C.")
        # A browser in the terminal does not return until it is closed.
        await detached(lambda: _show(link, no_browser))
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


def _show(link: str, no_browser: bool) -> None:
    print(link, flush=True)
    if not no_browser and not webbrowser.open(link):
        tell(f"No browser was found. The link works once, for {_LINK_SECONDS // 60} minutes.")
