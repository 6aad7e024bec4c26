"""Finds requests and their changes."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, func, select, true

from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.engines import among, by_key
from fairlead.proxy.audit.db.tables import change_lists, changes, facets, requests
from fairlead.proxy.audit.entries import storable, unpack_ids
from fairlead.proxy.audit.reading.filters import (
    EVERYTHING,
    Filters,
    conditions,
    facet_conditions,
    request_conditions,
)
from fairlead.proxy.audit.stored import FullRecord, ListedChange, ListedRecord
from fairlead.proxy.config.errors import UserError

_ROW = select(requests.c.seq, requests.c.time, requests.c.request_id, requests.c.record)
_NEWEST_FIRST = (requests.c.time.desc(), requests.c.seq.desc())
# The id, and then the fields of a `ListedChange` up to its first request.
_CHANGE = select(changes.c.id, *changes.c[*ListedChange.__struct_fields__[:-2]], changes.c.request_id)
_ROWS_AT_ONCE = 1000
_GLANCE = 1000
# On PostgreSQL a row may appear this long after one with a higher number.
_LATE_SECONDS = 30
_CONVERSATION_PAGE = 500
# The estimate of what is already cut can drift a little while the cut stays where it is.
_DRIFT = 0.02


class Page(NamedTuple):
    records: list[ListedRecord]
    # Pass it as `before` to get the next page. None on the last.
    cursor: str | None


class ConversationPage(NamedTuple):
    # The newest come first.
    records: list[ListedRecord]
    cursor: str | None
    # The ids of the requests at which a new cut was made.
    cuts: set[str]


def newest(database: Database, filters: Filters, limit: int, before: str | None = None) -> Page:
    with database.read() as connection:
        rows = _newest(connection, filters, limit + 1, before)
        cursor = f"{rows[limit - 1].time!r}_{rows[limit - 1].seq}" if len(rows) > limit else None
        return Page(_records(connection, rows[:limit]), cursor)


def conversation_page(database: Database, filters: Filters, before: str | None) -> ConversationPage:
    page = newest(database, filters, _CONVERSATION_PAGE, before)
    earlier = newest(database, filters, 1, page.cursor).records if page.cursor else []
    cut_so_far = {record.caller: record.tokens_over for record in earlier}
    cuts = set()
    for record in reversed(page.records):
        if record.ladder and record.answered:
            last = cut_so_far.get(record.caller)
            drift = record.ladder.tokens_after * _DRIFT
            # Once the agent has compacted, a new cut takes less than the one before it.
            is_anew = last is None or (record.new_count and record.tokens_over < last - drift)
            if is_anew or record.tokens_over > (last or 0) + drift:
                cuts.add(record.request_id)
            cut_so_far[record.caller] = record.tokens_over
    return ConversationPage(*page, cuts)


def _newest(connection: Connection, filters: Filters, limit: int, before: str | None) -> Sequence[Any]:
    def rows(page: Any) -> Sequence[Any]:
        chosen = requests.c.seq.in_(page.limit(limit).correlate(None))
        return connection.execute(_ROW.where(chosen).order_by(*_NEWEST_FIRST)).all()

    wanted, span = facet_conditions(filters), [*request_conditions(filters), *_before(before, requests)]
    if filters.conversation or not wanted:
        return rows(select(requests.c.seq).where(*conditions(filters), *span).order_by(*_NEWEST_FIRST))
    # A broad filter spans many facets, but fills its page from the latest requests.
    latest = (
        select(requests.c.seq, requests.c.time, requests.c.facet)
        .where(*span)
        .order_by(*_NEWEST_FIRST)
        .limit(_GLANCE)
        .subquery()
    )
    matching = select(latest.c.seq).join(facets, facets.c.id == latest.c.facet).where(*wanted)
    found = rows(matching.order_by(latest.c.time.desc(), latest.c.seq.desc()))
    return found if len(found) == limit else rows(_by_facet(connection, filters, limit, before))


def _by_facet(connection: Connection, filters: Filters, limit: int, before: str | None) -> Any:
    def of_facet(facet: Any, count: int) -> Any:
        own = requests.alias()
        query = select(own.c.seq, own.c.time).where(own.c.facet == facet)
        query = query.where(*request_conditions(filters, own), *_before(before, own))
        return query.order_by(own.c.time.desc(), own.c.seq.desc()).limit(count).correlate_except(own)

    # The newest n requests lie in the n facets whose own newest request is the latest.
    head, latest = requests.alias(), of_facet(facets.c.id, 1)
    heads = facets.join(
        head, head.c.seq == latest.with_only_columns(latest.selected_columns.seq).scalar_subquery()
    )
    top = select(facets.c.id).select_from(heads).where(*facet_conditions(filters))
    top = top.order_by(head.c.time.desc(), head.c.seq.desc()).limit(limit)
    if connection.dialect.name == "sqlite":
        # SQLite leaves each facet's index as soon as its rows are too old for the page.
        page = select(requests.c.seq).where(
            requests.c.facet.in_(top), *request_conditions(filters), *_before(before, requests)
        )
        page = page.order_by(*_NEWEST_FIRST)
    else:
        chosen = top.subquery()
        rows = of_facet(chosen.c.id, limit).lateral()
        page = select(rows.c.seq).select_from(chosen.join(rows, true()))
        page = page.order_by(rows.c.time.desc(), rows.c.seq.desc())
    return page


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
    with database.read() as streaming, database.read() as connection:
        for rows in streaming.execution_options(yield_per=_ROWS_AT_ONCE).execute(query).partitions():
            yield from _with_new_changes(connection, rows)


def follow(database: Database, filters: Filters, first: int) -> Iterator[list[FullRecord]]:
    """Yields the last few matches, and then on each call those that have been stored since."""
    floors: deque[tuple[float, int]] = deque()
    shown: set[str] | None = None
    while True:
        with database.read() as connection:
            top = connection.scalar(select(func.max(requests.c.seq))) or 0
            floors.append((time.monotonic(), top))
            floor = min(seq for _, seq in floors)
            if shown is None:
                rows = _newest(connection, filters, first, None)[::-1]
                shown = {row.request_id for row in rows}
            else:
                recent = select(requests.c.request_id).where(requests.c.seq > floor, *conditions(filters))
                ids = set(connection.scalars(recent))
                rows = sorted(
                    among(connection, _ROW, requests.c.request_id, ids - shown), key=lambda row: row.time
                )
                shown = ids
            records = _with_new_changes(connection, rows)
        while floors[0][0] < time.monotonic() - _LATE_SECONDS and len(floors) > 1:
            floors.popleft()
        yield records


def one(
    database: Database,
    request_id: str,
    caller: str | None = None,
    within: Filters = EVERYTHING,
    with_changes: bool = True,
) -> FullRecord | None:
    """Finds the request whose id starts with this. `caller` and `within` narrow the search."""
    start = storable(request_id)
    query = _ROW.add_columns(requests.c.change_list).where(
        requests.c.request_id >= start, requests.c.request_id < start + "~"
    )
    if wanted := facet_conditions(replace(within, caller=caller)):
        query = query.where(select(facets.c.id).where(facets.c.id == requests.c.facet, *wanted).exists())
    with database.read() as connection:
        rows = connection.execute(query.order_by(requests.c.request_id).limit(2)).all()
        if not rows:
            return None
        if len(rows) > 1 and rows[0].request_id != start:
            raise UserError(f"several requests start with {request_id!r}: give more of the id")
        row = rows[0]
        record = msgspec.json.decode(row.record, type=FullRecord)
        if not with_changes:
            return record
        ids = _members(connection, _members(connection, [row.change_list] if row.change_list else []))
        stored = {change.id: change for change in among(connection, _CHANGE, changes.c.id, ids)}
    return _with_changes(record, [stored[key] for key in ids if key in stored])


def _members(connection: Connection, list_ids: Sequence[int]) -> list[int]:
    query = select(change_lists.c.id, change_lists.c.members)
    members = by_key(connection, query, list_ids)
    return [member for key in list_ids for member in unpack_ids(members.get(key, b""))]


def _with_changes(record: FullRecord, rows: Sequence[Any]) -> FullRecord:
    record.changes = [ListedChange(*row[1:], new=row[-1] == record.request_id) for row in rows]  # type: ignore[misc]
    record.new_count = sum(change.new for change in record.changes)
    return record


def _records(connection: Connection, rows: Sequence[Any]) -> list[ListedRecord]:
    query = select(changes.c.request_id, func.count()).group_by(changes.c.request_id)
    new = by_key(connection, query, [row.request_id for row in rows])
    records = [msgspec.json.decode(row.record, type=ListedRecord) for row in rows]
    for record in records:
        record.new_count = new.get(record.request_id, 0)
    return records


def _with_new_changes(connection: Connection, rows: Sequence[Any]) -> list[FullRecord]:
    new = defaultdict(list)
    query = _CHANGE.order_by(func.length(changes.c.path), changes.c.path)
    for change in among(connection, query, changes.c.request_id, [row.request_id for row in rows]):
        new[change.request_id].append(change)
    return [
        _with_changes(msgspec.json.decode(row.record, type=FullRecord), new[row.request_id]) for row in rows
    ]
