"""Tells a conversation's new changes from those that its earlier requests already had.

The log lists the new ones and the store keeps them, so both go by this one decision.
"""

from array import array
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Protocol

from fairlead.proxy.records.record import RequestRecord
from fairlead.sanitizers.model.changes import Action, Change

# A live conversation's changes count as new this often, which keeps their rows from expiring in the store.
RESEND_SECONDS = 3600
_ID_BYTES, _CONVERSATION_BYTES = 16, 1000

_kind = attrgetter("rule", "action", "lossy")
# A caller may move to a team that keeps the originals which its last one did not.
_whose = attrgetter("caller", "team", "conversation")


class Cache(Protocol):
    """The engine's cache. A conversation that it forgets has its changes logged and stored once more."""

    def get(self, key: Hashable) -> Any: ...

    def put(self, key: Hashable, value: object, weight: int) -> None: ...


@dataclass(frozen=True, slots=True)
class Tally:
    """One request's changes, as this process has seen them."""

    new: tuple[Change, ...] = ()
    # The number of repeated changes, by rule.
    repeated: Mapping[str, int] = field(default_factory=dict)
    # The number of all its changes, by rule, action and whether they are lossy.
    kinds: Mapping[tuple[str, Action, bool], int] = field(default_factory=dict)
    # The ids of all its changes in order, and those of the conversation's last request.
    ids: "array[int]" = field(default_factory=lambda: array("q"))
    earlier_ids: "array[int]" = field(default_factory=lambda: array("q"))


_NO_CHANGES = Tally()


@dataclass(frozen=True, slots=True)
class _Recorded:
    """What a conversation has had since some time."""

    since: float
    ids: "array[int]"
    # The tally of a request that has the last one's changes again, as most do.
    repeat: Tally


def _ids(record: RequestRecord) -> "array[int]":
    return array("q", [change.id for change in record.changes])


def _unrecorded(record: RequestRecord, before: _Recorded) -> list[Change]:
    known = set(before.ids)
    return [change for change in record.changes if change.id not in known]


class Novelty:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._trusted_after = 0.0

    def distrust(self, until: float) -> None:
        """Counts as new again all that was stored up to that time, since it may be gone."""
        self._trusted_after = max(self._trusted_after, until)

    def recall(self, name: str, record: RequestRecord) -> Any:
        """Returns what was remembered of the conversation, unless the store may have lost it `since`."""
        known = self._cache.get((name, _whose(record)))
        return (
            known if known and known.since > max(self._trusted_after, record.time - RESEND_SECONDS) else None
        )

    def remember(self, name: str, record: RequestRecord, stored: object, weight: int) -> None:
        self._cache.put((name, _whose(record)), stored, weight)

    def hold_originals(
        self, record: RequestRecord, fill_in: Callable[[Sequence[Change]], list[Change]]
    ) -> None:
        """Gives the record's new changes their originals, while the request's body is still at hand."""
        if not record.changes:
            return
        before = self._recorded(record)
        if _ids(record) == before.repeat.ids:
            return
        if new := _unrecorded(record, before):
            filled = dict(zip(new, fill_in(new), strict=True))
            record.changes = tuple(map(filled.get, record.changes, record.changes))

    def tally(self, record: RequestRecord) -> Tally:
        if not record.changes:
            return _NO_CHANGES
        before, ids = self._recorded(record), _ids(record)
        if ids == before.repeat.ids:
            return before.repeat
        new, kinds = _unrecorded(record, before), Counter(map(_kind, record.changes))
        rules: Counter[str] = Counter()
        for (rule, _, _), number in kinds.items():
            rules[rule] += number
        # One that was forgotten while its reply streamed has no original, and stays new until it brings one.
        whole = array("q", [change.id for change in new if change.has_its_original])
        repeat = Tally((), dict(rules), kinds, ids, ids) if len(whole) == len(new) else _NO_CHANGES
        now = _Recorded(before.since, before.ids + whole, repeat)
        self.remember("changes", record, now, _CONVERSATION_BYTES + _ID_BYTES * len(now.ids))
        rules.subtract(change.rule for change in new)
        return Tally(tuple(new), dict(+rules), kinds, ids, before.repeat.ids)

    def _recorded(self, record: RequestRecord) -> _Recorded:
        return self.recall("changes", record) or _Recorded(record.time, array("q"), _NO_CHANGES)
