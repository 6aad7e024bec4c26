"""The same traffic through every hop. Hops take turns, round by round, so that noise falls on all alike."""

import json
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, median
from typing import NamedTuple

from client import Broken, Client, percentile
from traffic import Conversation, small_request

# LiteLLM is so much slower that it gets only the first of each round's requests, and a part of its events.
_LITELLM_REQUESTS, _LITELLM_SHARE = 10, 5
# The hops that shrink.
_OURS = ("Fairlead", "last release")


class Workload(NamedTuple):
    title: str
    # Conversations start at `size` bytes. Each sends `requests` more, or just its first if that is 0.
    size: int
    output_chars: int
    conversations: int
    requests: int
    is_shrunk: bool


WORKLOADS = {
    "next": Workload("next request of a 300 KB conversation", 270_000, 900, 10, 20, False),
    "shrunk": Workload("next request of a 2.5 MB conversation being shrunk", 2_400_000, 3400, 2, 30, True),
    "unseen": Workload("a 2.5 MB conversation never seen, and shrunk", 2_500_000, 3400, 8, 0, True),
    "unshrunk": Workload("a 2.5 MB conversation never seen, and not shrunk", 2_500_000, 3400, 8, 0, False),
}


@dataclass
class Requests:
    """By hop. CPU is the median round's mean. Latency is that through the hop, less that of going direct."""

    body_bytes: float
    messages: float
    json_loads_ms: float
    cpu_ms: dict[str, float]
    added_p50_ms: dict[str, float]
    added_p99_ms: dict[str, float]


@dataclass
class Streams:
    cpu_us_an_event: dict[str, float]
    events_a_second: dict[str, float]


def conversations(work: Workload, seed: int) -> list[Conversation]:
    seeds = (f"{work.title} {seed} {number}" for number in range(work.conversations))
    return [Conversation(name, work.size, work.output_chars) for name in seeds]


async def requests(clients: Sequence[Client], work: Workload, rounds: int) -> Requests:
    """The first client goes direct."""
    cpu, waits, parsing = defaultdict(list), defaultdict(list), []
    for number in range(rounds):
        talks = conversations(work, number)
        openings = [talk.next_request() for talk in talks]
        bodies = [talk.next_request() for _ in range(work.requests) for talk in talks] or openings
        parsing += map(_json_loads_ms, bodies[:: len(bodies) // 8])
        for client in clients:
            name = client.hop.name
            share = bodies[:_LITELLM_REQUESTS] if name == "LiteLLM" else bodies
            if work.requests:
                await client.in_turn(openings)
                await client.settle()
            spent, answers = await client.cpu_ms(client.in_turn(share))
            if name in _OURS and any(bool(answer.changes) != work.is_shrunk for answer in answers):
                raise Broken(f"{name} did not do the work that is meant by {work.title!r}")
            cpu[name].append(spent / len(share))
            waits[name] += [answer.ms for answer in answers]
    direct = waits.pop("direct")
    return Requests(
        mean(map(len, bodies)),
        mean(map(len, talks)),
        median(parsing),
        {name: median(cpu[name]) for name in waits},
        *({name: percentile(ms, p) - percentile(direct, p) for name, ms in waits.items()} for p in (50, 99)),
    )


async def streams(clients: Sequence[Client], rounds: int) -> Streams:
    """For CPU, 20 streams get an event every 10 ms, so that each comes alone, and the cost of 20 streams
    with no events is taken off. For throughput, the events come with no pause.
    """
    cpu, rates = defaultdict(list), defaultdict(list)
    for _ in range(rounds):
        for client in clients:
            name = client.hop.name
            paced = [small_request(seed, 200, gap_ms=10) for seed in range(20)]
            spent, _ = await client.cpu_ms(client.at_once(paced, 200))
            empty, _ = await client.cpu_ms(client.at_once([small_request(seed, 0) for seed in range(20)], 0))
            cpu[name].append((spent - empty) * 1000 / (20 * 200))
            events = 2000 // _LITELLM_SHARE if name == "LiteLLM" else 2000
            answers = await client.at_once([small_request(seed, events) for seed in range(20)], events)
            rates[name].append(20 * events / max(answer.ms for answer in answers) * 1000)
            await client.settle()
    del cpu["direct"]
    return Streams(*({name: median(values) for name, values in figures.items()} for figures in (cpu, rates)))


def _json_loads_ms(body: bytes) -> float:
    began = time.process_time()
    json.loads(body)
    return (time.process_time() - began) * 1000
