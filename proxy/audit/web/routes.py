"""Which view answers which path, and how each failure is told."""

from collections.abc import Callable, Sequence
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
    view, arguments, parameters = _find_view(visit.path.removesuffix("/").split("/"))
    check_names(visit.query, dict.fromkeys([*parameters, "caller", "team"]))
    return view(visit, *arguments)


def _find_view(path: list[str]) -> tuple[Callable[..., web.Response], Sequence[str], Sequence[str]]:
    """Returns the view, what it takes from the path, and the names that it takes in the query."""
    match path:
        case [""] | ["login"]:
            return pages.overview, (), ("span",)
        case ["rules"]:
            return pages.rules, (), ("span",)
        case ["conversations"]:
            return pages.conversation_list, (), ("span", "only", "from")
        case ["requests"]:
            return pages.request_list, (), (*NAMES, "before")
        case ["requests", request_id] if request_id:
            return request_page.request, (request_id,), ("from", "at")
        case ["requests", request_id, "sent", name] if request_id:
            return pages.piece, (request_id, name), ()
        case ["conversations", conversation] if conversation:
            return pages.conversation, (conversation,), ("before", "from")
        case ["originals", ref]:
            return pages.original, (ref,), ()
        case ["api", "stats"]:
            return api.totals, (), (*NAMES, "by", "format")
        case ["api", "events"]:
            return api.event_list, (), ("since", "until", "actor", "action", "subject", "limit", "before")
        case ["api", "requests"]:
            return api.request_list, (), (*NAMES, "limit", "before")
        case ["api", "requests", request_id] if request_id:
            return api.request, (request_id,), ()
        case ["api", "requests", request_id, "sent" | "patch" as form] if request_id:
            return api.sent_body, (request_id, form), ()
        case ["api", "requests", request_id, "sent", name] if request_id:
            return api.piece, (request_id, name), ()
        case ["api", "requests", request_id, "sent", name, "files", number] if request_id:
            return api.file_of_piece, (request_id, name, number), ()
        case ["api", "conversations", conversation] if conversation:
            return api.conversation, (conversation,), ("before",)
        case ["api", "originals", ref]:
            return api.original, (ref,), ()
        case ["api", "originals", ref, "files", number]:
            return api.attachment, (ref, number), ()
    raise NotFound("there is no such page")


def _failure(visit: Visit, status: int, message: str) -> web.Response:
    if visit.path.startswith("api/"):
        return api.as_json({"error": {"message": message}}, status)
    if status == 400 and visit.path.removesuffix("/") == "requests":
        return pages.filter_form(visit, status, message=message)
    return render(visit, "login" if status == 401 else "error", status=status, message=message)
