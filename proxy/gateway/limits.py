"""Admits or refuses one request of a caller and its team.

Each worker counts what it has admitted itself, and with Valkey or Redis also asks the shared count. So while
the shared one is out of reach, the limits still hold for each worker and no request fails.
"""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from fairlead.proxy.gateway.callers import Slot

if TYPE_CHECKING:
    from fairlead.proxy.gateway.shared_limits import SharedCounts

WINDOW_SECONDS = 60
# How long a killed worker's streams go on counting.
LEASE_SECONDS = 15.0


class OverLimit(Exception):
    def __init__(self, key: str, limit: int, unit: str, wait_seconds: float) -> None:
        super().__init__(f"its limit of {limit} {unit}")
        self.key = key
        self.retry_after = max(math.ceil(wait_seconds), 1)


class Claim(NamedTuple):
    """A request's place under one set of limits. None and 0 are no limit."""

    slot: Slot
    per_minute: int | None
    streams: int | None


class Limiter:
    def __init__(self, url: str | None = None, lease_seconds: float = LEASE_SECONDS) -> None:
        self._shared: SharedCounts | None = None
        if url:
            from fairlead.proxy.gateway import shared_limits

            self._shared = shared_limits.SharedCounts(url, lease_seconds)
        self._admitted: defaultdict[str, deque[float]] = defaultdict(deque)
        self._open: Counter[str] = Counter()

    async def acquire(self, *claims: Claim) -> None:
        """Raises `OverLimit`, and then the request counts for nothing. Otherwise `release` each slot."""
        self._open.update(claim.slot.key for claim in claims)
        try:
            for slot, _, streams in claims:
                if streams and not await self._may_open(slot, streams):
                    raise OverLimit(slot.key, streams, "concurrent streams", 1)
            # A count cannot be taken back, so the later claims are looked at before the first is counted.
            await self._check_minute(claims[1:], counting=False)
            await self._check_minute(claims, counting=True)
        except BaseException:
            for claim in claims:
                self.release(claim.slot)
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

    async def _check_minute(self, claims: Sequence[Claim], counting: bool) -> None:
        for slot, limit, _ in claims:
            if limit and (wait := await self._wait(slot.key, limit, counting)) is not None:
                raise OverLimit(slot.key, limit, "requests a minute", wait)

    async def _may_open(self, slot: Slot, limit: int) -> bool:
        if self._open[slot.key] > limit:
            return False
        return self._shared is None or await self._shared.take(slot, limit)

    async def _wait(self, key: str, limit: int, counting: bool) -> float | None:
        """Returns the seconds until there is room for a request, or None if it may be counted now."""
        now, admitted = time.monotonic(), self._admitted[key]
        while admitted and admitted[0] <= now - WINDOW_SECONDS:
            admitted.popleft()
        if len(admitted) >= limit:
            return admitted[-limit] + WINDOW_SECONDS - now
        if not counting:
            return await self._shared.hit(key, limit, counting=False) if self._shared else None
        admitted.append(now)
        wait = await self._shared.hit(key, limit) if self._shared else None
        if wait is not None:
            admitted.remove(now)
        return wait
