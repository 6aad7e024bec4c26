"""Finds a request's messages without decoding them, and without parsing what an earlier request held.

The history's bytes are hashed in blocks, each hash covering all before it. A known hash says which
messages end in that block. Only what follows the last known message goes through the JSON parser.
"""

import re
import secrets
from typing import NamedTuple

import msgspec
import xxhash
from msgspec import Raw

from fairlead.sanitizers.bounds import MAX_MESSAGES, check_count
from fairlead.sanitizers.effort import QUICK_ITEMS, WouldBlock, give_way
from fairlead.sanitizers.memo import Memo

_BLOCK = 16 * 1024
# Stands in for the known messages while the rest is parsed. A request cannot guess it.
_STAND_IN = f'"{secrets.token_hex(8)}"'.encode()
_BETWEEN = frozenset(b"[, \t\r\n")

split_object = msgspec.json.Decoder(dict[str, Raw]).decode
_split_array = msgspec.json.Decoder(list[Raw]).decode


class Split(NamedTuple):
    # In the request's order. The history's own value is not to be read from here.
    fields: dict[str, Raw]
    # Message i is `array[starts[i]:ends[i]]`. Its digest covers its bytes and its index.
    array: memoryview
    starts: list[int]
    ends: list[int]
    digests: list[int]
    has_history: bool = True


class _Block(NamedTuple):
    first: int
    starts: list[int]
    ends: list[int]
    digests: list[int]


_blocks: Memo[_Block] = Memo(16 << 20)


def split(body: bytes, key: str, seed: int, quick_bytes: int | None = None) -> Split:
    """Raises `WouldBlock` rather than parse more than `quick_bytes`."""
    opening = re.search(rb'"%s"\s*:\s*\[' % key.encode(), body)
    start = opening.end() - 1 if opening else len(body)
    found = Split({}, memoryview(body)[start:], [], [], [])
    hashes = _recall(found, seed)
    known = found.ends[-1] if found.ends else 0
    if quick_bytes is not None and len(body) - known > quick_bytes:
        raise WouldBlock

    rest = (
        _split_rest(found, b"".join((body[: start + 1], _STAND_IN, found.array[known:])), key)
        if known
        else None
    )
    if rest is None:
        fields = split_object(body)
        array = memoryview(fields.get(key, b""))
        if bytes(array[:1]) != b"[":
            return Split(fields, array, [], [], [], has_history=False)
        found, rest = Split(fields, array, [], [], []), _split_array(array)
        hashes = _block_hashes(array, seed)
    old = len(found.ends)
    check_count(old + len(rest), MAX_MESSAGES, "messages")
    if quick_bytes is not None and old + len(rest) > QUICK_ITEMS:
        raise WouldBlock
    _locate(found, rest, seed)
    _remember(found, hashes, old)
    return found


def _block_hashes(array: memoryview, seed: int) -> list[int]:
    state, hashes = xxhash.xxh3_128(seed=seed), []
    for end in range(_BLOCK, len(array) + 1, _BLOCK):
        state.update(array[end - _BLOCK : end])
        hashes.append(state.intdigest())
    return hashes


def _recall(found: Split, seed: int) -> list[int]:
    hashes = _block_hashes(found.array, seed)
    for block in _blocks.get_all(hashes):
        if block and block.first == len(found.ends):
            found.starts.extend(block.starts)
            found.ends.extend(block.ends)
            found.digests.extend(block.digests)
    return hashes


def _split_rest(found: Split, skeleton: bytes, key: str) -> list[Raw] | None:
    """None if the known bytes turn out not to open the history: a tool's schema may use the same key."""
    try:
        fields = split_object(skeleton)
        first, *rest = _split_array(fields[key])
    except (KeyError, ValueError):
        return None
    if bytes(first) != _STAND_IN:
        return None
    found.fields.update(fields)
    return rest


def _locate(found: Split, messages: list[Raw], seed: int) -> None:
    array, position = found.array, found.ends[-1] if found.ends else 0
    for index, raw in enumerate(messages, len(found.ends)):
        give_way()
        first = memoryview(raw)[0]
        position += 1
        while array[position] != first and array[position] in _BETWEEN:
            position += 1
        found.starts.append(position)
        position += len(raw)
        found.ends.append(position)
        found.digests.append(xxhash.xxh3_128_intdigest(raw, seed ^ index))


def _remember(found: Split, hashes: list[int], first: int) -> None:
    """A message counts for the block that holds the byte after it, since a number could go on."""
    ends = found.ends
    while first < len(ends) and (number := ends[first] // _BLOCK) < len(hashes):
        last = first + 1
        while last < len(ends) and ends[last] // _BLOCK == number:
            last += 1
        block = _Block(first, found.starts[first:last], ends[first:last], found.digests[first:last])
        _blocks.put(hashes[number], block, 400 + 150 * (last - first))
        first = last
