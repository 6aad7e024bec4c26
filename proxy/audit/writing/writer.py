"""Takes records off the request's path: memory, then the spool, then the database.

Two tasks keep those steps apart, so that a database that hangs cannot keep records from the disk.
"""

import asyncio
import contextlib
import time
from collections import deque
from typing import TYPE_CHECKING

import structlog

from fairlead.proxy.audit.background import HEAD_START_SECONDS, Poller, detached, wait_for
from fairlead.proxy.audit.bodies import BodyKeeper
from fairlead.proxy.audit.db.database import Database, StoreError
from fairlead.proxy.audit.stored import HOUR, Entry
from fairlead.proxy.audit.writing.packer import pack
from fairlead.proxy.audit.writing.spool import BULK_BYTES, SEAL_BYTES, Losses, Spool, line_of
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.records.novelty import Novelty, Tally
from fairlead.proxy.records.record import RequestRecord

if TYPE_CHECKING:
    from fairlead.proxy.audit.writing.delivery import Delivery

_GATHER_SECONDS = 0.4
_IDLE_SECONDS = 1
_LAST_DELIVERY_SECONDS = 5
# Bounds on memory, for a disk that hangs and for one that is full.
_MAX_WAITING_RECORDS = 20_000
_MAX_WAITING_BYTES = 256 << 20
_MAX_HELD_BYTES = 32 << 20
# The rest of the spool is kept for records, which are small and matter more.
_SHARE_FOR_ORIGINALS = 0.75

_Waiting = tuple[RequestRecord, Tally] | Entry

log = structlog.get_logger()


