"""The counts that workers and replicas share through Valkey or Redis.

Requests a minute are a moving window of the `limits` library. An open stream is a lease in a sorted set,
which its worker keeps renewing, so the slots of a killed worker come free by themselves.
"""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncIterator

import structlog
from limits import RateLimitItemPerMinute
from limits.aio.storage import RedisStorage
from limits.aio.strategies import MovingWindowRateLimiter
from valkey.asyncio import BlockingConnectionPool, Valkey
from valkey.exceptions import ValkeyError

from fairlead.proxy.gateway.callers import Slot

log = structlog.get_logger()

_TIMEOUT_SECONDS = 1.0
# A client sees its stream end a moment before the slot is free, and may be back on another replica by then.
_SECOND_LOOK_SECONDS = 0.1

# Leases go by the server's clock, so the replicas' clocks need not agree. A limit of 0 renews.
_LEASE = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local lease, limit = tonumber(ARGV[1]), tonumber(ARGV[2])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
if limit > 0 and redis.call('ZCARD', KEYS[1]) >= limit then return 0 end
for i = 3, #ARGV do redis.call('ZADD', KEYS[1], now + lease, ARGV[i]) end
redis.call('PEXPIRE', KEYS[1], lease)
return 1
"""


def _streams(key: str) -> str:
    return f"fairlead:streams:{key}"


class SharedCounts:
    """While the server does not answer, everything is allowed, and it is asked again every few seconds."""

    def __init__(self, url: str, lease_seconds: float) -> None:
        url = re.sub("^redis", "valkey", url)
        self._pool = BlockingConnectionPool.from_url(url, max_connections=32)
        self._client = Valkey(connection_pool=self._pool)
        self._lease = self._client.register_script(_LEASE)
        self._lease_ms = int(lease_seconds * 1000)
        storage = RedisStorage("async+valkey://", key_prefix="fairlead", connection_pool=self._pool)  # type: ignore[arg-type]
        self._window = MovingWindowRateLimiter(storage)
        self._held: set[Slot] = set()
        self._freed: set[Slot] = set()
        self._wake = asyncio.Event()
        self._closing = False
        self.reachable = True
        self._keeper = asyncio.create_task(self._keep())

    async def hit(self, key: str, limit: int, counting: bool = True) -> float | None:
        """Counts one request, or returns the seconds until there is room for it."""
        if self.reachable:
            item = RateLimitItemPerMinute(limit, namespace="requests")
            async with self._asking():
                if not await (self._window.hit if counting else self._window.test)(item, key):
                    return (await self._window.get_window_stats(item, key)).reset_time - time.time()
        return None

    async def take(self, slot: Slot, limit: int) -> bool:
        try:
            if await self._take(slot, limit):
                return True
            await asyncio.sleep(_SECOND_LOOK_SECONDS)
            return await self._take(slot, limit)
        except asyncio.CancelledError:
            # The server may have granted it, so it must be released.
            self._held.add(slot)
            raise

    async def _take(self, slot: Slot, limit: int) -> bool:
        if self.reachable:
            async with self._asking():
                if not await self._lease([_streams(slot.key)], [self._lease_ms, limit, slot.request_id]):
                    return False
        self._held.add(slot)
        return True

    def release(self, slot: Slot) -> None:
        if slot in self._held:
            self._held.remove(slot)
            self._freed.add(slot)
            self._wake.set()

    async def close(self) -> None:
        self._closing = True
        self._wake.set()
        await self._keeper
        with contextlib.suppress(ValkeyError, OSError):
            await self._pool.disconnect()

    async def _keep(self) -> None:
        """One task both renews and frees, so that a renewal can never bring a freed slot back."""
        renew_at = 0.0
        while not self._closing or self._freed:
            if time.monotonic() >= renew_at:
                renew_at = time.monotonic() + self._lease_ms / 3000
                await self._renew()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(renew_at - time.monotonic()):
                    await self._wake.wait()
            self._wake.clear()
            await self._free()

    async def _renew(self) -> None:
        """Also finds out whether the server is back, and restores the slots if it came back empty."""
        by_key: dict[str, list[str]] = {}
        for slot in self._held:
            by_key.setdefault(slot.key, []).append(slot.request_id)
        async with self._asking(), self._client.pipeline(transaction=False) as batch:
            batch.ping()
            for key, ids in by_key.items():
                await self._lease([_streams(key)], [self._lease_ms, 0, *ids], client=batch)
            await batch.execute()

    async def _free(self) -> None:
        freed, self._freed = self._freed, set()
        if freed and self.reachable:
            async with self._asking(), self._client.pipeline(transaction=False) as batch:
                for slot in freed:
                    batch.zrem(_streams(slot.key), slot.request_id)
                await batch.execute()

    @contextlib.asynccontextmanager
    async def _asking(self) -> AsyncIterator[None]:
        """Bounds the wait, and swallows a failure after noting it."""
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                yield
        except (ValkeyError, OSError) as error:
            if self.reachable:
                log.error("shared_limits_lost", error=str(error) or type(error).__name__)
            self.reachable = False
        else:
            if not self.reachable:
                log.info("shared_limits_back")
            self.reachable = True
