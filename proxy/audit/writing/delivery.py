"""Moves entries from the spool into the database. All of this blocks, and runs in a thread.

Writing an entry twice is harmless, so a delivery can always be retried.
"""

import contextlib
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from filelock import Timeout
from sqlalchemy import Connection, bindparam, func, literal_column, select

from fairlead.proxy.audit.db.database import Database, RowRefused
from fairlead.proxy.audit.db.engines import among, insert_rows, keep_greater
from fairlead.proxy.audit.db.tables import (
    ORIGINALS,
    change_lists,
    changes,
    contents,
    facets,
    purges,
    requests,
)
from fairlead.proxy.audit.prices import add_costs
from fairlead.proxy.audit.stored import CHUNK_BYTES, KINDS, Blob, Entry, Purge, StoredRecord, stable_id
from fairlead.proxy.audit.writing.retention import tidy
from fairlead.proxy.audit.writing.spool import Losses, Spool, entries_in, entries_of
from fairlead.proxy.audit.writing.totals import Counted, add_to_totals, decode_counted
from fairlead.proxy.config.people import canonical_name
from fairlead.proxy.config.settings import Settings
from fairlead.sanitizers.jsonio import to_text

_TIDY_SECONDS = 300
_ENTRIES_AT_ONCE = 500
_PURGES_SINCE = select(*purges.c["time", "caller", "conversation"]).where(purges.c.time >= bindparam("time"))
_LAST_PURGE = select(func.max(purges.c.time))
Row = dict[str, Any]
_TOUCH = f"DO UPDATE SET {keep_greater('seen')}"
_TOUCH_CONTENT = f"""{_TOUCH}, edited = old.edited OR excluded.edited
    WHERE excluded.seen > old.seen OR (excluded.edited AND NOT old.edited)"""
# Another worker may have delivered a later request of the conversation first.
_TOUCH_CHANGE = f"""{_TOUCH},
    request_id = CASE WHEN excluded.time < old.time THEN excluded.request_id ELSE old.request_id END,
    time = CASE WHEN excluded.time < old.time THEN excluded.time ELSE old.time END"""


class Delivery:
    def __init__(self, database: Database, spool: Spool, settings: Settings, losses: Losses) -> None:
        self._database, self._spool, self._settings, self._losses = database, spool, settings, losses
        # A delivery that the writer has stopped waiting for may still be running.
        self._busy = threading.Lock()
        self._tidy_at = time.monotonic() + (_TIDY_SECONDS if database.is_new else 0)
        self._bytes_since_tidy = 0

    def last_purge(self) -> float:
        return self._database.scalar(_LAST_PURGE) or 0.0

    def deliver(self, held: deque[bytes], wait: float) -> None:
        """`held` has the lines that the disk would not take. Another worker may be delivering already."""
        with self._busy:
            try:
                self._drain(held, wait)
            finally:
                # Even after a failure, since deleting is what makes room in a full database.
                self._tidy_if_due()

    def _drain(self, held: deque[bytes], wait: float) -> None:
        while held:
            self._deliver(*entries_in(held[0]))
            held.popleft()
        if self._spool.has_files():
            with contextlib.suppress(Timeout), self._spool.delivering(wait):
                for file in self._spool.files():
                    with entries_of(file) as found:
                        self._deliver(*found)
                    file.unlink()

    def _tidy_if_due(self) -> None:
        grown = self._bytes_since_tidy > self._settings.originals_max_bytes / 20
        if grown or time.monotonic() >= self._tidy_at:
            self._spool.remove_abandoned()
            unfinished = tidy(self._database, self._settings, time.time())
            self._tidy_at = time.monotonic() + (0 if unfinished else _TIDY_SECONDS)
            self._bytes_since_tidy = 0

    def _deliver(self, entries: Sequence[Entry], damaged: int) -> None:
        refused = sum(
            self._insert(entries[at : at + _ENTRIES_AT_ONCE])
            for at in range(0, len(entries), _ENTRIES_AT_ONCE)
        )
        self._losses.add("a line of the spool was damaged", records=damaged)
        self._losses.add("the database refused a record's values", records=refused)
        self._bytes_since_tidy += sum(entry.content_bytes for entry in entries)

    def _insert(self, entries: Sequence[Entry]) -> int:
        """Returns how many can never be stored. They must not hold up the rest."""
        try:
            with self._database.write() as connection:
                insert_entries(connection, entries)
        except (RowRefused, ArithmeticError, LookupError, TypeError, ValueError):
            half = len(entries) // 2
            return self._insert(entries[:half]) + self._insert(entries[half:]) if half else 1
        return 0


