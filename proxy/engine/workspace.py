"""How the engine remembers its work.

Every step of a request asks `memo` for what it needs. A result that is in the cache costs a look-up. One
that is not is computed, weighed and kept, and the work is charged to the request's allowance. When that runs
out, `OverAllowance` is raised, and `placement.py` starts the request again in a worker process.
"""

import gc
import math
import random
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import msgspec
import xxhash

from fairlead.proxy.engine.lru import CacheEntry, Lru

T = TypeVar("T")

# When the cache is short of room, this share of requests may bring back what it has evicted.
_SHARE_THAT_INSISTS = 0.25
# Work is counted in bytes: a look-up and a computation take as long as reading this many new ones.
_LOOKUP_WORK, _COMPUTE_WORK = 16, 700
_BYTES_A_CHARACTER = 1.25
_MISSING: Any = object()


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
        value: T = self._look_up([key], portable)[0]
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
        salted = [key ^ salt for key in keys] if salt else keys
        values = self._look_up(salted, True)
        missing = [index for index, value in enumerate(values) if value is _MISSING]
        self.charge(len(missing) * _COMPUTE_WORK + (sum(map(size, missing)) if size else 0))
        for index in missing:
            faults = self._faults
            values[index] = compute(index)
            if faults == self._faults:
                self.keep(salted[index], values[index])
        return values

    def peek(self, key: Hashable) -> Any:
        """Returns what `keep` was given under this key, or None."""
        return self.peek_all([key])[0]

    def peek_all(self, keys: Sequence[Hashable]) -> list[Any]:
        return [None if value is _MISSING else value for value in self._look_up(keys, True)]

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

    def _look_up(self, keys: Sequence[Hashable], portable: bool) -> list[Any]:
        values = self._lru.get_all(keys, _MISSING)
        if portable and self._exports is not None:
            for index, key in enumerate(keys):
                if key in self._exports:
                    values[index] = self._exports[key][1]
                elif values[index] is not _MISSING:
                    self._exports[key] = key, values[index], self._lru.weight_of(key)
        return values

    # The older interface, which the ladder and masking still use.

    spend = charge
    get = peek
    get_all = peek_all

    def of_messages(self, keys: list[int], salt: int = 0) -> list[tuple[int, Any]]:
        found = enumerate(self.get_all([key ^ salt for key in keys]))
        return [(index, value) for index, value in found if value is not NOTHING]

    def put(self, key: Hashable, value: object, weight: int) -> None:
        self.keep(key, value, portable=isinstance(value, Portable))


class Portable(msgspec.Struct, frozen=True, gc=False):
    pass


class _Nothing(Portable, frozen=True):
    def __reduce__(self) -> str:
        return "NOTHING"


NOTHING = _Nothing()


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
