"""Totals over a span of time: overall, by group and by conversation. docs/audit.md explains the figures.

Whole hours come from the `totals` table. Where that cannot answer, the matching records are first added up
in a temporary table of the same shape, so each figure has one query.
"""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sqlalchemy import Column, Connection, MetaData, Select, Table, select, text, union_all
from sqlalchemy.schema import CreateTable

from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.tables import PEAKS, SUMS, totals
from fairlead.proxy.audit.reading.filters import Filters, checked_choice, conditions, group_conditions
from fairlead.proxy.audit.reading.requests import newest
from fairlead.proxy.audit.secrets import secrets_found
from fairlead.proxy.audit.stored import DAY, HOUR
from fairlead.proxy.audit.wording import MISS_ADVICE
from fairlead.proxy.audit.writing.totals import add_stored

BY = ("caller", "team", "model", "route", "day", "conversation")
# The kinds of conversation that are counted, and the sum that makes a conversation one of them.
CONVERSATION_KINDS = {
    "rescued": "rescued_requests",
    "lossy": "lossy_requests",
    "reported_lossy": "reported_lossy_requests",
}
_SERIES = ("requests", "changed_requests", "failed_requests")
_STEPS = (HOUR, 6 * HOUR, DAY)
_MAX_POINTS = 100
_NEVER = 10**6 * DAY
_TEMPORARY = Table(
    "uncounted_totals",
    MetaData(),
    *(Column(own.name, own.type, primary_key=own.primary_key) for own in totals.c),
    prefixes=["TEMPORARY"],
)

# Columns and spans are SQL text, of our own names and numbers. As expressions, they took ten times as long
# to build as to run.
_TOTAL = {
    name: f"CAST(coalesce({'max' if name in PEAKS else 'sum'}({name}), 0) "
    f"AS {'DOUBLE PRECISION' if name.endswith('_usd') else 'BIGINT'}) AS {name}"
    for name in SUMS + PEAKS
}
_COSTLY_FIRST = text("cost_usd DESC, requests DESC, 1")

Figures = dict[str, Any]


