"""Moves entries from the spool into the database. All of this blocks, and runs in a thread."""

import threading
import time
from collections import deque
from collections.abc import Sequence

from filelock import Timeout
from sqlalchemy import func, select

from fairlead.proxy.audit.db import tables
from fairlead.proxy.audit.db.database import Database, RowRefused
from fairlead.proxy.audit.entries import Entry
from fairlead.proxy.audit.writing.inserts import insert_entries
from fairlead.proxy.audit.writing.retention import tidy
from fairlead.proxy.audit.writing.spool import Losses, Spool, entries_in, entries_of
from fairlead.proxy.config.settings import Settings

_TIDY_SECONDS = 300
_ENTRIES_AT_ONCE = 500
_LAST_PURGE = select(func.max(tables.purges.c.time))


class Delivery:
    def __init__(self, database: Database, spool: Spool, settings: Settings, losses: Losses) -> None:
        self._database, self._spool, self._settings, self._losses = database, spool, settings, losses
        # A delivery that the writer has stopped waiting for may still be running.
        self._busy = threading.Lock()
        self._tidy_at = 0.0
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
        if not self._spool.has_files():
            return
        try:
            with self._spool.delivering(wait):
                for file in self._spool.files():
                    with entries_of(file) as found:
                        self._deliver(*found)
                    file.unlink()
        except Timeout:
            return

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
