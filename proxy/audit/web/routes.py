"""Which view answers which path, and how each failure is told."""

import re
from collections.abc import Callable

from aiohttp import web

from fairlead.proxy.audit.db.database import StoreError
from fairlead.proxy.audit.reading.filters import NAMES
from fairlead.proxy.audit.web import api, pages
from fairlead.proxy.audit.web.visit import NotFound, Visit
from fairlead.proxy.config.errors import UserError, did_you_mean

_FAILURE_HEADERS = {401: {"WWW-Authenticate": 'Bearer realm="fairlead"'}, 405: {"Allow": "GET, HEAD"}}
_FILTERS = " ".join(NAMES)
# The path, in which * is a segment that the view takes, the view, and the names that the query may have.
_ROUTES: tuple[tuple[str, Callable[..., web.Response], str], ...] = (
    ("|login", pages.overview, "span"),
    ("rules", pages.rules, "span"),
    ("conversations", pages.conversation_list, "span only from"),
    ("conversations/*", pages.conversation, "before from"),
    ("requests", pages.request_list, f"{_FILTERS} before"),
    ("requests/*", pages.request, "from at"),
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
    """Answers someone who was let in."""
    if visit.request.method not in ("GET", "HEAD"):
        return failure(visit, 405, "everything here is read-only")
    try:
        for pattern, view, parameters in _ROUTES:
            if found := re.fullmatch(pattern.replace("*", "([^/]+)"), visit.path.removesuffix("/")):
                _check_names(visit, list(dict.fromkeys([*parameters.split(), "caller", "team"])))
                visit.check_scope()
                return view(visit, *found.groups())
        raise NotFound("there is no such page")
    except UserError as error:
        return failure(visit, 400, str(error))
    except NotFound as error:
        return failure(visit, 404, str(error))
    except StoreError as error:
        cause = f": {error}" if visit.reader.sees_all else ""
        return failure(visit, 503, f"the audit store is unavailable{cause}")


def _check_names(visit: Visit, known: list[str]) -> None:
    """A misspelt filter that was ignored would give every record, and pass for an answer."""
    for name in visit.query:
        if name not in known:
            hint = did_you_mean(name[:80], known) or f" It takes {', '.join(known)}."
            raise UserError(f"{name[:80]!r} is not a parameter of this path.{hint}")


def failure(visit: Visit, status: int, message: str) -> web.Response:
    if visit.path.startswith("api/"):
        response = api.as_json({"error": {"message": message}}, status)
    elif status == 400 and visit.path.removesuffix("/") == "requests":
        response = pages.filter_form(visit, status, message=message)
    else:
        response = pages.render(visit, "login" if status == 401 else "error", status, message=message)
    response.headers.update(_FAILURE_HEADERS.get(status, {}))
    return response
