"""Admits or refuses a request under the limits of its caller and its team.

Both kinds of limit count leases. A request holds one for a minute, or one for as long as it is open. Each
worker counts its own, and with Valkey or Redis also asks the shared count. So while that is out of reach,
the limits still hold for each worker and no request fails.
"""

import asyncio
import contextlib
import math
import re
import time
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import Literal, NamedTuple

from fairlead.proxy.audit.background import Health, Poller

WINDOW_SECONDS = 60
# How long a killed worker's streams go on counting. A live worker keeps renewing its leases.
LEASE_SECONDS = 15.0
_TIMEOUT_SECONDS = 1.0
# A client sees its stream end a moment before the lease is free, and may be back on another replica by then.
_SECOND_LOOK_SECONDS = 0.1

# It gives the request ARGV[1] a lease in every key, or else in none. Each key has a limit and a duration in
# ARGV, and a limit of 0 renews. It goes by the server's clock, so the replicas' clocks need not agree.
_TAKE = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
for i, key in ipairs(KEYS) do
  local limit = tonumber(ARGV[2 * i])
  redis.call('ZREMRANGEBYSCORE', key, '-inf', now)
  if limit > 0 and redis.call('ZCARD', key) >= limit then
    return {i - 1, redis.call('ZRANGE', key, -limit, -limit, 'WITHSCORES')[2] - now}
  end
end
for i, key in ipairs(KEYS) do
  redis.call('ZADD', key, now + ARGV[2 * i + 1], ARGV[1])
  redis.call('PEXPIRE', key, ARGV[2 * i + 1])
end
"""


class RateLimit(NamedTuple):
    # A caller's name, or an asterisk and a team's.
    owner: str
    unit: Literal["streams", "requests"]
    most: int

    @property
    def key(self) -> str:
        return f"fairlead:{self.unit}:{self.owner}"


class OverLimit(Exception):
    def __init__(self, limit: RateLimit, wait_seconds: float) -> None:
        is_stream = limit.unit == "streams"
        super().__init__(
            f"its limit of {limit.most} {'concurrent streams' if is_stream else 'requests a minute'}"
        )
        self.limit = limit
        self.retry_after = 1 if is_stream else max(math.ceil(wait_seconds), 1)


class Limiter:
    def __init__(self, url: str | None = None, lease_seconds: float = LEASE_SECONDS) -> None:
        self._shared = _SharedLeases(url, lease_seconds) if url else None
        # By a limit's key: when each request's lease ends, oldest first.
        self._leases: defaultdict[str, OrderedDict[str, float]] = defaultdict(OrderedDict)
        self._streams: dict[str, list[RateLimit]] = {}

    async def acquire(self, request_id: str, limits: Sequence[RateLimit]) -> None:
        """Raises `OverLimit`, and then the request counts for nothing. Either way, `release` it later."""
        now = time.monotonic()
        for limit in limits:
            leases = self._leases[limit.key]
            while leases and next(iter(leases.values())) <= now:
                leases.popitem(last=False)
            if len(leases) >= limit.most:
                raise OverLimit(limit, list(leases.values())[-limit.most] - now)
        for limit in limits:
            self._leases[limit.key][request_id] = (
                math.inf if limit.unit == "streams" else now + WINDOW_SECONDS
            )
        # Noted before the server is asked, since it may grant a request that is cancelled meanwhile.
        streams = self._streams[request_id] = [limit for limit in limits if limit.unit == "streams"]
        if self._shared:
            try:
                await self._shared.take(request_id, limits)
            except OverLimit:
                self._drop(request_id, limits)
                raise
            self._shared.held[request_id] = streams

    def release(self, request_id: str) -> None:
        streams = self._streams.pop(request_id, [])
        self._drop(request_id, streams)
        if self._shared:
            self._shared.release(request_id, streams)

    def is_cut_off(self) -> bool:
        return self._shared is not None and not self._shared.health.is_up

    async def close(self) -> None:
        if self._shared:
            await self._shared.close()

    def _drop(self, request_id: str, limits: Sequence[RateLimit]) -> None:
        for limit in limits:
            self._leases[limit.key].pop(request_id, None)


class _SharedLeases:
    """While the server does not answer, everything is allowed, and it is asked again every few seconds."""

    def __init__(self, url: str, lease_seconds: float) -> None:
        from valkey.asyncio import BlockingConnectionPool, Valkey
        from valkey.exceptions import ValkeyError

        self._failures = ValkeyError, OSError
        self._pool = BlockingConnectionPool.from_url(re.sub("^redis", "valkey", url), max_connections=32)
        self._client = Valkey(connection_pool=self._pool)
        self._script = self._client.register_script(_TAKE)
        self._milliseconds = {"streams": int(lease_seconds * 1000), "requests": WINDOW_SECONDS * 1000}
        # The streams of each open request, and of those that have just ended.
        self.held: dict[str, list[RateLimit]] = {}
        self._freed: dict[str, list[RateLimit]] = {}
        self._renew_seconds, self._renew_at = lease_seconds / 3, 0.0
        self.health = Health("shared_limits_lost", "shared_limits_back")
        self._poller = Poller(self._keep)
        self._poller.start()

    async def take(self, request_id: str, limits: Sequence[RateLimit]) -> None:
        """Raises `OverLimit`."""
        over = await self._ask(request_id, limits)
        if over and over.limit.unit == "streams":
            await asyncio.sleep(_SECOND_LOOK_SECONDS)
            over = await self._ask(request_id, limits)
        if over:
            raise over

    def release(self, request_id: str, streams: list[RateLimit]) -> None:
        self.held.pop(request_id, None)
        if streams:
            self._freed[request_id] = streams
            self._poller.wake.set()

    async def close(self) -> None:
        await self._poller.refresh(4 * _TIMEOUT_SECONDS)
        self._poller.stop()
        with contextlib.suppress(*self._failures):
            await self._pool.disconnect()

    async def _ask(self, request_id: str, limits: Sequence[RateLimit]) -> OverLimit | None:
        terms = [term for limit in limits for term in (limit.most, self._milliseconds[limit.unit])]
        if self.health.is_up:
            async with self._asking():
                if full := await self._script([limit.key for limit in limits], [request_id, *terms]):
                    return OverLimit(limits[full[0]], full[1] / 1000)
        return None

    async def _keep(self) -> float:
        """One task both renews and frees, so that a renewal can never bring a freed lease back."""
        await self._free()
        if time.monotonic() >= self._renew_at:
            self._renew_at = time.monotonic() + self._renew_seconds
            await self._renew()
        return self._renew_at - time.monotonic()

    async def _renew(self) -> None:
        """Also finds out whether the server is back, and restores the leases if it came back empty."""
        async with self._asking(), self._client.pipeline(transaction=False) as batch:
            batch.ping()
            for request_id, streams in list(self.held.items()):
                terms = [0, self._milliseconds["streams"]] * len(streams)
                await self._script([limit.key for limit in streams], [request_id, *terms], client=batch)
            await batch.execute()

    async def _free(self) -> None:
        freed, self._freed = self._freed, {}
        if freed and self.health.is_up:
            async with self._asking(), self._client.pipeline(transaction=False) as batch:
                for request_id, streams in freed.items():
                    for limit in streams:
                        batch.zrem(limit.key, request_id)
                await batch.execute()

    @contextlib.asynccontextmanager
    async def _asking(self) -> AsyncIterator[None]:
        """Bounds the wait, and swallows a failure after noting it."""
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                yield
        except self._failures as error:
            self.health.failed(str(error) or type(error).__name__)
        else:
            self.health.answered()
