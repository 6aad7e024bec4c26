"""Many agents that take turns, each being shrunk, with room in the cache for all of them and with less."""

import compare
import hops
from client import Client
from compare import Requests, Workload
from hops import Hop

from fairlead.proxy.engine.engine import Engine
from fairlead.proxy.engine.pipeline import repair_and_summarise
from fairlead.proxy.policy import Policy, Target

CROWD = Workload(
    "next request of 300 KB from 200 agents in turn, each being shrunk", 290_000, 900, 200, 4, True
)
_BUDGET_TOKENS = 60_000
_FEW = CROWD._replace(conversations=20)
_SHARES_OF_ROOM = (1.5, 0.8, 0.5, 0.05)


async def in_turn(provider: Hop) -> Requests:
    with hops.bare_relay(provider) as relay, hops.fairlead(provider, budget_tokens=_BUDGET_TOKENS) as ours:
        async with Client(provider) as direct, Client(relay) as bare, Client(ours) as client:
            return await compare.requests([direct, bare, client], CROWD, rounds=1)


async def by_share_of_room(provider: Hop) -> dict[float, float]:
    """The CPU milliseconds for a request, by the share that the cache has of the room that it needs."""
    talks = compare.conversations(_FEW, 0)
    bodies = [talk.next_request() for _ in range(7) for talk in talks]
    settling, measured = bodies[: 3 * len(talks)], bodies[3 * len(talks) :]
    needed, cpu_ms = _room_needed(bodies[-len(talks) :]), {}
    for share in _SHARES_OF_ROOM:
        with hops.fairlead(provider, budget_tokens=_BUDGET_TOKENS, cache_bytes=int(needed * share)) as hop:
            async with Client(hop) as client:
                await client.cpu_ms(client.in_turn(settling))
                cpu_ms[share] = (await client.cpu_ms(client.in_turn(measured)))[0] / len(measured)
    return cpu_ms


def _room_needed(bodies: list[bytes]) -> int:
    engine, target = Engine(), Target("anthropic", "anthropic", vouched=True)
    for body in bodies:
        repair_and_summarise(engine.pipeline(body, "anthropic"), Policy(budget_tokens=_BUDGET_TOKENS), target)
    return engine.cache.used
