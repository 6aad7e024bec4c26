"""Describes one request's sent body, and collects the pieces that its conversation has not stored yet."""

import hashlib
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import xxhash

from fairlead.proxy.audit.bodies.alignment import differences
from fairlead.proxy.audit.bodies.layouts import Hunk, Patch, Stretch, Whole
from fairlead.proxy.audit.bodies.outline import Outline, Path, blank_outline, outline_of
from fairlead.proxy.engine.outcome import Originals
from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.jsonio import encode
from fairlead.sanitizers.model.changes import Change, Span

_PAGE = 32
_MESSAGE_BYTES, _PIECE_BYTES, _CONVERSATION_BYTES = 32, 220, 4000


class _Alignment(NamedTuple):
    """The messages of both histories up to their last difference, and the pages that list the differences."""

    received: "array[int]"
    sent: "array[int]"
    pages: list[str]


class Repeatable(NamedTuple):
    """A patch that holds for any two bodies that start as its own did, and go on alike from there."""

    name: str
    seed: int
    # The length and the hash of each body up to the byte after the last message that differs.
    starts: tuple[tuple[int, int], ...]

    def holds_for(self, received: bytes, sent: bytes) -> bool:
        (cut, _), (kept, _) = self.starts
        return (
            len(received) - cut == len(sent) - kept
            and sent.endswith(memoryview(received)[cut:])
            and self.starts == (_start(received, cut, self.seed), _start(sent, kept, self.seed))
        )


def _start(body: bytes, length: int, seed: int) -> tuple[int, int]:
    return length, xxhash.xxh3_64_intdigest(memoryview(body)[:length], seed)


@dataclass(slots=True)
class Stored:
    """What a conversation's last request left in the store. `since` is when it last stored everything."""

    since: float
    received: Outline = field(default_factory=blank_outline)
    sent: Outline | None = None
    alignment: _Alignment | None = None
    repeatable: Repeatable | None = None
    # The SHA-256 of each piece, by its quick hash: of what took another's place, and of whole bodies.
    edited: dict[int, str] = field(default_factory=dict)
    whole: dict[int, str] = field(default_factory=dict)

    @property
    def weight(self) -> int:
        messages = len(self.received.ends) + (len(self.sent.ends) if self.sent else 0)
        pieces = len(self.edited) + len(self.whole)
        return _CONVERSATION_BYTES + _MESSAGE_BYTES * messages + _PIECE_BYTES * pieces


class _Shelf:
    """Names pieces, and keeps those that are not `known`."""

    def __init__(self, outline: Outline, body: bytes, known: dict[int, str], used: dict[int, str]) -> None:
        self._outline, self._body, self._known, self._used = outline, body, known, used
        self.new: dict[str, bytes | memoryview] = {}

    def message(self, index: int) -> str:
        digest = self._outline.digests[index]
        if name := self._known.get(digest):
            self._used[digest] = name
        return name or self.piece(self._outline.message(self._body, index))

    def piece(self, data: bytes | memoryview) -> str:
        digest = self._outline.digest(data)
        if (name := self._known.get(digest)) is None:
            self.new[name := hashlib.sha256(data).hexdigest()] = data
        self._used[digest] = name
        return name

    def pages(self, items: Sequence[Any]) -> list[str]:
        return [self.piece(encode(items[at : at + _PAGE])) for at in range(0, len(items), _PAGE)]


class Comparison:
    def __init__(self, sent: bytes, dialect: Dialect, before: Stored) -> None:
        self._sent, self._dialect, self._before = sent, dialect, before
        self._outline = outline = outline_of(sent, dialect, before.sent or before.received)
        self.after = Stored(before.since, before.received, outline)
        self.edited = _Shelf(outline, sent, before.edited, self.after.edited)
        self.whole = _Shelf(outline, sent, before.whole, self.after.whole)

    def patch(self, received: bytes, changes: Iterable[Change], located: Originals | None) -> str:
        """The name of the `Patch`."""
        new, shelf = self._outline, self.edited
        old = self.after.received = outline_of(received, self._dialect, self.after.received, located)
        if () in old.fields or () in new.fields or old.history not in (None, new.history):
            return shelf.piece(encode(Patch([((), shelf.piece(self._sent))], None, False, [], [])))
        self.after.alignment = alignment = self._still_aligned(old) or self._align(old)
        fields, starts_history = list(self._other_fields(received, old)), new.history != old.history
        patch = Patch(fields, new.history, starts_history, alignment.pages, list(_dropped(changes)))
        name = shelf.piece(encode(patch))
        if alignment.received and alignment.sent:
            starts = (
                _start(received, old.offset + old.ends[len(alignment.received) - 1] + 1, old.seed),
                _start(self._sent, new.offset + new.ends[len(alignment.sent) - 1] + 1, old.seed),
            )
            repeatable = Repeatable(name, old.seed, starts)
            self.after.repeatable = repeatable if repeatable.holds_for(received, self._sent) else None
        return name

    def _still_aligned(self, old: Outline) -> _Alignment | None:
        """The last request's, if this one is that one with messages added, and those went as they came."""
        if (known := self._before.alignment) is None:
            return None
        was, now, cut, kept = old.digests, self._outline.digests, len(known.received), len(known.sent)
        if (was[:cut], now[:kept], was[cut:]) != (known.received, known.sent, now[kept:]):
            return None
        self.after.edited.update(self._before.edited)
        return known

    def _align(self, old: Outline) -> _Alignment:
        was, now, shelf = old.digests, self._outline.digests, self.edited
        found = list(differences(was, now))
        hunks = [Hunk(gone.start, gone.stop, list(map(shelf.message, come))) for gone, come in found]
        cut, kept = (each.stop for each in found[-1]) if found else (0, 0)
        return _Alignment(was[:cut], now[:kept], shelf.pages(hunks))

    def _other_fields(self, received: bytes, old: Outline) -> Iterator[tuple[Path, str | None]]:
        new = self._outline
        yield from ((path, None) for path in old.fields if path not in new.fields)
        for path, (start, end) in new.fields.items():
            value, was = memoryview(self._sent)[start:end], old.fields.get(path)
            if not was or was[1] - was[0] != end - start or not received.startswith(value, was[0]):
                yield path, self.edited.piece(value)

    def whole_body(self) -> str:
        """The name of the `Whole`."""
        outline, body, shelf, offset = self._outline, self._sent, self.whole, self._outline.offset
        values = [(*span, shelf.piece(memoryview(body)[slice(*span)])) for span in outline.fields.values()]
        values += [
            (offset + start, offset + end, shelf.message(index))
            for index, (start, end) in enumerate(zip(outline.starts, outline.ends, strict=True))
        ]
        stretches: list[Stretch] = []
        at = 0
        for start, end, name in sorted(values):
            stretches.append((body[at:start].decode("latin-1"), name))
            at = end
        return shelf.piece(encode(Whole(shelf.pages(stretches), body[at:].decode("latin-1"))))


def _dropped(changes: Iterable[Change]) -> Iterator[tuple[int, int]]:
    """An original that is a list of messages has spans of each, between its brackets and commas."""
    for pieces in [change.pieces for change in changes if len(change.pieces) > 1]:
        indexes = sorted({piece.message for piece in pieces if type(piece) is Span})
        if indexes and indexes[-1] - indexes[0] + 1 == len(indexes):
            yield indexes[0], indexes[-1] + 1
        else:
            yield from ((index, index + 1) for index in indexes)
