"""The JSON API. docs/audit.md describes it."""

import io
import math
import mimetypes
from dataclasses import replace
from typing import Any

import msgspec
from aiohttp import web

from fairlead.proxy.audit.db.tables import SUMS
from fairlead.proxy.audit.events import recent_events
from fairlead.proxy.audit.reading.filters import (
    checked_choice,
)
from fairlead.proxy.audit.reading.previews import preview_of
from fairlead.proxy.audit.reading.sent import NotKept
from fairlead.proxy.audit.reading.stats import BY, breakdown, stats
from fairlead.proxy.audit.stored import DAY, HOUR
from fairlead.proxy.audit.web.visit import NotFound, Visit
from fairlead.proxy.audit.wording import write_csv
from fairlead.proxy.config.errors import UserError
from fairlead.sanitizers.jsonio import encode

# Even if a browser is made to open one, nothing in it runs.
_INERT = {"Content-Security-Policy": "default-src 'none'; sandbox; frame-ancestors 'none'"}
_MOST_GROUPS = 1000


def as_json(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=encode(value), status=status, content_type="application/json")


def totals(visit: Visit) -> web.Response:
    """Takes only what the counters answer, since reading a million records would slow the proxy."""
    asked, by = visit.filters(), visit.query.get("by", "").strip().lower()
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
    return as_json(visit.find_request(request_id, with_changes=True))


def request_list(visit: Visit) -> web.Response:
    page, count = visit.find_requests(visit.number("limit", 50, 1000))
    return as_json(
        {
            "requests": page.records,
            "next": page.cursor,
            "count": count if count <= visit.most_counted else None,
        }
    )


def event_list(visit: Visit) -> web.Response:
    if not visit.reader.sees_all:
        raise NotFound("only those who may read every record may list the events")
    limit = visit.number("limit", 50, 1000)
    found = recent_events(visit.database, visit.query, limit + 1)
    return as_json({"events": found[:limit], "next": str(found[limit - 1]["id"]) if found[limit:] else None})


def conversation(visit: Visit, name: str) -> web.Response:
    page, cuts = visit.find_conversation(name)
    records = [
        msgspec.structs.asdict(record) | {"shrink": record.request_id in cuts} for record in page.records
    ]
    return as_json({"requests": records, "next": page.cursor})


def original(visit: Visit, ref: str) -> web.Response:
    found = visit.find_original(ref)
    return _download(found.body, f"{found.hash}.json")


def attachment(visit: Visit, ref: str, number: str) -> web.Response:
    found = visit.find_original(ref)
    return _file_in(found.body, found.hash, number)


def sent_body(visit: Visit, request_id: str, form: str) -> web.Response:
    record = visit.find_request(request_id)
    sent = visit.sent(record)
    try:
        body = sent.json_patch() if form == "patch" else sent.body(visit.settings.sent_bodies_days)
    except NotKept:
        setting = "keep_originals" if form == "patch" else "sent_bodies_days"
        raise NotFound(
            f"this was not kept (see {setting}), held a secret, has expired or was purged"
        ) from None
    return _download(body, f"{record.request_id}-{form}.json")


def piece(visit: Visit, request_id: str, name: str) -> web.Response:
    return _download(visit.find_piece(visit.find_request(request_id), name), f"{name}.json")


def file_of_piece(visit: Visit, request_id: str, name: str, number: str) -> web.Response:
    return _file_in(visit.find_piece(visit.find_request(request_id), name), name, number)


def _file_in(body: bytes, digest: str, number: str) -> web.Response:
    files = {str(n): file for n, file in enumerate(preview_of(body).files)}
    if (file := files.get(number)) is None:
        raise NotFound("it holds no such file")
    if file.is_picture:
        return web.Response(body=file.data, content_type=file.mime, headers=_INERT)
    name = f"{digest[:12]}-{number}{mimetypes.guess_extension(file.mime) or '.bin'}"
    return _download(file.data, name, "application/octet-stream")


def _download(data: bytes, name: str, kind: str = "application/json") -> web.Response:
    headers = _INERT | {"Content-Disposition": f'attachment; filename="{name}"'}
    return web.Response(body=data, content_type=kind, headers=headers)
