"""Keeps what was sent. A thread cuts each body into pieces at once, so that no open stream holds it.

A `Patch` or a `Whole` describes the body. They, and all that they name, are pieces kept by SHA-256. Their
long lists are kept in pages, so a request stores only the pages that the last one did not have.
"""

import asyncio
import hashlib
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

import msgspec
import xxhash

from fairlead.proxy.audit.stored import Blob, Entry, StoredRecord, storable
from fairlead.proxy.audit.writing.spool import Losses
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.engine.outcome import BodyEdits
from fairlead.proxy.records.novelty import Novelty
from fairlead.proxy.records.record import RequestRecord, SentBody
from fairlead.sanitizers.jsonio import encode, split_array
from fairlead.sanitizers.model.changes import Change, Span

_MAX_WAITING_BYTES = 256 << 20
# Up to this size pieces are copied, so that the body need not wait for the spool with them.
_COPIED_BYTES = 1 << 20
_PAGE, _SHORTEST_PIECE = 32, 512
_PIECE_BYTES, _CONVERSATION_BYTES = 220, 1000
# With a secret in every quick hash nobody can craft two pieces that pass for one.
_SEED = secrets.randbits(64)


class Hunk(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """The agent's messages from `start` up to `end` gave way to these."""

    start: int
    end: int
    sent: list[str]


class Patch(msgspec.Struct, frozen=True):
    """How the sent body differs from the agent's."""

    # The keys that lead to each field that differs, and its new value. None if it was removed.
    fields: list[tuple[tuple[str, ...], str | None]]
    history: tuple[str, ...] | None
    # Whether the agent's body has no list there. Only older releases set it.
    starts_history: bool
    # Each is a list of `Hunk`.
    pages: list[str]
    # The start and end of each run of the agent's messages that went with a dropped turn.
    dropped: list[tuple[int, int]]


# Some bytes in Latin-1, which only older releases wrote, and the piece that follows them.
Stretch = tuple[str, str]


class Whole(msgspec.Struct, frozen=True):
    """The sent body, byte for byte: the stretches of each page in turn, and then `ending`."""

    pages: list[str]
    ending: str


@dataclass(slots=True)
class _LastBody:
    """What a conversation's last request left in the store. `since` is when it last stored everything."""

    since: float
    # The quick hash of its edits, and the name of the patch that they made.
    edits: int = 0
    patch: str | None = None
    # The SHA-256 of each piece, by its quick hash: of what took another's place, and of whole bodies.
    edited: dict[int, str] = field(default_factory=dict)
    whole: dict[int, str] = field(default_factory=dict)


class BodyKeeper:
    def __init__(
        self, settings: Settings, novelty: Novelty, submit: Callable[[Entry], None], losses: Losses
    ) -> None:
        self.settings, self._novelty, self._submit, self._losses = settings, novelty, submit, losses
        self._thread = ThreadPoolExecutor(1, "audit-bodies")
        # Each has one writer: the loop, and the thread.
        self._bytes_taken = self._bytes_done = 0

    def keep(self, record: RequestRecord, sent: bytes, edits: BodyEdits | None = None) -> None:
        """Call it after the last send, before the changes get their originals. Give it no secret."""
        if not self.settings.keeps_originals_of(record.teams):
            edits = None
        keeps_whole = self.settings.keeps_sent_bodies_of(record.teams)
        if not (edits or keeps_whole):
            return
        changes = record.changes
        digest = _quick_hash(msgspec.msgpack.encode([edits, [change.id for change in changes]]))
        before: _LastBody | None = self._novelty.recall("bodies", record)
        if before and before.edits == digest and not keeps_whole:
            record.sent_body = Future()
            record.sent_body.set_result(SentBody(before.patch))
            return
        if self._bytes_taken - self._bytes_done > _MAX_WAITING_BYTES:
            self._losses.add("storing the bodies was too slow", originals=1)
            return
        self._bytes_taken += len(sent)
        loop = asyncio.get_running_loop()

        def work() -> SentBody:
            try:
                names, entry = self._describe(record, changes, edits, digest, sent if keeps_whole else None)
                if entry.edited or entry.whole:
                    loop.call_soon_threadsafe(self._submit, entry)
                return names
            except Exception as error:
                self._losses.add(f"a body could not be kept ({type(error).__name__})", originals=1)
                return SentBody()
            finally:
                self._bytes_done += len(sent)

        record.sent_body = self._thread.submit(work)

    async def settled(self) -> None:
        """Returns once the writer has all that was given to `keep`."""
        if self._bytes_taken:
            await asyncio.wrap_future(self._thread.submit(bool))

    def _describe(
        self,
        record: RequestRecord,
        changes: Sequence[Change],
        edits: BodyEdits | None,
        digest: int,
        body: bytes | None,
    ) -> tuple[SentBody, Entry]:
        """Names the patch and the whole body. The entry has the pieces that the conversation lacked."""
        before: _LastBody = self._novelty.recall("bodies", record) or _LastBody(record.time)
        edited, whole = _Pieces(before.edited), _Pieces(before.whole)
        names = SentBody(
            _patch(edits, changes, edited) if edits else None, None if body is None else _whole(body, whole)
        )
        after = _LastBody(before.since, digest, names.patch, edited.used, whole.used)
        weight = _CONVERSATION_BYTES + _PIECE_BYTES * (len(edited.used) + len(whole.used))
        self._novelty.remember("bodies", record, after, weight)

        conversation = record.conversation and storable(record.conversation)
        entry = Entry(
            StoredRecord(time=record.time, caller=storable(record.caller), conversation=conversation)
        )
        copy = sum(map(len, (edited.new | whole.new).values())) <= _COPIED_BYTES
        for blobs, pieces in ((entry.edited, edited.new), (entry.whole, whole.new)):
            blobs.update({name: Blob([bytes(data) if copy else data]) for name, data in pieces.items()})
        return names, entry


class _Pieces:
    """Names pieces by their SHA-256, and collects those that are not `known`."""

    def __init__(self, known: dict[int, str]) -> None:
        self._known = known
        self.used: dict[int, str] = {}
        self.new: dict[str, bytes | memoryview] = {}

    def name(self, data: bytes | memoryview) -> str:
        digest = _quick_hash(data)
        name = self._known.get(digest)
        if name is None:
            name = hashlib.sha256(data).hexdigest()
            self.new[name] = data
        self.used[digest] = name
        return name

    def pages(self, items: Sequence[object]) -> list[str]:
        return [self.name(encode(items[at : at + _PAGE])) for at in range(0, len(items), _PAGE)]


def _quick_hash(data: bytes | memoryview) -> int:
    return xxhash.xxh3_128_intdigest(data, _SEED)


def _patch(edits: BodyEdits, changes: Sequence[Change], pieces: _Pieces) -> str:
    hunks = []
    for start, end, written in edits.messages:
        # Some dialects write one message as several entries.
        entries = split_array(b"[%b]" % b",".join(written))
        hunks.append(Hunk(start, end, [pieces.name(memoryview(entry)) for entry in entries]))
    fields = [(path, None if value is None else pieces.name(value)) for path, value in edits.fields]
    patch = Patch(fields, edits.history, False, pieces.pages(hunks), list(_dropped(changes)))
    return pieces.name(encode(patch))


def _whole(body: bytes, pieces: _Pieces) -> str:
    """Cuts where an object ends, so that the next request mostly falls into the same pieces."""
    stretches, start = [], 0
    while start < len(body):
        end = body.find(b"},", start + _SHORTEST_PIECE) + 1 or len(body)
        stretches.append(("", pieces.name(memoryview(body)[start:end])))
        start = end
    return pieces.name(encode(Whole(pieces.pages(stretches), "")))


def _dropped(changes: Iterable[Change]) -> Iterator[tuple[int, int]]:
    """An original that is a list of messages has spans of each, between its brackets and commas."""
    for pieces in [change.pieces for change in changes if len(change.pieces) > 1]:
        indexes = sorted({piece.message for piece in pieces if type(piece) is Span})
        if indexes and indexes[-1] - indexes[0] + 1 == len(indexes):
            yield indexes[0], indexes[-1] + 1
        else:
            yield from ((index, index + 1) for index in indexes)
