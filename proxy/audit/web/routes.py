"""Which view answers which path, and how each failure is told."""

import re
from collections.abc import Callable
from pathlib import Path

from aiohttp import web

from fairlead.proxy.audit.db.database import StoreError
from fairlead.proxy.audit.reading.filters import NAMES, check_names
from fairlead.proxy.audit.web import api, pages, request_page
from fairlead.proxy.audit.web.render import render
from fairlead.proxy.audit.web.visit import NotFound, Visit
from fairlead.proxy.config.errors import UserError

_STYLE = (Path(__file__).parent / "style.css").read_bytes()
_ICON = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" fill="none" stroke="#0e8f9c" '
    'stroke-width="3" stroke-linecap="round"><circle cx="12" cy="12" r="7"/>'
    '<path d="M2 18Q12 6 22 12"/></svg>'
)
_CACHED = {"Cache-Control": "max-age=300"}
_FILTERS = " ".join(NAMES)
# The path, in which * is a segment that the view takes, the view, and the names that the query may have.
_ROUTES: tuple[tuple[str, Callable[..., web.Response], str], ...] = (
    ("|login", pages.overview, "span"),
    ("rules", pages.rules, "span"),
    ("conversations", pages.conversation_list, "span only from"),
    ("conversations/*", pages.conversation, "before from"),
    ("requests", pages.request_list, f"{_FILTERS} before"),
    ("requests/*", request_page.request, "from at"),
    ("requests/*/sent/*", pages.piece, ""),
    ("originals/*", pages.original, ""),
    ("api/stats", api.totals, f"{_FILTERS} by format"),
    ("api/events", api.event_list, "since until actor action subject limit before"),
    ("api/requests", api.request_list, f"{_FILTERS} limit before"),
    ("api/requests/*", api.request, ""),
    ("api/requests/*/(sent|patch)", api.sent_body, ""),
    ("api/requests/*/sent/*", api.piece, ""),
    ("api/requests/*/sent/*/files/*", api.file_of_piece, ""),
    ("api/conversations/*", api.conversation, "before"),
    ("api/originals/*", api.original, ""),
    ("api/originals/*/files/*", api.attachment, ""),
)


def respond(visit: Visit) -> web.Response:
    if visit.path == "style.css":
        return web.Response(body=_STYLE, content_type="text/css", charset="utf-8", headers=_CACHED)
    if visit.path == "icon.svg":
        return web.Response(text=_ICON, content_type="image/svg+xml", headers=_CACHED)
    if visit.store_down:
        return _failure(visit, 503, "the audit store is unavailable")
    if visit.viewer is None:
        response = _failure(visit, 401, "send the admin token, a key or an issuer's token, as a bearer token")
        response.headers["WWW-Authenticate"] = 'Bearer realm="fairlead"'
        return response
    if visit.method not in ("GET", "HEAD"):
        response = _failure(visit, 405, "everything here is read-only")
        response.headers["Allow"] = "GET, HEAD"
        return response
    try:
        return _view(visit)
    except UserError as error:
        return _failure(visit, 400, str(error))
    except NotFound as error:
        return _failure(visit, 404, str(error))
    except StoreError as error:
        cause = f": {error}" if visit.viewer.sees_all else ""
        return _failure(visit, 503, f"the audit store is unavailable{cause}")


def _view(visit: Visit) -> web.Response:
    for pattern, view, parameters in _ROUTES:
        if found := re.fullmatch(pattern.replace("*", "([^/]+)"), visit.path.removesuffix("/")):
            check_names(visit.query, dict.fromkeys([*parameters.split(), "caller", "team"]))
            return view(visit, *found.groups())
    raise NotFound("there is no such page")


def _failure(visit: Visit, status: int, message: str) -> web.Response:
    if visit.path.startswith("api/"):
        return api.as_json({"error": {"message": message}}, status)
    if status == 400 and visit.path.removesuffix("/") == "requests":
        return pages.filter_form(visit, status, message=message)
    return render(visit, "login" if status == 401 else "error", status=status, message=message)
