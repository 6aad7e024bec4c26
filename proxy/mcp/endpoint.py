"""The proxy's side of `fairlead mcp --gateway`: a caller fetches or searches its own originals."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import msgspec
from aiohttp import web

from fairlead.proxy.audit.db.database import Database, StoreError
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.mcp import READER, RECALL_PATH
from fairlead.proxy.records.caller import ANONYMOUS
from fairlead.proxy.server.exchange import Exchange
from fairlead.proxy.server.services import Services
from fairlead.proxy.wire.errors import Rejection, error_response

_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_MAX_QUESTION_BYTES = 8192


class _Question(msgspec.Struct):
    query: str
    ref: str = ""


def add_recall(app: web.Application, services: Services) -> None:
    # Its own, so that a stalled database cannot take the threads that requests need.
    threads = ThreadPoolExecutor(2, "recall")

    async def answer(request: web.Request) -> web.Response:
        exchange = Exchange(request)
        try:
            await services.gate.authenticate(exchange)
            if (caller := exchange.record.caller) == ANONYMOUS:
                raise Rejection(401, "key_required", "Send the key that the conversation's requests carried.")
            if request.method == "POST":
                async with asyncio.timeout(services.settings.client_timeout_seconds):
                    lookup = partial(_search, await _read_question(request))
            else:
                lookup = partial(
                    _fetch, request.match_info["ref"], request.query.get("later_turns") == "true"
                )
            body = await asyncio.wrap_future(threads.submit(lookup, services.audit.database, caller))
            if body:
                return web.Response(body=body, content_type="application/json", headers=_HEADERS)
            failure = Rejection(404, "not_kept", "Nothing is kept under this ref for this key.")
        except Rejection as rejection:
            failure = rejection
        except UserError as error:
            failure = Rejection(400, "bad_ref", str(error))
        except StoreError:
            failure = Rejection(503, "store_unavailable", "The audit store cannot be read. Try again.")
        return error_response(failure, "chat")

    async def close(_: web.Application) -> None:
        threads.shutdown(wait=False, cancel_futures=True)

    app.router.add_get(RECALL_PATH + "/{ref}", answer)
    app.router.add_post(RECALL_PATH, answer)
    app.on_cleanup.append(close)


async def _read_question(request: web.Request) -> bytes:
    """A query is the user's text, so it comes in the body, which no access log holds."""
    if not 0 < (request.content_length or 0) <= _MAX_QUESTION_BYTES:
        raise Rejection(400, "bad_query", f"Send a Content-Length of at most {_MAX_QUESTION_BYTES}.")
    return await request.read()


def _fetch(ref: str, later_turns: bool, database: Database, caller: str) -> bytes | None:
    from fairlead.proxy.audit.reading.originals import read_original, with_later_turns

    if not (found := read_original(database, ref, caller=caller, reader=READER)):
        return None
    return with_later_turns(database, found, READER) if later_turns else found.body


def _search(body: bytes, database: Database, caller: str) -> bytes | None:
    from fairlead.proxy.mcp.search import MAX_QUERY_CHARS, search

    try:
        question = msgspec.json.decode(body, type=_Question)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        question = _Question("")
    if not 0 < len(query := question.query.strip()) <= MAX_QUERY_CHARS:
        raise Rejection(400, "bad_query", f'Send {{"query": "..."}} with 1 to {MAX_QUERY_CHARS} characters.')
    if (matches := search(database, [caller], query, question.ref)) is None:
        return None
    return msgspec.json.encode(matches)
