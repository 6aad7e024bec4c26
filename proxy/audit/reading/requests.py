"""Finds requests and their changes."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, exists, func, select, true

from fairlead.proxy.audit.access import Viewer
from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.tables import change_lists, changes, facets, requests
from fairlead.proxy.audit.reading.filters import (
    Filters,
    conditions,
    facet_conditions,
    request_conditions,
)
from fairlead.proxy.audit.stored import (
    ChangeFields,
    FullRecord,
    ListedChange,
    ListedRecord,
    storable,
    unpack_ids,
)
from fairlead.proxy.config.errors import UserError

_ROW = select(*requests.c["request_id", "seq", "time", "change_list", "record"])
_NEWEST_ROWS = _ROW.order_by(requests.c.time.desc(), requests.c.seq.desc())
_OWN, _HEAD = requests.alias(), requests.alias()
_NEW_COUNT = select(changes.c.request_id, func.count()).group_by(changes.c.request_id)
# Each of these two has the key that it is looked up by, and then a `ListedChange` but for `new`.
_LISTED = changes.c[*ChangeFields.__struct_fields__, "request_id"]
_CHANGES_BY_ID = select(changes.c.id, *_LISTED)
_CHANGES_BY_REQUEST = select(changes.c.request_id, *_LISTED).order_by(
    func.length(changes.c.path), changes.c.path
)
_ROWS_AT_ONCE = 1000
_GLANCE = 1000
# On PostgreSQL a row may appear this long after one with a higher number.
_LATE_SECONDS = 30
_CONVERSATION_PAGE = 500
# The estimate of what is already cut can drift a little while the cut stays where it is.
_DRIFT = 0.02


class Page(NamedTuple):
    # The newest come first.
    records: list[ListedRecord]
    # Pass it as `before` to get the next page. None on the last.
    cursor: str | None


def newest(database: Database, filters: Filters, limit: int, before: str | None = None) -> Page:
    rows = _newest(database, filters, limit + 1, before)
    records = [msgspec.json.decode(row.record, type=ListedRecord) for row in rows[:limit]]
    new_counts = dict(database.rows_among(_NEW_COUNT, [record.request_id for record in records]))
    for record in records:
        record.new_count = new_counts.get(record.request_id, 0)
    return Page(records, f"{rows[limit - 1].time!r}_{rows[limit - 1].seq}" if rows[limit:] else None)


def conversation_page(database: Database, filters: Filters, before: str | None) -> tuple[Page, set[str]]:
    """Returns a page of a conversation's requests, and the ids of those at which a new cut was made."""
    page = newest(database, filters, _CONVERSATION_PAGE, before)
    earlier = newest(database, filters, 1, page.cursor).records if page.cursor else []
    cut_so_far = {record.caller: record.tokens_over for record in earlier}
    cuts = set()
    for record in reversed(page.records):
        if record.ladder and record.answered:
            last, now = cut_so_far.get(record.caller), record.tokens_over
            drift = record.ladder.tokens_after * _DRIFT
            # Once the agent has compacted, a new cut takes less than the one before it.
            if last is None or now > last + drift or (record.new_count and now < last - drift):
                cuts.add(record.request_id)
            cut_so_far[record.caller] = now
    return page, cuts


def _newest(database: Database, filters: Filters, limit: int, before: str | None = None) -> list[Any]:
    def latest(table: Any, count: int, *wanted: Any) -> Any:
        """Selects the numbers of the table's latest requests."""
        span = *request_conditions(filters, table), *_before(before, table)
        query = select(table.c.seq).where(*span, *wanted).correlate_except(table)
        return query.order_by(*_newest_first(table)).limit(count)

    def rows(page: Any) -> list[Any]:
        return database.rows(_NEWEST_ROWS.where(requests.c.seq.in_(page)))

    wanted = facet_conditions(filters)
    if filters.conversation or not wanted:
        return rows(latest(requests, limit, *conditions(filters)))
    # A broad filter spans many facets, but fills its page from the latest requests.
    glance = latest(requests, _GLANCE).add_columns(requests.c.time, requests.c.facet).subquery()
    found = rows(latest(glance, limit, *wanted).join_from(glance, facets, facets.c.id == glance.c.facet))
    if len(found) == limit:
        return found
    # The newest n requests lie in the n facets whose own newest request is the latest.
    head = latest(_OWN, 1, _OWN.c.facet == facets.c.id).scalar_subquery()
    top = select(facets.c.id).join(_HEAD, _HEAD.c.seq == head).where(*wanted)
    top = top.order_by(*_newest_first(_HEAD)).limit(limit)
    if database.file:
        # SQLite leaves each facet's index as soon as its rows are too old for the page.
        return rows(latest(requests, limit, requests.c.facet.in_(top)))
    chosen = top.subquery()
    of_each = latest(_OWN, limit, _OWN.c.facet == chosen.c.id).add_columns(_OWN.c.time).lateral()
    return rows(latest(of_each, limit).join_from(chosen, of_each, true()))


