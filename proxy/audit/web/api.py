"""The JSON API. docs/audit.md describes it."""

import io
import math
import mimetypes
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import msgspec
import structlog
from aiohttp import web

from fairlead.proxy.audit.db.tables import SUMS
from fairlead.proxy.audit.events import recent_events
from fairlead.proxy.audit.reading import requests
from fairlead.proxy.audit.reading.filters import (
    Filters,
    TeamReader,
    checked_choice,
    checked_filters,
    conversation_id,
)
from fairlead.proxy.audit.reading.originals import StoredOriginal, read_original
from fairlead.proxy.audit.reading.previews import preview_of
from fairlead.proxy.audit.reading.sent import NotKept, Sent
from fairlead.proxy.audit.reading.stats import BY, breakdown, stats
from fairlead.proxy.audit.spreadsheet import write_csv
from fairlead.proxy.audit.stored import DAY, HOUR, FullRecord
from fairlead.proxy.audit.web.visit import NotFound, Visit
from fairlead.proxy.config.errors import UserError
from fairlead.sanitizers.jsonio import encode

# Even if a browser is made to open one, nothing in it runs.
_INERT = {"Content-Security-Policy": "default-src 'none'; sandbox; frame-ancestors 'none'"}
# Counting a million requests would take longer than all else on a page.
MOST_COUNTED = 10_000
_MOST_GROUPS = 1000

log = structlog.get_logger()


def as_json(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=encode(value), status=status, content_type="application/json")


def filters_of(visit: Visit) -> Filters:
    """Returns the query's filters, checked and bound to what the viewer may see."""
    return checked_filters(visit.database, visit.settings, visit.scoped, _within(visit))


def _within(visit: Visit) -> Filters:
    """Returns all that the viewer may see."""
    viewer = visit.viewer
    assert viewer
    return Filters(
        caller=viewer.caller, readable_by=TeamReader(viewer.name, viewer.teams) if viewer.teams else None
    )


def totals(visit: Visit) -> web.Response:
    """Takes only what the counters answer, since reading a million records would slow the proxy."""
    asked, by = filters_of(visit), visit.query.get("by", "").strip().lower()
    as_csv = checked_choice("format", visit.query.get("format") or "json", ("json", "csv")) == "csv"
    if not asked.is_counted:
        raise UserError(
            "stats take since, until, caller, team, model and route. "
            "`fairlead audit stats` takes every filter"
        )
    if as_csv and not by:
        raise UserError(f"format=csv needs `by`: one of {', '.join(BY)}")
    unit = DAY if by else HOUR
    since = asked.since and math.floor(asked.since / unit) * unit
    asked = replace(asked, since=since, until=asked.until and math.ceil(asked.until / unit) * unit)
    if not by:
        return as_json(stats(visit.database, asked))
    groups = breakdown(visit.database, asked, by, _MOST_GROUPS)
    if not as_csv:
        return as_json({"since": asked.since, "until": asked.until, "by": by, "groups": groups})
    file = io.BytesIO()
    write_csv(file, (by, *SUMS), groups)
    return _download(file.getvalue(), f"fairlead-by-{by}.csv", "text/csv")


def request(visit: Visit, request_id: str) -> web.Response:
    return as_json(find_request(visit, request_id))


def request_list(visit: Visit) -> web.Response:
    filters, limit = filters_of(visit), visit.number("limit", 50, 1, 1000)
    page, count = find_requests(visit, filters, limit)
    return as_json(
        {"requests": page.records, "next": page.cursor, "count": count if count <= MOST_COUNTED else None}
    )


def event_list(visit: Visit) -> web.Response:
    if not (visit.viewer and visit.viewer.sees_all):
        raise NotFound("only those who may read every record may list the events")
    limit = visit.number("limit", 50, 1, 1000)
    found = recent_events(visit.database, visit.query, limit + 1)
    return as_json({"events": found[:limit], "next": str(found[limit - 1]["id"]) if found[limit:] else None})


def conversation(visit: Visit, name: str) -> web.Response:
    page = find_conversation(visit, name)
    records = [
        msgspec.structs.asdict(record) | {"shrink": record.request_id in page.cuts} for record in page.records
    ]
    return as_json({"requests": records, "next": page.cursor})


