"""A cache that is bounded in bytes, and costs one dict look-up on a hit."""

from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


class Memo(Generic[T]):
    """Two generations: when the young one is full it becomes the old one, and the old one goes.

    Threads may share it. A race costs at most some repeated work.
    """

    def __init__(self, capacity: int) -> None:
        self._half = capacity // 2
        self._young: dict[Hashable, T] = {}
        self._weights: dict[Hashable, int] = {}
        self._old: tuple[dict[Hashable, T], dict[Hashable, int]] = {}, {}
        self._weight = 0

    def get(self, key: Hashable) -> T | None:
        found = self._young.get(key)
        if found is None:
            values, weights = self._old
            if (found := values.get(key)) is not None:
                self.put(key, found, weights.get(key, 0))
        return found

    def get_all(self, keys: Sequence[Hashable]) -> list[T | None]:
        young = self._young.get
        return [young(key) or self.get(key) for key in keys]

    def put(self, key: Hashable, value: T, weight: int) -> None:
        if weight <= self._half:
            self._weight -= self._weights.pop(key, 0)
            self._young.pop(key, None)
            self._make_room(weight)
            self._young[key], self._weights[key] = value, weight

    def charge(self, key: Hashable, weight: int) -> None:
        """Count more bytes against an entry that has grown."""
        self._make_room(weight)
        for weights in (self._weights, self._old[1]):
            if (before := weights.get(key)) is not None:
                weights[key] = before + weight

    def _make_room(self, weight: int) -> None:
        if self._weight + weight > self._half:
            self._old = self._young, self._weights
            self._young, self._weights, self._weight = {}, {}, 0
        self._weight += weight