def _newest_first(table: Any) -> tuple[Any, Any]:
    return table.c.time.desc(), table.c.seq.desc()


def _before(cursor: str | None, table: Any) -> list[ColumnElement[bool]]:
    if not cursor:
        return []
    try:
        moment, seq = float(cursor.partition("_")[0]), int(cursor.partition("_")[2])
        if not (math.isfinite(moment) and 0 <= seq < 2**63):
            raise ValueError
    except ValueError:
        raise UserError("before must be the cursor that the previous page gave") from None
    return [table.c.time <= moment, (table.c.time < moment) | (table.c.seq < seq)]


def count(database: Database, filters: Filters, most: int | None = None) -> int:
    """Stops counting at `most`."""
    matching = select(requests.c.seq).where(*conditions(filters)).limit(most).subquery()
    return int(database.scalar(select(func.count()).select_from(matching)))


def oldest_first(database: Database, filters: Filters) -> Iterator[FullRecord]:
    """Yields every match, with its new changes, in constant memory."""
    query = _ROW.where(*conditions(filters)).order_by(requests.c.time, requests.c.seq)
    with database.read() as connection:
        for rows in connection.execution_options(yield_per=_ROWS_AT_ONCE).execute(query).partitions():
            yield from _with_new_changes(database, rows)


def follow(database: Database, filters: Filters, first: int) -> Iterator[list[FullRecord]]:
    """Yields the last few matches, and then on each call those that have been stored since."""
    top = select(func.coalesce(func.max(requests.c.seq), 0))
    tops = deque([(time.monotonic(), database.scalar(top))])
    rows = _newest(database, filters, first)[::-1]
    shown = {row.request_id for row in rows}
    while True:
        yield _with_new_changes(database, rows)
        tops.append((time.monotonic(), database.scalar(top)))
        is_recent = requests.c.seq > min(seq for _, seq in tops)
        recent = {
            row.request_id
            for row in database.rows(select(requests.c.request_id).where(is_recent, *conditions(filters)))
        }
        rows = sorted(database.rows_among(_ROW, recent - shown), key=lambda row: row.time)
        shown = recent
        while len(tops) > 1 and tops[0][0] < time.monotonic() - _LATE_SECONDS:
            tops.popleft()


def one(
    database: Database,
    request_id: str,
    caller: str | None = None,
    readable_by: Viewer | None = None,
    with_changes: bool = True,
) -> FullRecord | None:
    """Finds the request whose id starts with this. `caller` and `readable_by` narrow the search."""
    start = storable(request_id)
    query = _ROW.where(requests.c.request_id >= start, requests.c.request_id < start + "~")
    if wanted := facet_conditions(Filters(caller=caller, readable_by=readable_by)):
        query = query.where(exists().where(facets.c.id == requests.c.facet, *wanted))
    rows = database.rows(query.order_by(requests.c.request_id).limit(2))
    if not rows:
        return None
    row = rows[0]
    if rows[1:] and row.request_id != start:
        raise UserError(f"several requests start with {request_id!r}: give more of the id")
    ids = _members(
        database, _members(database, [row.change_list] if with_changes and row.change_list else [])
    )
    stored = {change.id: change for change in database.rows_among(_CHANGES_BY_ID, ids)}
    return _full_record(row, [stored[key] for key in ids if key in stored])


def _members(database: Database, list_ids: Sequence[int]) -> list[int]:
    members = dict(database.rows_among(select(change_lists.c.id, change_lists.c.members), list_ids))
    return [member for key in list_ids for member in unpack_ids(members.get(key, b""))]


def _with_new_changes(database: Database, rows: Sequence[Any]) -> list[FullRecord]:
    new = defaultdict(list)
    for change in database.rows_among(_CHANGES_BY_REQUEST, [row.request_id for row in rows]):
        new[change[0]].append(change)
    return [_full_record(row, new[row.request_id]) for row in rows]


def _full_record(row: Any, change_rows: Sequence[Any]) -> FullRecord:
    record = msgspec.json.decode(row.record, type=FullRecord)
    record.changes = [ListedChange(*fields, new=fields[-1] == row.request_id) for _, *fields in change_rows]  # type: ignore[misc]
    record.new_count = sum(change.new for change in record.changes)
    return record