def insert_entries(connection: Connection, entries: Sequence[Entry]) -> None:
    """Call it in a write transaction. Rows go in the order of their keys, so replicas don't deadlock."""
    _lower_addresses(entry.record for entry in entries)
    entries = _wanted(connection, entries)
    new_changes = _insert_changes(connection, entries)
    _insert_lists(connection, entries)
    _insert_contents(connection, entries)
    entries = [entry for entry in entries if entry.is_a_request]
    counted = [(entry.record, new_changes.get(entry.record.request_id, {})) for entry in entries]
    rows = _count(connection, counted, [entry.edits for entry in entries])
    for entry, (record, new), row in zip(entries, counted, rows, strict=True):
        row.update(
            request_id=record.request_id,
            time=record.time,
            conversation=record.conversation,
            change_list=entry.change_list,
            counted=to_text(new) if new else None,
            patch=entry.patch,
            whole=entry.whole_body,
        )
    insert_rows(connection, requests, rows)


def count_again(connection: Connection) -> None:
    """Updates the requests whose facets a migration left without kinds, and adds them to the totals."""
    stale = facets.c.kinds == ""
    query = select(requests.c.seq, requests.c.record, requests.c.counted, facets.c.edits)
    # `+ 0` keeps the planner off the facet index.
    query = query.join(facets, facets.c.id == requests.c.facet + 0).where(stale).order_by(requests.c.seq)
    last = -1
    while rows := connection.execute(query.where(requests.c.seq > last).limit(5000)).all():
        counted = list(map(decode_counted, rows))
        _lower_addresses(record for record, _ in counted)
        columns = _count(connection, counted, [row.edits for row in rows])
        connection.execute(
            requests.update().where(requests.c.seq == bindparam("old")),
            [values | {"old": row.seq} for values, row in zip(columns, rows, strict=True)],
        )
        last = rows[-1].seq
    connection.execute(facets.delete().where(stale))


def _lower_addresses(records: Iterable[StoredRecord]) -> None:
    """An earlier release stored and spooled a person's e-mail address as their issuer spelt it."""
    for record in records:
        if ":" in record.caller:
            record.caller = canonical_name(record.caller)


def _count(connection: Connection, records: Sequence[Counted], edits_of_each: Sequence[str]) -> list[Row]:
    """Completes each record and adds it to the totals. Returns its `record` and `facet` columns."""
    facet_rows: dict[int, Row] = {}
    columns = []
    for (record, new), edits in zip(records, edits_of_each, strict=True):
        if record.reported:
            record.reported_lossy_count += record.lossy_count
            record.lossy_count = 0
            record.tokens_sent = record.tokens_sent and record.tokens_in
        add_costs(record, new)
        kinds = [name for name, holds in KINDS.items() if holds(record)]
        if record.cache_miss:
            kinds.append(f"miss:{record.cache_miss.cause}")
        facet = {
            "caller": record.caller,
            "route": record.route,
            "model": record.model or "",
            "team": record.team,
            "edits": edits,
            "kinds": f" {' '.join(kinds)} ",
        }
        facet_id = stable_id(facet)
        facet_rows[facet_id] = facet | {"id": facet_id}
        columns.append({"facet": facet_id, "record": to_text(record)})
    insert_rows(connection, facets, _in_order(facet_rows), "DO NOTHING")
    add_to_totals(connection, records)
    return columns


def _wanted(connection: Connection, entries: Sequence[Entry]) -> list[Entry]:
    """Leaves out the entries that are stored already, and those that a purge covers."""
    by_id = {entry.record.request_id: entry for entry in entries if entry.is_a_request}
    for (stored,) in among(connection, select(requests.c.request_id), by_id):
        del by_id[stored]
    wanted = [*by_id.values(), *(entry for entry in entries if not entry.is_a_request)]
    if not wanted:
        return []
    wanted.sort(key=lambda entry: entry.record.time)
    later = [Purge(*row) for row in connection.execute(_PURGES_SINCE, {"time": wanted[0].record.time})]
    return [entry for entry in wanted if not any(purge.covers(entry.record) for purge in later)]


