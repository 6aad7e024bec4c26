"""Keeps the `totals` table in step with the records.

Each record is added to an hour and a day, at three grains: everyone, its caller and its conversation.
Every row also names a team, a model and a route, so a page reads few rows whichever of those it asks for.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, Table, select

from fairlead.proxy.audit.db.engines import delete_rows, insert_rows, keep_greater
from fairlead.proxy.audit.db.tables import PEAKS, SUMS, requests, totals
from fairlead.proxy.audit.stored import DAY, HOUR, StoredRecord
from fairlead.proxy.records.record import WOULD_NOT_FIT
from fairlead.sanitizers.apis.api import Usage

# A record, and by rule the changes that it brought to the store.
Counted = tuple[StoredRecord, Mapping[str, int]]
Figures = dict[str, Any]

_COLUMNS = totals.c.keys()
_ZEROS = dict.fromkeys(SUMS + PEAKS, 0)
_in_order = itemgetter(*_ZEROS)
_ADD = "DO UPDATE SET " + ", ".join(
    [*(f"{name} = old.{name} + excluded.{name}" for name in SUMS), *map(keep_greater, PEAKS)]
)


def add_to_totals(
    connection: Connection, records: Iterable[Counted], sign: int = 1, table: Table = totals
) -> None:
    """A sign of -1 takes the records out again."""
    groups = defaultdict(list)
    for record, new_by_rule in records:
        hour, day = int(record.time // HOUR) * HOUR, int(record.time // DAY) * DAY
        others = record.team or "", record.model or "", record.route
        for topic, name, figures in _topics(record, new_by_rule):
            values = _in_order(_ZEROS | figures)
            grains = [("everyone", "", ""), ("caller", record.caller, "")]
            if record.conversation and not topic:
                grains.append(("conversation", record.caller, record.conversation))
            for grain, caller, conversation in grains:
                groups[grain, HOUR, topic, hour, name, caller, conversation, *others].append(values)
                groups[grain, DAY, topic, day, name, caller, conversation, *others].append(values)

    rows = []
    for key in sorted(groups):
        columns = list(zip(*groups[key], strict=True))
        sums = [sign * sum(column) for column in columns[: len(SUMS)]]
        rows.append(dict(zip(_COLUMNS, [*key, *sums, *map(max, columns[len(SUMS) :])], strict=True)))
    insert_rows(connection, table, rows, _ADD)
    if sign < 0:
        delete_rows(connection, table, groups, table.c.requests <= 0)


def add_stored(
    connection: Connection, conditions: Iterable[ColumnElement[bool]], table: Table = totals
) -> None:
    """Adds the stored requests that meet the conditions."""
    query = select(requests.c.record, requests.c.counted).where(*conditions)
    for rows in connection.execute(query.execution_options(yield_per=5000)).partitions():
        add_to_totals(connection, map(decode_counted, rows), table=table)


def decode_counted(row: Any) -> Counted:
    return msgspec.json.decode(row.record, type=StoredRecord), msgspec.json.decode(row.counted or "{}")


def _topics(record: StoredRecord, new_by_rule: Mapping[str, int]) -> Iterator[tuple[str, str, Figures]]:
    figures = _figures(record) | {"changes": sum(new_by_rule.values())}
    if miss := record.cache_miss:
        of_miss = {
            "cache_misses": 1,
            "cache_miss_tokens": miss.tokens,
            "cache_miss_usd": record.cache_miss_usd or 0,
        }
        figures |= of_miss
        yield "miss", miss.cause, of_miss | {"requests": 1}
    yield "", "", figures
    for rule in record.rules:
        yield "rule", rule, {"requests": 1, "changes": new_by_rule.get(rule, 0)}


def _figures(record: StoredRecord) -> Figures:
    accepted, usages = record.accepted, record.usages
    is_billed = usages or (accepted and record.method == "POST" and record.model)
    reported_cut = record.tokens_over if record.reported else 0
    return {
        "requests": 1,
        "changed_requests": record.change_count > 0,
        "shrunk_requests": record.shrunk and not record.reported,
        "recovered_requests": record.recovered,
        "recoverable_requests": record.would_try is not None,
        "failed_requests": record.failed,
        "tokens_cut": record.tokens_cut,
        **{name: sum([getattr(usage, name) for usage in usages]) for name in Usage.__struct_fields__},
        "cost_usd": record.cost_usd or 0,
        "unpriced_requests": bool(is_billed) and record.cost_usd is None,
        "shrink_saving_usd": record.shrink_saving_usd or 0,
        "rescued_requests": record.rescued,
        "lossy_requests": accepted and record.lossy_count > 0,
        "reported_requests": record.reported and record.change_count > 0,
        "reported_lossy_requests": record.reported_lossy_count > 0 or WOULD_NOT_FIT in record.notes,
        "reported_tokens_cut": reported_cut,
        "tokens_out_of_view": record.tokens_over if accepted else reported_cut,
        "last_time": int(record.time),
    }
