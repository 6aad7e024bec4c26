"""Tells a conversation's new changes from those that its earlier requests already had."""

from collections import Counter, OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from fairlead.proxy.records.record import RequestRecord
from fairlead.sanitizers.changes import Change

# About 14 MB. A conversation that is forgotten has its changes logged once more.
MAX_REMEMBERED = 200_000
_CONVERSATION_WEIGHT = 8
_key, _rule = attrgetter("key"), attrgetter("rule")


@dataclass(frozen=True, slots=True)
class Tally:
    """One request's changes, as this process has seen them."""

    new: tuple[Change, ...] = ()
    # The number of repeated changes, by rule.
    repeated: Mapping[str, int] = field(default_factory=dict)
    # A hash of each change's key, in order. Valid in this process only.
    marks: tuple[int, ...] = ()


_NO_CHANGES = Tally()


class Novelty:
    """Remembers hashes alone, since a change holds on to its original."""

    def __init__(self, limit: int = MAX_REMEMBERED) -> None:
        self._seen: OrderedDict[tuple[str, str | None], set[int]] = OrderedDict()
        self._room = limit

    def tally(self, record: RequestRecord) -> Tally:
        if not (changes := record.changes):
            return _NO_CHANGES
        marks = tuple(map(hash, map(_key, changes)))
        seen = self._seen_in(record.caller, record.conversation)
        repeated = Counter(map(_rule, changes))
        if seen.issuperset(marks):
            return Tally((), dict(repeated), marks)

        new = tuple([change for change, mark in zip(changes, marks, strict=True) if mark not in seen])
        self._room += len(seen)
        seen.update(marks)
        self._room -= len(seen)
        while self._room < 0:
            self._room += len(self._seen.popitem(last=False)[1]) + _CONVERSATION_WEIGHT
        return Tally(new, dict(repeated - Counter(map(_rule, new))), marks)

    def _seen_in(self, caller: str, conversation: str | None) -> set[int]:
        if (seen := self._seen.get((caller, conversation))) is None:
            seen = self._seen[caller, conversation] = set()
            self._room -= _CONVERSATION_WEIGHT
        self._seen.move_to_end((caller, conversation))
        return seen
