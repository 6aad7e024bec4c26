"""Bounds the bytes of request bodies that are in memory at once."""

import asyncio

from fairlead.proxy.wire.errors import Rejection

# Large bodies leave an eighth of the room free, so that ordinary requests pass a burst of them.
_LARGE = 4 << 20


class Capacity:
    """Counts bytes as they arrive, so a sender cannot reserve room just by announcing a length.

    The oldest holder never waits. Half-read bodies can therefore not block each other for good, and the
    limit is passed by one request at most.
    """

    def __init__(self, limit: int, patience: float) -> None:
        self.limit, self.patience = limit, patience
        self.used = 0
        self._held: dict[object, int] = {}
        self._freed = asyncio.Event()

    async def take(self, holder: object, size: int) -> None:
        if not self._has_room(holder, size):
            await self._wait(holder, size)
        self._held[holder] = self._held.get(holder, 0) + size
        self.used += size

    def release(self, holder: object) -> None:
        if (size := self._held.pop(holder, None)) is not None:
            self.used -= size
            self._freed.set()

    def _has_room(self, holder: object, size: int) -> bool:
        large = self._held.get(holder, 0) + size > _LARGE
        limit = self.limit * 7 // 8 if large else self.limit
        return self.used + size <= limit or next(iter(self._held), holder) is holder

    async def _wait(self, holder: object, size: int) -> None:
        try:
            async with asyncio.timeout(self.patience):
                while not self._has_room(holder, size):
                    self._freed.clear()
                    await self._freed.wait()
        except TimeoutError:
            message = "Fairlead holds as many request bytes as it may (max_bytes_in_flight). Try again."
            raise Rejection(503, "over_capacity", message, {"retry-after": "5"}) from None
