"""How the engine remembers its work: one cache, and the view of it that each request gets.

Every step of a request asks `memo` for what it needs. A result that is in the cache costs a look-up. One
that is not is computed, weighed and kept, and the work is charged to the request's allowance. When that runs
out, `OverAllowance` is raised, and `placement.py` starts the request again in a worker process.
"""

import gc
import math
import random
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import compress, count, repeat
from operator import is_, xor
from typing import Any, TypeVar

import msgspec
import xxhash

# What the cache itself takes for an entry: its key, and a slot in two tables.
_ENTRY_BYTES = 250
_GHOST_BITS = 20

# A key, its value, and about how many bytes that takes.
CacheEntry = tuple[Hashable, object, int]

T = TypeVar("T")

# When the cache is short of room, this share of requests may bring back what it has evicted.
_SHARE_THAT_INSISTS = 0.25
# Work is counted in bytes: a look-up and a computation take as long as reading this many new ones.
_LOOKUP_WORK, _COMPUTE_WORK = 16, 700
_BYTES_A_CHARACTER = 1.25
_MISSING: Any = object()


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

    def get(self, key: Hashable, missing: object = None) -> Any:
        with self._lock:
            value = self._values.get(key, missing)
            if value is not missing:
                self._values.move_to_end(key)
        return value

    def get_all(self, keys: Sequence[Hashable], missing: object = None) -> list[Any]:
        with self._lock:
            values = list(map(self._values.get, keys, repeat(missing)))
            # Until then nothing is near eviction, and keeping the order would double a look-up's time.
            if self.used > self.limit // 2:
                touch = self._values.move_to_end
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


class OverAllowance(BaseException):
    """The work is too much for where it runs. It is no Exception, so that no rule is blamed for it."""


class Workspace:
    """The engine's cache as one request sees it. Keys come from `hash`, so that tenants share none."""

    def __init__(self, lru: Lru, seed: int, exports: dict[Hashable, CacheEntry] | None = None) -> None:
        """In a worker, `exports` collects the portable entries that the request makes or uses."""
        self._lru, self.seed, self._exports = lru, seed, exports
        self._insists = random.random() < _SHARE_THAT_INSISTS
        self._faults = 0
        self.allowance = math.inf

    def hash(self, data: bytes | memoryview, salt: int = 0) -> int:
        return xxhash.xxh3_128_intdigest(data, (self.seed ^ salt) & 0xFFFF_FFFF_FFFF_FFFF)

    def memo(self, key: Hashable, compute: Callable[[], T], size: float = 0, *, portable: bool = True) -> T:
        """Returns what `compute` gives, or gave before under this key. `size` is how many bytes it reads.

        A worker sends its portable results to the proxy, so those should be small and must pickle.
        """
        value: T = self._look_up(key, portable)
        if value is _MISSING:
            self.charge(_COMPUTE_WORK + size)
            faults = self._faults
            value = compute()
            if faults == self._faults:
                self.keep(key, value, portable=portable)
        return value

    def memo_all(
        self,
        salt: int,
        keys: Sequence[int],
        compute: Callable[[int], T],
        size: Callable[[int], float] | None = None,
    ) -> list[T]:
        """Does `memo` for a whole history. `salt` names the work, and `compute` and `size` get an index."""
        self.charge(len(keys) * _LOOKUP_WORK)
        salted = list(map(xor, keys, repeat(salt))) if salt else keys
        values = self._look_up_all(salted, _MISSING)
        missing = list(compress(count(), map(is_, values, repeat(_MISSING))))
        self.charge(len(missing) * _COMPUTE_WORK + (sum(map(size, missing)) if size else 0))
        for index in missing:
            faults = self._faults
            values[index] = compute(index)
            if faults == self._faults:
                self.keep(salted[index], values[index])
        return values

    def peek(self, key: Hashable) -> Any:
        """Returns what `keep` was given under this key, or None."""
        value = self._look_up(key, portable=True)
        return None if value is _MISSING else value

    def peek_all(self, keys: Sequence[Hashable]) -> list[Any]:
        return self._look_up_all(keys, None)

    def keep(self, key: Hashable, value: object, *, portable: bool = True) -> None:
        """Caches a by-product of other work."""
        entry = key, value, _weigh_as_json(value) if portable else _weigh_by_walking(value)
        if portable and self._exports is not None:
            self._exports[key] = entry
        else:
            self._lru.put_all([entry], self._insists)

    def keep_all(self, entries: Iterable[CacheEntry]) -> None:
        """Takes in a worker's exports."""
        self._lru.put_all(entries, self._insists)

    def charge(self, size: float) -> None:
        """Counts work that is about to be done outside any memo."""
        self.allowance -= size
        if self.allowance < 0:
            raise OverAllowance

    def note_fault(self) -> None:
        """Stops the results now being computed from being kept, because they rest on a passing failure."""
        self._faults += 1

    def _look_up(self, key: Hashable, portable: bool) -> Any:
        if not portable or self._exports is None:
            return self._lru.get(key, _MISSING)
        if exported := self._exports.get(key):
            return exported[1]
        value = self._lru.get(key, _MISSING)
        if value is not _MISSING:
            self._exports[key] = key, value, self._lru.weight_of(key)
        return value

    def _look_up_all(self, keys: Sequence[Hashable], missing: object) -> list[Any]:
        if self._exports is None:
            return self._lru.get_all(keys, missing)
        values = [self._look_up(key, portable=True) for key in keys]
        return [missing if value is _MISSING else value for value in values]


def _weigh_as_json(value: object) -> int:
    """Estimates the memory of a few small structs and texts. It is much quicker than walking them."""
    return int(len(_encode(value)) * _BYTES_A_CHARACTER)


def _weigh_by_walking(value: object) -> int:
    """Adds up all that a value holds, since decoded JSON can take from one to forty times its length."""
    level, seen, weight = [value], set[int](), 0
    while level:
        # Functions and classes are shared with the whole program.
        new = {id(held): held for held in level if id(held) not in seen and not callable(held)}
        seen.update(new)
        weight += sum(map(sys.getsizeof, new.values()))
        level = gc.get_referents(*new.values())
    return weight


def _stand_in(value: object) -> object:
    """Gives the encoder a key that JSON does not allow as text, and an object as its attributes."""
    if isinstance(value, tuple | msgspec.Struct | None):
        return repr(value)
    return [held for held in gc.get_referents(value) if not callable(held)]


_encode = msgspec.json.Encoder(enc_hook=_stand_in).encode
