"""Totals over a span of time. Whole hours come from the counters, the rest from the records."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, and_, func, select

from fairlead.proxy.audit.counters import DAY, EVERYONE, HOUR, RULE_CHANGES, RULE_REQUESTS, counters, hour_of
from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.db.tables import requests, totals
from fairlead.proxy.audit.reading.filters import Filters, conditions

_TOTALS = (
    *("requests", "changed_requests", "shrunk_requests", "recovered_requests", "reported_requests"),
    *("failed_requests", "changes", "tokens_cut"),
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"),
)
_SERIES = ("requests", "changed_requests", "failed_requests")
_STEPS = (HOUR, 6 * HOUR, DAY)
_MAX_POINTS = 100
_NEVER = 10**6 * DAY

# An hour (None for a sum over many), a counter's name, and its value.
_Count = tuple[int | None, str, int]


def stats(database: Database, filters: Filters) -> dict[str, Any]:
    sums: Counter[str] = Counter()
    hours: defaultdict[int, Counter[str]] = defaultdict(Counter)
    with database.read() as connection:
        for hour, name, value in _counts(connection, filters):
            (sums if hour is None else hours[hour])[name] += value

    rules: list[dict[str, Any]] = [
        {"rule": rule, "changes": sums[RULE_CHANGES + rule], "requests": count}
        for name, count in sums.items()
        if (rule := name.removeprefix(RULE_REQUESTS)) != name
    ]
    sums["changes"] = sum(rule["changes"] for rule in rules)
    return {
        "since": filters.since,
        "until": filters.until,
        **{name: sums[name] for name in _TOTALS},
        "cache_hit_rate": sums["cache_read_tokens"] / sums["input_tokens"] if sums["input_tokens"] else None,
        "rules": sorted(rules, key=lambda rule: (-rule["changes"], -rule["requests"], rule["rule"])),
        **_series(hours, filters),
    }


def _counts(connection: Connection, filters: Filters) -> Iterator[_Count]:
    first = math.ceil((filters.since or 0) / HOUR) * HOUR
    end = None if filters.until is None else hour_of(filters.until)
    if filters != Filters(filters.since, filters.until, filters.caller) or (end is not None and end <= first):
        yield from _from_records(connection, filters)
        return
    yield from _from_totals(connection, filters.caller, first, end)
    yield from _from_records(connection, replace(filters, since=filters.since or 0, until=first))
    if end is not None:
        yield from _from_records(connection, replace(filters, since=end))


def _from_totals(connection: Connection, caller: str | None, first: int, end: int | None) -> Iterator[_Count]:
    t = totals.c

    def span(seconds: int, start: int, stop: int) -> ColumnElement[bool]:
        whose = EVERYONE if caller is None else caller
        return and_(t.caller == whose, t.seconds == seconds, t.start >= start, t.start < stop)

    end = _NEVER if end is None else end
    first_day = min(math.ceil(first / DAY) * DAY, end)
    end_day = max(end - end % DAY, first_day)
    for part in (span(HOUR, first, first_day), span(DAY, first_day, end_day), span(HOUR, end_day, end)):
        for name, value in connection.execute(select(t.name, func.sum(t.value)).where(part).group_by(t.name)):
            yield None, name, int(value)
    hourly = select(t.start, t.name, t.value).where(span(HOUR, first, end), t.name.in_(_SERIES))
    yield from connection.execute(hourly).all()


def _from_records(connection: Connection, filters: Filters) -> Iterator[_Count]:
    if filters.since is not None and filters.since == filters.until:
        return
    query = select(requests.c.record, requests.c.counted).where(*conditions(filters))
    for text, counted in connection.execute(query.execution_options(yield_per=1000)):
        record = msgspec.json.decode(text)
        for name, value in counters(record, msgspec.json.decode(counted or "{}")):
            yield None, name, value
            if name in _SERIES:
                yield hour_of(record["time"]), name, value


def _series(hours: dict[int, Counter[str]], filters: Filters) -> dict[str, Any]:
    now = time.time()
    start = hour_of(min(hours, default=now) if filters.since is None else filters.since)
    span = max(min(filters.until or now, now), max(hours, default=0) + 1) - start
    step = next(
        (step for step in _STEPS if span / step <= _MAX_POINTS), math.ceil(span / _MAX_POINTS / DAY) * DAY
    )
    points = [{"time": start + n * step} | dict.fromkeys(_SERIES, 0) for n in range(math.ceil(span / step))]
    for hour, values in hours.items():
        for name, value in values.items():
            points[(hour - start) // step][name] += value
    return {"step_seconds": step, "series": points}
