"""Finds a request's messages without decoding them, and without parsing what an earlier request held.

The history's bytes are hashed in blocks, each hash covering all before it. A known hash says which
messages end in that block. Only what follows the last known message goes through the JSON parser.
"""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import xxhash
from msgspec import Raw

from fairlead.proxy.engine.workspace import Workspace
from fairlead.sanitizers import bounds
from fairlead.sanitizers.jsonio import Splice, split_array, split_object

_BLOCK = 16 * 1024
_COUNTED_SLICE = 1 << 20
_BETWEEN = frozenset(b"[, \t\r\n")
# Hashing a byte and skipping over one, against reading it.
_HASHED_BYTE, _SKIPPED_BYTE = 1 / 128, 1 / 8
_LOCATING_WORK = 40

# All that stands between one field's value and the next one's.
FIELD_OPENING = re.compile(rb'\s*+[{,]\s*+"(?:[^"\\]++|\\.)*+"\s*+:\s*+')


class Split(NamedTuple):
    # In the request's order. The history's own value is not to be read from here.
    fields: dict[str, Raw]
    # The history starts at `data[offset]`. Message i is `array[starts[i]:ends[i]]`.
    data: bytes
    offset: int
    array: memoryview
    starts: list[int]
    ends: list[int]
    # Each covers a message's bytes and its index.
    digests: list[int]
    has_history: bool = True

    def raw(self, index: int) -> memoryview:
        return self.array[self.starts[index] : self.ends[index]]

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets a worker have it, though a view cannot be pickled."""
        return _unpickled, (self.fields, self.data, self.offset, *self[4:])


def _unpickled(fields: dict[str, Raw], data: bytes, offset: int, *rest: Any) -> Split:
    return Split(fields, data, offset, memoryview(data)[offset:], *rest)


class _Block(msgspec.Struct, frozen=True, gc=False):
    """The messages that end in one block."""

    first: int
    starts: list[int]
    ends: list[int]
    digests: list[int]


def check_values(body: bytes, space: Workspace) -> None:
    """Checks the count of JSON values. Most bodies pass on a rough count, which is cached by slice."""
    if len(body) <= 2 * bounds.MAX_VALUES:
        return
    space.charge(len(body) * _HASHED_BYTE)
    slices = [memoryview(body)[at : at + _COUNTED_SLICE] for at in range(0, len(body), _COUNTED_SLICE)]
    salt = space.hash(b"marks")
    if space.peek(space.hash(slices[0]) ^ salt) is None:
        # The body is new, and the loop should give it up before it has hashed all of it in vain.
        space.charge(len(body) * _SKIPPED_BYTE)
    counts = space.memo_all(
        salt,
        [space.hash(piece) for piece in slices],
        lambda index: bounds.marks_in(bytes(slices[index])),
        lambda index: _COUNTED_SLICE * _SKIPPED_BYTE,
    )
    if sum(counts) > bounds.MAX_VALUES:
        space.charge(len(body))
        bounds.check_values(body)


def split(body: bytes, key: str, space: Workspace) -> Split:
    space.charge(len(body) * _HASHED_BYTE)
    opening = re.search(rb'"%s"\s*+:\s*+\[' % key.encode(), body)
    start = opening.end() - 1 if opening else len(body)
    found = _empty({}, body, start)
    hashes = _block_hashes(found.array, space.seed)
    for block in space.peek_all(hashes):
        if block and block.first == len(found.ends):
            found.starts.extend(block.starts)
            found.ends.extend(block.ends)
            found.digests.extend(block.digests)
    known = found.ends[-1] if found.ends else 0
    space.charge((len(body) - known) * _SKIPPED_BYTE)
    rest = _split_rest(found, key, space) if known else None
    if rest is None:
        space.charge(known * _SKIPPED_BYTE)
        fields = split_object(body)
        array = memoryview(fields.get(key, b""))
        if bytes(array[:1]) != b"[":
            return _empty(fields, body, len(body))._replace(has_history=False)
        fields[key] = Raw(b"[]")
        found = _empty(fields, body, start if body.startswith(array, start) else body.find(array))
        rest = split_array(array)
        hashes = hashes if found.offset == start else _block_hashes(found.array, space.seed)
    old = len(found.ends)
    bounds.check_count(old + len(rest), bounds.MAX_MESSAGES, "messages")
    space.charge(len(rest) * _LOCATING_WORK)
    _locate(found, rest, space.seed)
    _remember(found, hashes, old, space)
    return found


def shifted(old: Split, body: bytes, edits: Sequence[Splice], space: Workspace) -> Split | None:
    """Returns the split of `body`, which these edits made of the old one, if all are inside messages."""
    if not old.ends or edits[0][0] < old.offset or edits[-1][1] > old.offset + old.ends[-1]:
        return None
    growth: dict[int, int] = defaultdict(int)
    for start, end, new in edits:
        growth[bisect(old.ends, start - old.offset)] += len(new) - (end - start)
    found, shift, done = _empty(old.fields, body, old.offset), 0, 0
    for index, more in [*growth.items(), (len(old.ends), 0)]:
        found.starts.extend([start + shift for start in old.starts[len(found.starts) : index + 1]])
        found.ends.extend([end + shift for end in old.ends[done:index]])
        shift, done = shift + more, index
    found.digests.extend(old.digests)
    for index in growth:
        found.digests[index] = xxhash.xxh3_128_intdigest(found.raw(index), space.seed ^ index)
    return found


def _empty(fields: dict[str, Raw], body: bytes, start: int) -> Split:
    return Split(fields, body, start, memoryview(body)[start:], [], [], [])


def _block_hashes(array: memoryview, seed: int) -> list[int]:
    state, hashes = xxhash.xxh3_128(seed=seed), []
    for end in range(_BLOCK, len(array) + 1, _BLOCK):
        state.update(array[end - _BLOCK : end])
        hashes.append(state.intdigest())
    return hashes


def _split_rest(found: Split, key: str, space: Workspace) -> list[Raw] | None:
    """Parses the fields and the new messages. Returns None if the known bytes do not open the history."""
    # It stands for the known messages while the rest is parsed. A request cannot guess it.
    stand_in = b'["%x"' % space.hash(b"stand-in")
    try:
        fields = split_object(b"".join((found.data[: found.offset], stand_in, found.array[found.ends[-1] :])))
    except ValueError:
        return None
    history = memoryview(fields.get(key, b""))
    if history[: len(stand_in)] != stand_in:
        return None
    found.fields.update(fields)
    return split_array(history)[1:]


def _locate(found: Split, messages: list[Raw], seed: int) -> None:
    array, position = found.array, found.ends[-1] if found.ends else 0
    for index, raw in enumerate(messages, len(found.ends)):
        first = memoryview(raw)[0]
        position += 1
        while array[position] != first and array[position] in _BETWEEN:
            position += 1
        found.starts.append(position)
        position += len(raw)
        found.ends.append(position)
        found.digests.append(xxhash.xxh3_128_intdigest(raw, seed ^ index))


def _remember(found: Split, hashes: list[int], first: int, space: Workspace) -> None:
    """Caches each message under the block that holds the byte after it, since a number could go on."""
    ends = found.ends
    while first < len(ends) and (number := ends[first] // _BLOCK) < len(hashes):
        last = first + 1
        while last < len(ends) and ends[last] // _BLOCK == number:
            last += 1
        block = _Block(first, found.starts[first:last], ends[first:last], found.digests[first:last])
        space.keep(hashes[number], block)
        first = last
