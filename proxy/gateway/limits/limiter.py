"""Admits or refuses one request of a key.

Each worker counts what it has admitted itself, and with Valkey or Redis also asks the shared count. So while
the shared one is out of reach, the limits still hold for each worker and no request fails.
"""

import math
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fairlead.proxy.gateway.limits.shared import SharedCounts

WINDOW_SECONDS = 60
# How long a killed worker's streams go on counting.
LEASE_SECONDS = 15.0


class OverLimit(Exception):
    def __init__(self, limit: int, unit: str, wait_seconds: float) -> None:
        super().__init__(f"its limit of {limit} {unit}")
        self.retry_after = max(math.ceil(wait_seconds), 1)


@dataclass(frozen=True, slots=True)
class Slot:
    """One open request of a key."""

    key: str
    request_id: str


class Limiter:
    def __init__(self, url: str | None = None, lease_seconds: float = LEASE_SECONDS) -> None:
        self._shared: SharedCounts | None = None
        if url:
            from fairlead.proxy.gateway.limits import shared

            self._shared = shared.SharedCounts(url, lease_seconds)
        self._admitted: defaultdict[str, deque[float]] = defaultdict(deque)
        self._open: Counter[str] = Counter()

    async def acquire(self, slot: Slot, per_minute: int | None, streams: int | None) -> None:
        """Raises `OverLimit`, and then the request counts for nothing. Otherwise `release` the slot."""
        self._open[slot.key] += 1
        try:
            if streams and not await self._may_open(slot, streams):
                raise OverLimit(streams, "concurrent streams", 1)
            if per_minute and (wait := await self._count(slot.key, per_minute)) is not None:
                raise OverLimit(per_minute, "requests a minute", wait)
        except BaseException:
            self.release(slot)
            raise

    def release(self, slot: Slot) -> None:
        self._open[slot.key] -= 1
        if not self._open[slot.key]:
            del self._open[slot.key]
        if self._shared:
            self._shared.release(slot)

    def is_cut_off(self) -> bool:
        return self._shared is not None and not self._shared.reachable

    async def close(self) -> None:
        if self._shared:
            await self._shared.close()

    async def _may_open(self, slot: Slot, limit: int) -> bool:
        if self._open[slot.key] > limit:
            return False
        return self._shared is None or await self._shared.take(slot, limit)

    async def _count(self, key: str, limit: int) -> float | None:
        """Counts one request, or returns the seconds until there is room for it."""
        now, admitted = time.monotonic(), self._admitted[key]
        while admitted and admitted[0] <= now - WINDOW_SECONDS:
            admitted.popleft()
        if len(admitted) >= limit:
            return admitted[-limit] + WINDOW_SECONDS - now
        admitted.append(now)
        wait = await self._shared.hit(key, limit) if self._shared else None
        if wait is not None:
            admitted.remove(now)
        return wait