def _owner(record: StoredRecord) -> Row:
    return {"caller": record.caller, "conversation": record.conversation, "seen": record.time}


def _insert_changes(connection: Connection, entries: Sequence[Entry]) -> Mapping[str, Mapping[str, int]]:
    """Returns, by request and rule, how many changes the store did not have."""
    rows: dict[int, Row] = {}
    for entry in entries:
        first = {"request_id": entry.record.request_id, "time": entry.record.time}
        for change in entry.changes:
            row = rows.setdefault(change.id, msgspec.structs.asdict(change) | first)
            row |= _owner(entry.record)
    known = {row.id for row in among(connection, select(changes.c.id), rows)}
    counted: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for key in rows.keys() - known:
        counted[rows[key]["request_id"]][rows[key]["rule"]] += 1
    insert_rows(connection, changes, _in_order(rows), _TOUCH_CHANGE)
    return counted


def _insert_lists(connection: Connection, entries: Sequence[Entry]) -> None:
    rows = {
        key: _owner(entry.record) | {"id": key, "members": members}
        for entry in entries
        for key, members in entry.lists.items()
    }
    insert_rows(connection, change_lists, _in_order(rows), _TOUCH)


def _insert_contents(connection: Connection, entries: Sequence[Entry]) -> None:
    """Only a few megabytes are in memory at once. Content that is there already is marked as seen."""
    rows: dict[tuple[str, ...], Row] = {}
    for entry in entries:
        own = entry.record.conversation or ""
        groups = (entry.originals, ORIGINALS, True), (entry.whole, own, False), (entry.edited, own, True)
        for blobs, conversation, edited in groups:
            for digest, blob in blobs.items():
                row = rows.setdefault((digest, entry.record.caller, conversation), {"edited": False})
                row.update(
                    _owner(entry.record), hash=digest, conversation=conversation, size=blob.size, body=blob
                )
                row["edited"] |= edited
    batch, room = list[Row](), CHUNK_BYTES
    for row in _in_order(rows):
        if row["size"] > room:
            insert_rows(connection, contents, batch, _TOUCH_CONTENT)
            batch, room = [], CHUNK_BYTES
        if row["size"] > CHUNK_BYTES:
            _insert_large(connection, row | {"body": b""}, row["body"])
        else:
            batch.append(row | {"body": bytes(row["body"])})
            room -= row["size"]
    insert_rows(connection, contents, batch, _TOUCH_CONTENT)


def _insert_large(connection: Connection, row: Row, blob: Blob) -> None:
    insert_rows(connection, contents, [row], _TOUCH_CONTENT)
    this = [column == row[column.name] for column in contents.primary_key]
    if connection.scalar(select(func.length(contents.c.body)).where(*this)):
        return
    fill = contents.update().where(*this)
    if connection.dialect.name == "sqlite":
        connection.execute(fill.values(body=func.zeroblob(blob.size)))
        rowid = connection.scalar(contents.select().with_only_columns(literal_column("rowid")).where(*this))
        driver: Any = connection.connection.driver_connection
        with driver.blobopen(contents.name, "body", rowid) as target:
            for chunk in blob.chunks():
                target.write(chunk)
        return
    # Appending to the value would write all of it again for each chunk.
    connection.exec_driver_sql("CREATE TEMPORARY TABLE fairlead_upload (n integer, chunk bytea)")
    for number, chunk in enumerate(blob.chunks()):
        connection.exec_driver_sql("INSERT INTO fairlead_upload VALUES (%s, %b)", (number, bytes(chunk)))
    joined = "(SELECT string_agg(chunk, ''::bytea ORDER BY n) FROM fairlead_upload)"
    connection.execute(fill.values(body=literal_column(joined)))
    connection.exec_driver_sql("DROP TABLE fairlead_upload")


def _in_order(rows: Mapping[Any, Row]) -> list[Row]:
    return [rows[key] for key in sorted(rows)]