class _Totals:
    """The rows of totals that match some filters."""

    def __init__(self, connection: Connection, filters: Filters) -> None:
        self._connection = connection
        self._grain = "caller" if filters.caller or filters.readable_by else "everyone"
        self._wanted = {table: group_conditions(filters, table) for table in (totals, _TEMPORARY)}
        self._first = math.ceil((filters.since or 0) / HOUR) * HOUR
        self._end = _NEVER if filters.until is None else int(filters.until // HOUR) * HOUR
        self._uncounted = []
        if not filters.is_counted or self._end <= self._first:
            self._uncounted, self._end = [filters], self._first
        else:
            if filters.since not in (None, self._first):
                self._uncounted.append(replace(filters, until=self._first))
            if filters.until not in (None, self._end):
                self._uncounted.append(replace(filters, since=self._end))
        if self._uncounted:
            connection.execute(CreateTable(_TEMPORARY))
        for part in self._uncounted:
            add_stored(connection, conditions(part), _TEMPORARY)

    def grouped(
        self,
        keys: Sequence[str],
        figures: Sequence[str],
        grain: str = "",
        topic: str = "",
        hourly: bool = False,
    ) -> Select[Any]:
        """A key is a column, or `EXPRESSION AS name`. Whole days take one row each, unless `hourly`."""
        first, end = self._first, self._end
        first_day = end if hourly else min(math.ceil(first / DAY) * DAY, end)
        end_day = max(end - end % DAY, first_day)
        spans = [
            (totals, HOUR, first, first_day),
            (totals, DAY, first_day, end_day),
            (totals, HOUR, end_day, end),
        ]
        if self._uncounted:
            spans.append((_TEMPORARY, HOUR, 0, _NEVER))
        kind = f"grain = '{grain or self._grain}' AND topic = '{topic}'"
        parts = [
            select(text(", ".join([*keys, *figures])))
            .select_from(table)
            .where(
                text(f"{kind} AND seconds = {seconds} AND start >= {start} AND start < {stop}"),
                *self._wanted[table],
            )
            for table, seconds, start, stop in spans
            if start < stop
        ]
        names = [key.rpartition(" AS ")[2] for key in keys]
        query = select(text(", ".join([*names, *(_TOTAL[name] for name in figures)])))
        return query.select_from(union_all(*parts).subquery()).group_by(*map(text, names))

    def fetch(self, query: Select[Any]) -> list[Figures]:
        return [
            {name: round(value, 6) if isinstance(value, float) else value for name, value in row.items()}
            for row in self._connection.execute(query).mappings()
        ]


@contextmanager
def _totals_of(database: Database, filters: Filters) -> Iterator[_Totals]:
    with database.read() as connection:
        if database.file:
            # The rollback at the end drops the temporary table, as it does on PostgreSQL.
            connection.exec_driver_sql("BEGIN")
        yield _Totals(connection, filters)


def stats(database: Database, filters: Filters, with_conversations: bool = True) -> Figures:
    with _totals_of(database, filters) as source:
        [sums] = source.fetch(source.grouped([], SUMS))
        [conversations] = source.fetch(_conversation_counts(source)) if with_conversations else [{}]
        rules = source.fetch(source.grouped(["name"], ["changes", "requests"], topic="rule"))
        by_cause = source.grouped(["name"], ["requests", "cache_miss_tokens", "cache_miss_usd"], topic="miss")
        misses = source.fetch(by_cause)
        step, series = _series(source, filters)
    rules.sort(key=lambda row: (-row["changes"], -row["requests"], row["name"]))
    misses.sort(key=lambda row: (-row["cache_miss_usd"], -row["cache_miss_tokens"], row["name"]))
    return {
        "since": filters.since,
        "until": filters.until,
        **conversations,
        **sums,
        "cost_basis": "an estimate at list prices",
        "cache_hit_rate": sums["cache_read_tokens"] / sums["input_tokens"] if sums["input_tokens"] else None,
        "cache_miss_causes": [
            {
                "cause": row["name"],
                "requests": row["requests"],
                "tokens": row["cache_miss_tokens"],
                "cost_usd": row["cache_miss_usd"],
                "advice": MISS_ADVICE[row["name"]].advice,
            }
            for row in misses
        ],
        "rules": [{"rule": row.pop("name"), **row} for row in rules],
        "secrets": secrets_found(database, filters),
        "unscanned": any(record.secrets == "off" for record in newest(database, filters, 1).records),
        "step_seconds": step,
        "series": series,
    }


def _conversation_counts(source: _Totals) -> Select[Any]:
    sums = CONVERSATION_KINDS.values()
    found = source.grouped(["caller", "conversation"], [*sums, "tokens_out_of_view"], "conversation")
    # Most conversations are of none of the kinds, and need not be sorted into groups.
    found = found.where(text(f"{' + '.join(sums)} > 0"))
    counts = [
        f"count(*) FILTER (WHERE {name} > 0) AS {kind}_conversations"
        for kind, name in CONVERSATION_KINDS.items()
    ]
    for prefix in ("", "reported_"):
        tokens = f"sum(tokens_out_of_view) FILTER (WHERE {prefix}lossy_requests > 0)"
        counts.append(f"CAST(coalesce({tokens}, 0) AS BIGINT) AS {prefix}tokens_out_of_view")
    return select(*map(text, counts)).select_from(found.subquery())


def _series(source: _Totals, filters: Filters) -> tuple[int, list[Figures]]:
    """Returns the seconds that each point stands for, and the points."""
    now, since = time.time(), filters.since
    if since is None:
        earliest = source.fetch(source.grouped(["start"], [], hourly=True).order_by(text("start")).limit(1))
        since = earliest[0]["start"] if earliest else now
    start = int(since // HOUR) * HOUR
    length = max(math.ceil(min(filters.until or now, now)) - start, 1)
    several_days = math.ceil(length / _MAX_POINTS / DAY) * DAY
    step = next((step for step in _STEPS if length / step <= _MAX_POINTS), several_days)
    points = [{"time": moment} | dict.fromkeys(_SERIES, 0) for moment in range(start, start + length, step)]
    index = f"(start - {start}) / {step} AS point"
    for row in source.fetch(source.grouped([index], _SERIES, hourly=bool(start % DAY or step % DAY))):
        # Another replica's clock may be ahead of ours.
        point = points[min(row["point"], len(points) - 1)]
        for name in _SERIES:
            point[name] += row[name]
    return step, points


def breakdown(database: Database, filters: Filters, by: str, limit: int | None = None) -> list[Figures]:
    """Days are UTC's, oldest first. Other groups come with the most costly first."""
    by = checked_choice("by", by, BY)
    if by == "conversation":
        return conversations(database, filters, limit=limit)[0]
    with _totals_of(database, filters) as source:
        if by == "day":
            days = source.fetch(source.grouped([f"start / {DAY} AS day"], SUMS).order_by(text("day")))
            return [row | {"day": time.strftime("%Y-%m-%d", time.gmtime(row["day"] * DAY))} for row in days]
        query = source.grouped([by], SUMS, grain="caller" if by == "caller" else "")
        return [row | {by: row[by] or None} for row in source.fetch(query.order_by(_COSTLY_FIRST))]


def conversations(
    database: Database, filters: Filters, kind: str | None = None, limit: int | None = None, offset: int = 0
) -> tuple[list[Figures], int]:
    """Returns some conversations, the most costly first, and how many there are of that kind."""
    with _totals_of(database, filters) as source:
        query = source.grouped(["conversation", "caller"], SUMS + PEAKS, grain="conversation")
        if kind:
            query = query.having(text(f"sum({CONVERSATION_KINDS[kind]}) > 0"))
        query = query.add_columns(text("count(*) OVER () AS count")).order_by(_COSTLY_FIRST)
        rows = source.fetch(query.limit(limit).offset(offset))
    counts = [row.pop("count") for row in rows]
    return rows, max(counts, default=0)