def original(visit: Visit, ref: str) -> web.Response:
    found = find_original(visit, ref)
    return _download(found.body, f"{found.hash}.json", "application/json")


def attachment(visit: Visit, ref: str, number: str) -> web.Response:
    found = find_original(visit, ref)
    return _file_in(found.body, found.hash, number)


def sent_body(visit: Visit, request_id: str, form: str) -> web.Response:
    record = find_request(visit, request_id, with_changes=False)
    sent = Sent(visit.database, record, visit.reader)
    try:
        body = sent.json_patch() if form == "patch" else sent.body(visit.settings.sent_bodies_days)
    except NotKept:
        setting = "keep_originals" if form == "patch" else "sent_bodies_days"
        raise NotFound(
            f"this was not kept (see {setting}), held a secret, has expired or was purged"
        ) from None
    log_reads(visit, record.caller, sent.read)
    return _download(body, f"{record.request_id}-{form}.json", "application/json")


def piece(visit: Visit, request_id: str, name: str) -> web.Response:
    return _download(find_piece(visit, request_id, name)[1], f"{name}.json", "application/json")


def file_of_piece(visit: Visit, request_id: str, name: str, number: str) -> web.Response:
    return _file_in(find_piece(visit, request_id, name)[1], name, number)


def _file_in(body: bytes, digest: str, number: str) -> web.Response:
    files = {str(n): file for n, file in enumerate(preview_of(body).files)}
    if (file := files.get(number)) is None:
        raise NotFound("it holds no such file")
    if file.is_picture:
        return web.Response(body=file.data, content_type=file.mime, headers=_INERT)
    return _download(file.data, f"{digest[:12]}-{number}{mimetypes.guess_extension(file.mime) or '.bin'}")


def find_requests(visit: Visit, filters: Filters, limit: int) -> tuple[requests.Page, int]:
    """Returns a page of requests, and how many match, up to one more than `MOST_COUNTED`."""
    before = visit.query.get("before")
    page = requests.newest(visit.database, filters, limit, before)
    if page.cursor or before:
        return page, requests.count(visit.database, filters, MOST_COUNTED + 1)
    return page, len(page.records)


def find_request(visit: Visit, request_id: str, with_changes: bool = True) -> FullRecord:
    record = requests.one(visit.database, request_id, visit.caller, _within(visit), with_changes)
    if record is None:
        raise NotFound("there is no such request. A record appears about a second after its reply has ended")
    return record


def find_piece(visit: Visit, request_id: str, name: str) -> tuple[FullRecord, bytes]:
    record = find_request(visit, request_id, with_changes=False)
    if not (found := Sent(visit.database, record, visit.reader).pieces([name])):
        raise NotFound("this part of the sent body was never kept, has expired or was purged")
    log_reads(visit, record.caller, found)
    return record, found[name]


def find_conversation(visit: Visit, name: str) -> requests.ConversationPage:
    """`name` is the conversation's id, or the start of it."""
    filters = Filters.parse({"caller": visit.caller, "team": visit.team, "conversation": name})
    filters = replace(filters, readable_by=_within(visit).readable_by)
    whole_id = filters.conversation and conversation_id(visit.database, filters)
    page = whole_id and requests.conversation_page(
        visit.database, replace(filters, conversation=whole_id), visit.query.get("before")
    )
    if not (page and page.records):
        raise NotFound("there is no such conversation")
    return page


def log_reads(visit: Visit, caller: str, hashes: Iterable[str]) -> None:
    for digest in hashes:
        log.info("original_read", reader=visit.reader, caller=caller, hash=digest)


def find_original(visit: Visit, ref: str) -> StoredOriginal:
    found = read_original(
        visit.database, ref, caller=visit.caller, within=_within(visit), reader=visit.reader
    )
    if found is None:
        raise NotFound("there is no such original: it was never kept, has expired or was purged")
    log_reads(visit, found.caller, [found.hash])
    return found


def _download(data: bytes, name: str, kind: str = "application/octet-stream") -> web.Response:
    headers = _INERT | {"Content-Disposition": f'attachment; filename="{name}"'}
    return web.Response(body=data, content_type=kind, headers=headers)
