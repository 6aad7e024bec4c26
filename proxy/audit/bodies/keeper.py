"""Compares each request's bodies in a thread, as soon as it is sent, so that no open stream holds them."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

from fairlead.proxy.audit.blobs import Blob
from fairlead.proxy.audit.bodies.comparison import Comparison, Stored
from fairlead.proxy.audit.entries import Entry, storable
from fairlead.proxy.engine.outcome import Originals
from fairlead.proxy.records.novelty import Novelty
from fairlead.proxy.records.record import RequestRecord, SentBody
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.model.changes import Change
from fairlead.sanitizers.profiles import DialectName

if TYPE_CHECKING:
    from fairlead.proxy.audit.writing.writer import Writer

_MAX_WAITING_BYTES = 256 << 20
# Up to this size pieces are copied, so that the body need not wait for the spool with them.
_COPIED_BYTES = 1 << 20


class BodyKeeper:
    def __init__(self, writer: "Writer", novelty: Novelty) -> None:
        self._writer, self._novelty = writer, novelty
        self._thread = ThreadPoolExecutor(1, "audit-bodies")
        # Each has one writer: the loop, and the thread.
        self._bytes_taken = self._bytes_done = 0

    def keep(
        self,
        record: RequestRecord,
        dialect: DialectName,
        received: bytes,
        sent: bytes,
        located: Originals | None = None,
    ) -> None:
        """Call it after the last send, before the changes get their originals. They must hold no secret."""
        settings = self._writer.settings
        is_edited = sent is not received and settings.for_team(record.team).keeps_originals
        team = settings.teams.get(record.team or "")
        keeps_whole = settings.sent_bodies_days > 0 and not (team and team.keep_originals is False)
        if not (is_edited or keeps_whole):
            return
        before: Stored | None = None if keeps_whole else self._novelty.recall("bodies", record)
        if before and before.repeatable and before.repeatable.holds_for(received, sent):
            record.sent_body = Future()
            record.sent_body.set_result(SentBody(before.repeatable.name))
            return
        if self._bytes_taken - self._bytes_done > _MAX_WAITING_BYTES:
            self._writer.losses.add("comparing the bodies was too slow", originals=1)
            return
        self._bytes_taken += (size := len(received) + len(sent))
        job = record, record.changes, dialect, received if is_edited else None, located, sent, keeps_whole
        loop = asyncio.get_running_loop()

        def work() -> SentBody:
            try:
                names, entry = self._compare(*job)
                if entry.edited or entry.whole:
                    loop.call_soon_threadsafe(self._writer.submit_content, entry)
                return names
            except Exception as error:
                self._writer.losses.add(f"a body could not be kept ({type(error).__name__})", originals=1)
                return SentBody()
            finally:
                self._bytes_done += size

        record.sent_body = self._thread.submit(work)

    async def settled(self) -> None:
        """Returns once the writer has all that was given to `keep`."""
        if self._bytes_taken:
            await asyncio.wrap_future(self._thread.submit(bool))

    def _compare(
        self,
        record: RequestRecord,
        changes: tuple[Change, ...],
        dialect: DialectName,
        received: bytes | None,
        located: Originals | None,
        sent: bytes,
        keeps_whole: bool,
    ) -> tuple[SentBody, Entry]:
        before: Stored = self._novelty.recall("bodies", record) or Stored(record.time)
        found = Comparison(sent, APIS[dialect].dialect, before)
        patch = None if received is None else found.patch(received, changes, located)
        whole = found.whole_body() if keeps_whole else None
        self._novelty.remember("bodies", record, found.after, found.after.weight)

        conversation = record.conversation and storable(record.conversation)
        entry = Entry({"time": record.time, "caller": storable(record.caller), "conversation": conversation})
        copy = sum(map(len, (found.edited.new | found.whole.new).values())) <= _COPIED_BYTES
        for blobs, pieces in ((entry.edited, found.edited.new), (entry.whole, found.whole.new)):
            blobs.update({name: Blob([bytes(data) if copy else data]) for name, data in pieces.items()})
        return SentBody(patch, whole), entry