class Writer:
    def __init__(self, database: Database, settings: Settings, novelty: Novelty) -> None:
        self.losses = Losses()
        # What waits for the database, as last seen. The workers of one data directory share most of it.
        self.backlog_bytes = 0
        # Why the database can't be written to, while it can't.
        self.trouble: str | None = None
        self._database, self.settings = database, settings
        self._spool, self._novelty = Spool(settings.data_dir), novelty
        self.bodies = BodyKeeper(settings, novelty, self._submit_content, self.losses)
        self._delivery: Delivery | None = None
        self._waiting: list[_Waiting] = []
        self._waiting_bytes = 0
        self._held: deque[bytes] = deque()
        self._intact = (1, 0, 0)
        self._urgent = asyncio.Event()
        self._spooling, self._delivering = asyncio.Lock(), asyncio.Lock()
        self._spooler, self._deliverer = Poller(self._spool_gathered), Poller(self._deliver)

    def configure(self, settings: Settings) -> None:
        """Ongoing conversations bring their originals again, in case those are kept from now on."""
        if (settings.keeps_originals, settings.teams) != (self.settings.keeps_originals, self.settings.teams):
            self._novelty.distrust(time.time())
        self.settings = self.bodies.settings = settings

    def submit(self, record: RequestRecord, tally: Tally) -> None:
        if not self._queue((record, tally), sum([change.bytes_before for change in tally.new])):
            self.losses.add("the disk was too slow", records=1)

    def _submit_content(self, entry: Entry) -> None:
        if not self._queue(entry, entry.content_bytes):
            self.losses.add("the disk was too slow", originals=len(entry.blobs))

    def _queue(self, item: _Waiting, size: int) -> bool:
        if len(self._waiting) >= _MAX_WAITING_RECORDS or self._waiting_bytes > _MAX_WAITING_BYTES:
            return False
        self._waiting.append(item)
        self._waiting_bytes += size
        self._spooler.wake.set()
        if self._waiting_bytes > SEAL_BYTES:
            self._urgent.set()
        return True

    def start(self) -> None:
        self._spooler.start(HOUR)
        self._deliverer.start(HEAD_START_SECONDS)

    async def flush(self) -> None:
        """Write what has been submitted. What the database won't take in a few seconds stays in the spool."""
        await self.bodies.settled()
        await self._spool_waiting()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_DELIVERY_SECONDS):
                await self._deliver(wait=_LAST_DELIVERY_SECONDS)

    async def close(self) -> None:
        await self.flush()
        async with self._spooling:
            self._spooler.stop()
            self._deliverer.stop()
        await self._spool_waiting()
        held = sum(lines.count(b"\n") for lines in list(self._held))
        self.losses.add("neither the disk nor the database took them before the stop", records=held)
        self.losses.report(now=True)

    async def _spool_gathered(self) -> float:
        await wait_for(self._urgent, _GATHER_SECONDS)
        await self._spool_waiting()
        self.losses.report()
        # The next record wakes it.
        return HOUR

    async def _spool_waiting(self) -> None:
        async with self._spooling:
            waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
            self._urgent.clear()
            if waiting:
                await detached(self._pack_and_spool, waiting)
                if not self.trouble:
                    self._deliverer.wake.set()

    def _pack_and_spool(self, waiting: list[_Waiting]) -> None:
        limit, used = self.settings.spool_max_bytes, self._measure_backlog()
        lines = bytearray()
        keeps_originals = self.settings.keeps_originals_of
        for item in waiting:
            if used >= limit and not isinstance(item, Entry):
                self.losses.add("the spool was full", records=1)
                continue
            try:
                entry = item if isinstance(item, Entry) else pack(*item, keeps_originals(item[0].teams))
                used += self._spool_entry(entry, lines, limit * _SHARE_FOR_ORIGINALS - used)
            except Exception as error:
                self.losses.add(f"a record could not be encoded ({type(error).__name__})", records=1)
            if len(lines) > SEAL_BYTES:
                self._append(lines)
                lines.clear()
        self._append(lines)
        self.backlog_bytes = used

    def _spool_entry(self, entry: Entry, lines: bytearray, room: float) -> int:
        """Adds it to `lines`, or writes its own file. Returns the bytes that it takes."""
        size, cause = entry.content_bytes, ""
        if size and size > room:
            cause = "the spool was full"
        elif size > BULK_BYTES:
            try:
                self._spool.add_bulk(entry)
                return size
            except OSError as error:
                cause = f"the spool can't be written: {error}" if size > _MAX_HELD_BYTES / 2 else ""
        if cause:
            self.losses.add(cause, originals=len(entry.blobs))
            entry.originals, entry.edited, entry.whole = {}, {}, {}
            if not entry.is_a_request:
                return 0
        line = line_of(entry)
        lines += line
        return len(line)

    def _append(self, lines: bytearray) -> None:
        if not lines:
            return
        try:
            self._spool.append(lines)
        except OSError as error:
            if sum(map(len, list(self._held))) + len(lines) <= _MAX_HELD_BYTES:
                self._held.append(bytes(lines))
            else:
                self.losses.add(f"the spool can't be written: {error}", records=lines.count(b"\n"))

    def _measure_backlog(self) -> int:
        self.backlog_bytes = self._spool.size() + sum(map(len, list(self._held)))
        return self.backlog_bytes

    async def _deliver(self, wait: float = 0) -> float:
        async with self._delivering:
            try:
                await detached(self._deliver_now, wait)
            except Exception as error:
                if self.trouble is None:
                    unforeseen = not isinstance(error, StoreError | OSError)
                    log.warning("audit_store_unavailable", cause=str(error), exc_info=unforeseen)
                self.trouble = str(error)
            else:
                if self.trouble is not None:
                    log.info("audit_store_available")
                self.trouble = None
        self.losses.report()
        return _IDLE_SECONDS

    def _deliver_now(self, wait: float) -> None:
        if self._delivery is None:
            from fairlead.proxy.audit.writing.delivery import Delivery

            self._delivery = Delivery(self._database, self._spool, self.settings, self.losses)
        try:
            self._novelty.distrust(self._delivery.last_purge())
            self._delivery.deliver(self._held, wait)
        finally:
            self._measure_backlog()
        # After a loss, or in a new file, live conversations lack what later entries count on.
        state = self._database.generation, self.losses.records, self.losses.originals
        if state != self._intact:
            self._intact = state
            self._novelty.distrust(time.time())
