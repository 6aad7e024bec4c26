"""Checks that dial: the proxy's own port, and its upstreams. No key is sent."""

import aiohttp
from yarl import URL

from fairlead.proxy.agents.addresses import own_origin
from fairlead.proxy.agents.doctor.finding import Finding
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.routes import Routes
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.runtime.process import bind
from fairlead.proxy.server.network import unreachable
from fairlead.proxy.server.upstream import Upstream
from fairlead.sanitizers.apis.anthropic import ANTHROPIC
from fairlead.sanitizers.apis.chat import OPENAI
from fairlead.sanitizers.apis.gemini import GEMINI

_PATIENCE = aiohttp.ClientTimeout(total=8)


async def who_answers(origin: str) -> str | None:
    """None if nothing listens there."""
    try:
        async with (
            aiohttp.ClientSession(timeout=_PATIENCE) as session,
            session.get(f"{origin}/healthz", allow_redirects=False) as reply,
        ):
            ours = reply.headers.get("server") == "fairlead"
            return "Fairlead" if ours else "something else"
    except aiohttp.ClientConnectorError:
        return None
    except (aiohttp.ClientError, TimeoutError):
        return "something else"


async def check_port(settings: Settings) -> Finding:
    origin = own_origin(settings)
    try:
        for listener in bind(settings.host, settings.port):
            listener.close()
    except UserError as error:
        if settings.port and await who_answers(origin) == "Fairlead":
            return Finding("ok", "port", f"Fairlead is running at {origin}")
        cause = str(error).partition(" Stop")[0].rstrip(".")
        return Finding("FAIL", "port", cause, "choose another --host or --port, or stop what uses this one")
    return Finding("ok", "port", f"{settings.port} is free for `fairlead serve`")


def upstreams(routes: Routes) -> list[URL]:
    default = [routes.default.upstream] if routes.default.upstream else map(URL, (ANTHROPIC, OPENAI, GEMINI))
    return list(
        dict.fromkeys([*default, *(route.upstream for route in routes.named.values() if route.upstream)])
    )


async def check_upstream(upstream: Upstream, url: URL) -> Finding:
    """Any answer will do. It goes as requests do: through the same outbound proxy, with the same trust."""
    try:
        async with (
            upstream.new_session() as session,
            session.head(url, proxy=upstream.proxy(url), allow_redirects=False, timeout=_PATIENCE),
        ):
            return Finding("ok", "upstream", f"{url.origin()} answers")
    except TimeoutError:
        text = f"Fairlead got no answer from {url.origin()} within {_PATIENCE.total} seconds."
    except (aiohttp.ClientError, OSError) as error:
        text = unreachable(error, url).message
    return Finding("FAIL", "upstream", text, "check the URL, and HTTPS_PROXY if this network needs one")
