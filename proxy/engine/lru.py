"""The one cache implementation: the least recently used entries go first, under a limit in bytes."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from itertools import repeat
from typing import Any

# What the cache itself takes for an entry: its key, and a slot in two tables.
_ENTRY_BYTES = 250
_GHOST_BITS = 20

# A key, its value, and about how many bytes that takes.
CacheEntry = tuple[Hashable, object, int]


class Lru:
    """A cache that threads may share.

    Plain LRU fails all at once when conversations take turns and need a little more than there is: each
    is evicted just before it comes back. So this remembers what it has evicted, and a caller that does not
    `insist` cannot bring such an entry back. Those that stay then keep hitting.
    """

    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0
        self._values: OrderedDict[Hashable, Any] = OrderedDict()
        self._weights: dict[Hashable, int] = {}
        # A byte of each evicted key's hash, in the slot that its other bits name.
        self._ghosts = bytearray()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        return self.get_all([key])[0]

    def get_all(self, keys: Sequence[Hashable], missing: object = None) -> list[Any]:
        touch = self._values.move_to_end
        with self._lock:
            values = list(map(self._values.get, keys, repeat(missing)))
            for key, value in zip(keys, values, strict=True):
                if value is not missing:
                    touch(key)
        return values

    def weight_of(self, key: Hashable) -> int:
        return self._weights.get(key, _ENTRY_BYTES) - _ENTRY_BYTES

    def put(self, key: Hashable, value: object, weight: int, insist: bool = True) -> None:
        self.put_all([(key, value, weight)], insist)

    def put_all(self, entries: Iterable[CacheEntry], insist: bool = True) -> None:
        """Adds these entries, but none that would take over a quarter of the cache."""
        values, weights, most = self._values, self._weights, self.limit // 4 - _ENTRY_BYTES
        with self._lock:
            for key, value, weight in entries:
                before = weights.pop(key, 0)
                if before:
                    self.used -= before
                    del values[key]
                if weight <= most and (before or insist or not self._was_evicted(key)):
                    values[key], weights[key] = value, weight + _ENTRY_BYTES
                    self.used += weight + _ENTRY_BYTES
                while self.used > self.limit:
                    self._evict()

    def _was_evicted(self, key: Hashable) -> bool:
        if not self._ghosts:
            return False
        slot, tag = _ghost_of(key)
        return self._ghosts[slot] == tag

    def _evict(self) -> None:
        key, _ = self._values.popitem(last=False)
        self.used -= self._weights.pop(key)
        self._ghosts = self._ghosts or bytearray(1 << _GHOST_BITS)
        slot, tag = _ghost_of(key)
        self._ghosts[slot] = tag


def _ghost_of(key: Hashable) -> tuple[int, int]:
    hashed = hash((key,))
    return hashed & ((1 << _GHOST_BITS) - 1), (hashed >> _GHOST_BITS) & 0xFF or 1
