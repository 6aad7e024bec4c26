"""Turns a record into an entry that holds only what its conversation has not stored yet.

A request's changes are cut into groups wherever a change's own hash says so. One more change then
alters one group, wherever it falls, and an unchanged request alters none.
"""

import hashlib
import re
from array import array
from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fairlead.proxy.audit.counters import HOUR
from fairlead.proxy.audit.entries import Entry, Record, StoredChange, pack_ids, stable_id, storable
from fairlead.proxy.records.novelty import Tally
from fairlead.proxy.records.record import RequestRecord
from fairlead.proxy.records.recorder import plain_fields
from fairlead.sanitizers.changes import Change
from fairlead.sanitizers.effort import give_way
from fairlead.sanitizers.jsonio import encode

# A live conversation is stored afresh this often, which keeps its rows from expiring.
RESEND_SECONDS = HOUR
# One byte in 32 matches, so that is a group's usual size.
_GROUP_START = re.compile(rb"[\x00-\x07]")
# About 15 MB.
_MAX_REMEMBERED = 120_000
_CONVERSATION_WEIGHT = 12
_MAX_REPLACEMENT_CHARS = 20_000
_TEXT_FIELDS = ("method", "path", "route", "caller", "team", "model", "conversation")


class _Summary(NamedTuple):
    change_list: int | None
    edits: str
    lossy_count: int
    rules: dict[str, int]


_UNCHANGED = _Summary(None, "", 0, {})


@dataclass(slots=True)
class _Stored:
    """What a conversation has stored since some time. The keys are hashes, as in `Tally.marks`."""

    since: float
    changes: dict[int, int] = field(default_factory=dict)
    groups: dict[int, int] = field(default_factory=dict)
    latest: "tuple[array[int], _Summary] | None" = None

    @property
    def weight(self) -> int:
        return len(self.changes) + len(self.groups) + _CONVERSATION_WEIGHT


class Packer:
    def __init__(self) -> None:
        self._conversations: OrderedDict[tuple[str, str | None], _Stored] = OrderedDict()
        self._room = _MAX_REMEMBERED
        self._trusted_after = 0.0

    def distrust(self, until: float) -> None:
        """What was stored for requests up to that time may be gone, so store it again when it recurs."""
        self._trusted_after = max(self._trusted_after, until)

    def pack(self, record: RequestRecord, tally: Tally, with_originals: bool) -> Entry:
        entry, summary = Entry(_storable_fields(record)), _UNCHANGED
        if record.changes:
            stored = self._take(record)
            if stored.latest is None or stored.latest[0] != tally.marks:
                stored.latest = tally.marks, _store(record.changes, tally, stored, entry, with_originals)
            summary = stored.latest[1]
            self._put(record, stored)
        entry.change_list, entry.edits = summary.change_list, summary.edits
        entry.record.update(
            change_count=len(record.changes), lossy_count=summary.lossy_count, rules=summary.rules
        )
        return entry

    def _take(self, record: RequestRecord) -> _Stored:
        if stored := self._conversations.pop((record.caller, record.conversation), None):
            self._room += stored.weight
            if stored.since > max(self._trusted_after, record.time - RESEND_SECONDS):
                return stored
        return _Stored(record.time)

    def _put(self, record: RequestRecord, stored: _Stored) -> None:
        self._room -= stored.weight
        while self._room < 0 and self._conversations:
            self._room += self._conversations.popitem(last=False)[1].weight
        self._conversations[record.caller, record.conversation] = stored


def _store(
    changes: Sequence[Change], tally: Tally, stored: _Stored, entry: Entry, with_originals: bool
) -> _Summary:
    marks, kinds, group_ids = tally.marks, tally.kinds, []
    for group in _groups(marks):
        if (group_mark := hash(marks[group].tobytes())) not in stored.groups:
            for change, mark in zip(changes[group], marks[group], strict=True):
                if mark not in stored.changes:
                    stored.changes[mark] = _add_change(entry, change, with_originals)
            stored.groups[group_mark] = _add_list(entry, [stored.changes[mark] for mark in marks[group]])
        group_ids.append(stored.groups[group_mark])

    rules: Counter[str] = Counter()
    for (rule, _, _), count in kinds.items():
        rules[rule] += count
    return _Summary(
        _add_list(entry, group_ids),
        f" {' '.join(sorted({f'{rule}:{action}' for rule, action, _ in kinds}))} ",
        sum(count for (_, _, lossy), count in kinds.items() if lossy),
        dict(rules),
    )


def _groups(marks: "array[int]") -> Iterator[slice]:
    first_bytes = marks.tobytes()[:: marks.itemsize]
    starts = [0, *map(re.Match.start, _GROUP_START.finditer(first_bytes, 1))]
    return map(slice, starts, [*starts[1:], len(marks)])


def _add_list(entry: Entry, ids: list[int]) -> int:
    members = pack_ids(ids)
    entry.lists[list_id := stable_id(members)] = members
    return list_id


def _add_change(entry: Entry, change: Change, with_originals: bool) -> int:
    give_way()
    replacement_hash = None
    if change.replacement:
        cut = " […]" if len(change.replacement) > _MAX_REPLACEMENT_CHARS else ""
        replacement = encode(storable(change.replacement, _MAX_REPLACEMENT_CHARS) + cut)
        replacement_hash = hashlib.sha256(replacement).hexdigest()
        if with_originals:
            entry.originals[replacement_hash] = replacement
    if with_originals and change.original_hash and change.original_hash not in entry.originals:
        entry.originals[change.original_hash] = change.original_bytes() or b""

    path, owner = storable(change.path), (entry.record["caller"], entry.record["conversation"])
    row = StoredChange(
        id=stable_id(*owner, change.rule, change.action, path, change.original_hash),
        rule=change.rule,
        action=change.action,
        lossy=change.lossy,
        path=path,
        reason=storable(change.reason),
        bytes_before=change.bytes_before,
        bytes_after=change.bytes_after,
        original_hash=change.original_hash,
        replacement_hash=replacement_hash,
    )
    entry.changes.append(row)
    return row.id


def _storable_fields(record: RequestRecord) -> Record:
    fields = plain_fields(record)
    for name in _TEXT_FIELDS:
        fields[name] = fields[name] and storable(fields[name])
    fields["notes"] = list(map(storable, record.notes))
    for attempt in fields["attempts"]:
        attempt["lessons"] = list(map(storable, attempt["lessons"]))
    return fields
