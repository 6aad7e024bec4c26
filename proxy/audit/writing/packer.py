"""Turns a record into an entry that holds only what its conversation has not stored yet.

A request's changes are cut into groups wherever a change's own hash says so. One more change then
alters one group, wherever it falls, and an unchanged request alters none.
"""

import hashlib
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from fairlead.proxy.audit.stored import Blob, Entry, StoredChange, StoredRecord, pack_ids, stable_id, storable
from fairlead.proxy.records.novelty import Tally
from fairlead.proxy.records.record import RequestRecord
from fairlead.proxy.records.recorder import plain_fields
from fairlead.sanitizers.jsonio import encode
from fairlead.sanitizers.model.changes import Change

# One byte in 32 matches, so that is a group's usual size.
_GROUP_START = re.compile(rb"[\x00-\x07]")
_MAX_REPLACEMENT_CHARS = 20_000
_HOLD_TEXT = frozenset({str, dict, list})


def stored_form(record: RequestRecord, tally: Tally) -> StoredRecord:
    """Returns the record with its changes as counts."""
    rules, losses = Counter[str](), Counter[str]()
    for (rule, action, lossy), count in tally.kinds.items():
        rules[rule] += count
        if lossy:
            losses[f"{rule}:{action}"] = count
    counts = {
        "change_count": len(record.changes),
        "lossy_count": losses.total(),
        "rules": rules,
        "losses": losses,
    }
    return msgspec.convert(_all_storable(plain_fields(record)) | counts, StoredRecord)


def pack(record: RequestRecord, tally: Tally, with_originals: bool) -> Entry:
    entry = Entry(stored_form(record, tally))
    if record.sent_body:
        entry.patch, entry.whole_body = record.sent_body.result()
    if record.changes:
        # Conversations share no row, so each id is mixed with that of the owner.
        owner = stable_id(entry.record.caller, entry.record.conversation)
        entry.edits = f" {' '.join(sorted({f'{rule}:{action}' for rule, action, _ in tally.kinds}))} "
        entry.change_list = _list_id(owner, tally.ids.tobytes()) ^ 1
        for change in tally.new:
            _add_change(entry, change, owner, with_originals)
        if tally.ids != tally.earlier_ids:
            _add_lists(entry, entry.change_list, tally, owner)
    return entry


def _add_lists(entry: Entry, list_id: int, tally: Tally, owner: int) -> None:
    stored, group_ids = {tally.earlier_ids[group].tobytes() for group in _groups(tally.earlier_ids)}, []
    for group in _groups(tally.ids):
        members = tally.ids[group]
        group_id = _list_id(owner, members.tobytes())
        group_ids.append(group_id)
        if members.tobytes() not in stored:
            entry.lists[group_id] = pack_ids([owner ^ change_id for change_id in members])
    entry.lists[list_id] = pack_ids(group_ids)


def _list_id(owner: int, ids: bytes) -> int:
    return owner ^ int.from_bytes(hashlib.sha256(ids).digest()[:8], signed=True)


def _groups(marks: "array[int]") -> Iterator[slice]:
    first_bytes = marks.tobytes()[:: marks.itemsize]
    starts = [0, *map(re.Match.start, _GROUP_START.finditer(first_bytes, 1))]
    return map(slice, starts, [*starts[1:], len(marks)])


def _add_change(entry: Entry, change: Change, owner: int, with_originals: bool) -> None:
    replacement_hash = None
    if change.replacement:
        cut = " […]" if len(change.replacement) > _MAX_REPLACEMENT_CHARS else ""
        replacement = encode(storable(change.replacement, _MAX_REPLACEMENT_CHARS) + cut)
        replacement_hash = hashlib.sha256(replacement).hexdigest()
        if with_originals:
            entry.originals[replacement_hash] = Blob([replacement])
    if with_originals and change.original_hash and change.has_its_original:
        entry.originals[change.original_hash] = Blob(change.pieces)  # type: ignore[arg-type]

    row = StoredChange(
        id=owner ^ change.id,
        rule=change.rule,
        action=change.action,
        lossy=change.lossy,
        path=storable(change.path),
        reason=storable(change.reason),
        bytes_before=change.bytes_before,
        bytes_after=change.bytes_after,
        original_hash=change.original_hash,
        replacement_hash=replacement_hash,
    )
    entry.changes.append(row)


def _all_storable(value: Any) -> Any:
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, dict):
        return value | {
            name: _all_storable(inner) for name, inner in value.items() if type(inner) in _HOLD_TEXT
        }
    return list(map(_all_storable, value)) if isinstance(value, list) else value
