import asyncio
import signal
import sys
import uuid

import pytest
from structlog.testing import capture_logs

from fairlead.proxy.gateway import limits as limiter_module
from fairlead.proxy.gateway.limits import Limiter, OverLimit, RateLimit
from tests.proxy.gateway.services import eventually


async def admit(limiter, key="ci", per_minute=None, streams=None):
    request_id, limits = (
        uuid.uuid4().hex,
        [RateLimit(key, "streams", streams), RateLimit(key, "requests", per_minute)],
    )
    try:
        await limiter.acquire(request_id, [limit for limit in limits if limit.most])
    except OverLimit:
        limiter.release(request_id)
        return None
    return request_id


@pytest.fixture
async def pair(valkey):
    limiters = [Limiter(valkey.url, lease_seconds=1.5) for _ in range(2)]
    yield limiters
    for each in limiters:
        await each.close()


async def test_the_window_moves_and_says_when_there_is_room(monkeypatch):
    class Clock:
        now = 100.0
        monotonic = staticmethod(lambda: Clock.now)

    monkeypatch.setattr(limiter_module, "time", Clock)
    limiter = Limiter()
    assert await admit(limiter, per_minute=2)
    Clock.now = 120
    assert await admit(limiter, per_minute=2)
    with pytest.raises(OverLimit, match="2 requests a minute") as refusal:
        await limiter.acquire("third", [RateLimit("ci", "requests", 2)])
    assert refusal.value.retry_after == 40
    assert await admit(limiter, "other", per_minute=2)
    Clock.now = 160
    assert await admit(limiter, per_minute=2)
    assert not await admit(limiter, per_minute=2)


async def test_a_refused_request_uses_up_neither_limit():
    limiter = Limiter()
    first = await admit(limiter, per_minute=2, streams=1)
    assert not await admit(limiter, per_minute=2, streams=1)
    limiter.release(first)
    limiter.release(await admit(limiter, per_minute=2, streams=1))
    assert not await admit(limiter, per_minute=2, streams=1)
    assert await admit(limiter, streams=1)


@pytest.mark.parametrize("limit", ["per_minute", "streams"])
async def test_a_burst_on_two_replicas_gets_exactly_the_limit(pair, limit):
    slots = await asyncio.gather(*(admit(pair[n % 2], **{limit: 7}) for n in range(40)))
    assert sum(map(bool, slots)) == 7


async def test_the_shared_window_says_when_there_is_room(pair):
    assert await admit(pair[0], per_minute=1)
    with pytest.raises(OverLimit) as refusal:
        await pair[1].acquire("second", [RateLimit("ci", "requests", 1)])
    assert 30 < refusal.value.retry_after <= 60


async def test_a_race_for_a_teams_last_request_costs_the_loser_nothing(pair):
    def limits(caller):
        return [RateLimit(caller, "requests", 1), RateLimit("*team", "requests", 1)]

    racers = (limiter.acquire(caller, limits(caller)) for limiter, caller in zip(pair, "ab", strict=True))
    refusals = await asyncio.gather(*racers, return_exceptions=True)
    (loser,) = (caller for caller, refusal in zip("ab", refusals, strict=True) if refusal)
    assert await admit(pair["ab".index(loser)], loser, per_minute=1)


async def test_a_client_with_one_slot_may_alternate_between_replicas(pair):
    for n in range(6):
        slot = await admit(pair[n % 2], streams=1)
        assert slot
        pair[n % 2].release(slot)


async def test_a_stream_keeps_its_slot_for_longer_than_a_lease(pair):
    assert await admit(pair[0], streams=1)
    await asyncio.sleep(2)
    assert not await admit(pair[1], streams=1)


HOLDER = """
import asyncio, sys
from fairlead.proxy.gateway.limits import RateLimit, Limiter

async def hold():
    await Limiter(sys.argv[1], lease_seconds=1.5).acquire("held", [RateLimit("ci", "streams", 2)])
    print(True, flush=True)
    await asyncio.sleep(60)

asyncio.run(hold())
"""


async def test_a_killed_worker_loses_its_slots_and_the_others_keep_theirs(valkey, pair):
    holder = await asyncio.create_subprocess_exec(sys.executable, "-c", HOLDER, valkey.url, stdout=-1)
    try:
        assert await holder.stdout.readline() == b"True\n"
        assert await admit(pair[0], streams=2)
        assert not await admit(pair[1], streams=2)
    finally:
        holder.kill()
        await holder.wait()
    await eventually(lambda: admit(pair[1], streams=2))
    assert not await admit(pair[1], streams=2)


async def test_without_valkey_each_worker_keeps_the_limits_until_it_is_back(valkey, pair):
    assert await admit(pair[0], streams=1)
    with capture_logs() as logs:
        valkey.stop()
        assert await admit(pair[1], "other", per_minute=1, streams=1)
        assert not await admit(pair[1], "other", per_minute=1)
        assert not await admit(pair[0], streams=1)
        await eventually(lambda: len(logs) == 2)
        await valkey.start()
        await eventually(lambda: len(logs) == 4)
    assert [line["event"] for line in logs] == ["shared_limits_lost"] * 2 + ["shared_limits_back"] * 2
    assert "valkey-password" not in str(logs)
    assert not await admit(pair[1], streams=1)


async def test_a_frozen_valkey_fails_no_request(valkey, pair):
    valkey.process.send_signal(signal.SIGSTOP)
    assert [bool(await admit(pair[0], per_minute=2, streams=5)) for _ in range(3)] == [True, True, False]
    valkey.process.send_signal(signal.SIGCONT)
