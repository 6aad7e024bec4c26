"""Tells a conversation's new changes from those that its earlier requests already had."""

from array import array
from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import compress, count
from operator import attrgetter, is_not

from fairlead.proxy.records.record import RequestRecord
from fairlead.sanitizers.changes import Action, Change

# About 14 MB. A conversation that is forgotten has its changes logged once more.
MAX_REMEMBERED = 200_000
# A change holds on to its original, so few conversations keep their last request's changes.
_MAX_HELD_BYTES = 32 << 20
_CHANGE_BYTES = 500
_CONVERSATION_WEIGHT = 8
_key, _size = attrgetter("key"), attrgetter("bytes_before")
_kind = attrgetter("rule", "action", "lossy")

_Owner = tuple[str, str | None]


@dataclass(frozen=True, slots=True)
class Tally:
    """One request's changes, as this process has seen them."""

    new: tuple[Change, ...] = ()
    # The number of repeated changes, by rule.
    repeated: Mapping[str, int] = field(default_factory=dict)
    # The number of all its changes, by rule, action and whether they are lossy.
    kinds: Mapping[tuple[str, Action, bool], int] = field(default_factory=dict)
    # A hash of each change's key, in order. Valid in this process only.
    marks: "array[int]" = field(default_factory=lambda: array("q"))


_NO_CHANGES = Tally()


class Novelty:
    """Repeated changes are mostly the last request's very objects, so only the others are looked at."""

    def __init__(self, limit: int = MAX_REMEMBERED) -> None:
        self._seen: OrderedDict[_Owner, set[int]] = OrderedDict()
        self._last: OrderedDict[_Owner, tuple[tuple[Change, ...], Tally, int]] = OrderedDict()
        self._room, self._bytes_room = limit, _MAX_HELD_BYTES

    def tally(self, record: RequestRecord) -> Tally:
        if not (changes := record.changes):
            return _NO_CHANGES
        owner = record.caller, record.conversation
        before, last, held = self._last.pop(owner, ((), _NO_CHANGES, 0))
        self._bytes_room += held

        start, end = _common_ends(before, changes)
        gone, come = before[start : len(before) - end], changes[start : len(changes) - end]
        fresh = array("q", map(hash, map(_key, come)))
        new = self._note(owner, come, fresh)
        marks, kinds = last.marks, last.kinds
        if gone or come:
            marks = marks[:start] + fresh + marks[len(marks) - end :]
            kinds = Counter(kinds) - Counter(map(_kind, gone)) + Counter(map(_kind, come))
            held += _weight(come) - _weight(gone)
        repeated: dict[str, int] = {}
        for (rule, _, _), number in kinds.items():
            repeated[rule] = repeated.get(rule, 0) + number
        for change in new:
            repeated[change.rule] -= 1
        tally = Tally(new, {rule: number for rule, number in repeated.items() if number}, kinds, marks)

        if held <= _MAX_HELD_BYTES:
            self._last[owner] = changes, tally, held
            self._bytes_room -= held
            while self._bytes_room < 0:
                self._bytes_room += self._last.popitem(last=False)[1][2]
        return tally

    def _note(self, owner: _Owner, changes: Iterable[Change], marks: Iterable[int]) -> tuple[Change, ...]:
        """Returns those that it had not seen."""
        if (seen := self._seen.get(owner)) is None:
            seen = self._seen[owner] = set()
            self._room -= _CONVERSATION_WEIGHT
        self._seen.move_to_end(owner)
        new = tuple([change for change, mark in zip(changes, marks, strict=True) if mark not in seen])
        self._room += len(seen)
        seen.update(marks)
        self._room -= len(seen)
        while self._room < 0:
            self._room += len(self._seen.popitem(last=False)[1]) + _CONVERSATION_WEIGHT
        return new


def _common_ends(one: tuple[Change, ...], other: tuple[Change, ...]) -> tuple[int, int]:
    """How many objects the two share at the start, and then at the end."""
    shorter = min(len(one), len(other))
    if one[:shorter] == other[:shorter]:
        return shorter, 0
    start = next(compress(count(), map(is_not, one, other)))
    end = next(compress(count(), map(is_not, reversed(one), reversed(other))), shorter)
    return start, min(end, shorter - start)


def _weight(changes: tuple[Change, ...]) -> int:
    return _CHANGE_BYTES * len(changes) + int(sum(map(_size, changes)))
