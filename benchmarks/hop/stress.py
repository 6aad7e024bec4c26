"""Fairlead alone, freshly started for each trial: many streams, heavy neighbours, large bodies, its start."""

import asyncio
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import hops
from client import Broken, Client, percentile
from hops import Hop
from traffic import Conversation, request_with_image, small_request

OPEN_STREAMS = 2000


class OpenStreams(NamedTuple):
    most_at_once: int
    broken: int
    peak_megabytes: float


class Idle(NamedTuple):
    start_seconds: float
    megabytes: float


async def open_streams(provider: Hop) -> OpenStreams:
    """Each is a conversation of its own, with the full tools block, and gets two events a second for 15 s."""
    events, now_open, most = 30, 0, 0

    async def is_whole(client: Client, number: int) -> bool:
        nonlocal now_open, most
        await asyncio.sleep(number / 250)
        now_open += 1
        most = max(most, now_open)
        try:
            await client.send(Conversation(f"open {number}", 75_000, 900).next_request(events, 500), events)
        except Broken:
            return False
        finally:
            now_open -= 1
        return True

    with hops.fairlead(provider) as hop:
        async with Client(hop) as client:
            whole = await asyncio.gather(*(is_whole(client, number) for number in range(OPEN_STREAMS)))
            await client.settle()
        return OpenStreams(most, whole.count(False), hop.megabytes(peak=True))


async def beside_images(provider: Hop) -> float:
    return await _added_p99_ms(provider, [request_with_image(seed) for seed in range(8)])


async def beside_large_bodies(provider: Hop) -> float:
    talks = (Conversation(f"large {number}", 30_000_000, 3400) for number in range(4))
    return await _added_p99_ms(provider, [talk.next_request() for talk in talks])


async def _added_p99_ms(provider: Hop, heavy: Sequence[bytes]) -> float:
    """Of small requests, one every 10 ms whether or not the last is back, while two agents send `heavy`."""
    with hops.fairlead(provider) as hop:
        async with Client(hop) as client, Client(provider) as direct:
            await client.in_turn([small_request(number) for number in range(20)])
            await client.settle()
            others = asyncio.gather(client.in_turn(heavy[::2]), client.in_turn(heavy[1::2]))
            through, beside = [], []
            while not others.done():
                body = small_request(len(through))
                through.append(asyncio.create_task(client.send(body)))
                beside.append(asyncio.create_task(direct.send(body)))
                await asyncio.sleep(0.01)
            if not all(answer.changes for answers in await others for answer in answers):
                raise Broken("Fairlead left a heavy request as it was")
            slow = [answer.ms for answer in await asyncio.gather(*through)]
            quick = [answer.ms for answer in await asyncio.gather(*beside)]
    return percentile(slow, 99) - percentile(quick, 99)


async def after_abandoned_images(provider: Hop) -> float:
    """How long an image request takes once 16 others were abandoned, against its time alone."""
    first, alone, last, *abandoned = map(request_with_image, range(19))
    with hops.fairlead(provider) as hop:
        async with Client(hop) as client:
            _, usual = await client.in_turn([first, alone])
            leaving = [asyncio.create_task(client.send(body)) for body in abandoned]
            await asyncio.sleep(usual.ms / 2000)
            for task in leaving:
                task.cancel()
            return (await client.send(last)).ms / usual.ms


async def peak_over_body(provider: Hop, output_chars: int) -> float:
    """How far the memory of all processes rises for a 24 MB request that is shrunk and stored, in bodies."""
    body = Conversation("peak", 24_000_000, output_chars).next_request()
    with hops.fairlead(provider) as hop:
        async with Client(hop) as client:
            await client.send(small_request(0))
            await client.settle()
            before = hop.megabytes()
            await client.cpu_ms(client.send(body))
        return (hop.megabytes(peak=True) - before) * 1e6 / len(body)


async def idle(provider: Hop) -> Idle:
    """The median of three starts, each with a new data directory. Memory is read once the store is open."""
    trials = []
    for _ in range(3):
        with hops.fairlead(provider) as hop:
            await Client(hop).settle()
            trials.append((hop.start_seconds, hop.megabytes()))
    return Idle(*map(median, zip(*trials, strict=True)))
