"""Where a request goes. A pure function of its path, its headers and the routes."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

from fairlead.proxy.config.errors import did_you_mean
from fairlead.proxy.config.routes import Route, Routes
from fairlead.proxy.server.versions import is_resource, joined, undoubled, versioned
from fairlead.proxy.wire.credentials import issuers
from fairlead.proxy.wire.endpoints import Endpoint, endpoint_at
from fairlead.proxy.wire.errors import Rejection
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.apis.anthropic import ANTHROPIC
from fairlead.sanitizers.apis.chat import OPENAI
from fairlead.sanitizers.apis.gemini import CODE_ASSIST, GEMINI
from fairlead.sanitizers.apis.responses import CHATGPT

_ISSUER_AT = {ANTHROPIC: "Anthropic", OPENAI: "OpenAI", CHATGPT: "OpenAI", GEMINI: "Google"}
_HOME_OF = {"Anthropic": ANTHROPIC, "OpenAI": OPENAI, "Google": GEMINI}
_HOME_OF_API = {"anthropic": ANTHROPIC, "gemini": GEMINI, "chat": OPENAI}
# A segment that some server would read as "." or "..", or a character that ends a path early.
_CLIMBS = re.compile(r"[/\\]\.\.?\s*([/\\;?#]|$)|[\x00-\x1f]")
_ADVICE = "Start Fairlead with --upstream URL, or add a route to its config."


class Destination(NamedTuple):
    route: Route
    # None on a path that carries no history.
    endpoint: Endpoint | None
    # The request's path, less the route's name, and with the version that the upstream expects.
    path: str
    # Scheme, host and path, with the request's own escapes.
    url: str


def find_destination(routes: Routes, path: str, query: str, headers: Mapping[str, str]) -> Destination:
    """Picks the route and the URL, or raises Rejection. `path` and `query` are as they were sent."""
    _refuse_steering(path)
    name, slash, rest = path[1:].partition("/")
    if route := routes.named.get(name):
        path = slash + rest
    elif routes.serves_default:
        route = routes.default
    else:
        hint = did_you_mean(name, routes.named) or f" Its routes are: {', '.join(routes.named)}."
        message = f"This gateway serves only its named routes, and has none named {name[:80]!r}.{hint}"
        raise Rejection(404, "no_route", message)
    path = undoubled(path)
    endpoint = endpoint_at(path, route.provider)
    if route.upstream:
        base = str(route.upstream).rstrip("/")
        path = versioned(base, path)
        url = joined(base, path)
    else:
        _refuse_unknown_route(routes, name, path, endpoint)
        url = _default_url(endpoint, path, query, headers)
    if not route.holds_credential:
        _refuse_foreign_key(url, query, headers)
    return Destination(route, endpoint, path, url)


def _refuse_steering(path: str) -> None:
    if not path.startswith("/"):
        raise Rejection(400, "bad_path", "Use Fairlead as a base URL. It is not an HTTP_PROXY.")
    # Servers behind us may decode more than once.
    decoded = unquote(unquote(unquote(path)))
    if _CLIMBS.search(decoded) or "#" in path or unquote(decoded) != decoded:
        raise Rejection(400, "bad_path", "A path may not hold '.' or '..' segments, or control characters.")


def _refuse_unknown_route(routes: Routes, name: str, path: str, endpoint: Endpoint | None) -> None:
    """Refuses a mistyped route, whose key must not go to whichever provider the path's ending suggests."""
    if not routes.named or name.startswith("v1") or name == "backend-api":
        return
    if not ((endpoint.home or "").endswith(path) if endpoint else is_resource(path)):
        hint = did_you_mean(name, routes.named)
        raise Rejection(404, "no_route", f"There is no route named {name[:80]!r}.{hint} {_ADVICE}")


def _default_url(endpoint: Endpoint | None, path: str, query: str, headers: Mapping[str, str]) -> str:
    if endpoint:
        url = endpoint.home
    elif path.startswith("/backend-api/"):
        url = CHATGPT + path
    elif path.startswith(("/v1internal:", "/v1internal/")):
        url = CODE_ASSIST + path  # Gemini CLI, after a Google login.
    else:
        origin = _origin_shown_by(headers, query)
        url = origin and origin + versioned(origin, path)
    if not url:
        raise Rejection(404, "no_upstream", f"Fairlead cannot tell which host this request is for. {_ADVICE}")
    if "chatgpt-account-id" in headers and url.startswith(f"{OPENAI}/v1/"):
        # Codex, logged in with a subscription, which the public API does not take.
        return f"{CHATGPT}/backend-api/codex{url.removeprefix(f'{OPENAI}/v1')}"
    return url


def _origin_shown_by(headers: Mapping[str, str], query: str) -> str | None:
    if "chatgpt-account-id" in headers:
        return OPENAI
    shown = {
        home
        for api, home in _HOME_OF_API.items()
        if any(name in headers for name in APIS[api].client_headers)
    }
    if not shown:
        shown = {_HOME_OF.get(issuer, "") for issuer in issuers(headers, query)}
    if not shown and headers.get("user-agent", "").startswith(("OpenAI/", "AsyncOpenAI/")):
        shown = {OPENAI}
    return shown.pop() if len(shown) == 1 else None


def _refuse_foreign_key(url: str, query: str, headers: Mapping[str, str]) -> None:
    origin = "/".join(url.split("/", 3)[:3])
    if (expected := _ISSUER_AT.get(origin)) and (others := issuers(headers, query) - {expected}):
        message = f"This request would go to {origin}, but its key is from {min(others)}. It was not sent."
        raise Rejection(400, "wrong_provider", f"{message} {_ADVICE}")
