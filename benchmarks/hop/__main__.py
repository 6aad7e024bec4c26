"""What the hop costs, beside nginx, a bare aiohttp relay and LiteLLM, and whether it meets its targets.

Run it on Linux with `uv run --group bench python benchmarks/hop`. docs/performance.md has the method.
It exits with 1 if a target is missed.
"""

import argparse
import contextlib
import os
import platform
import re
import resource
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import compare
import crowd
import growth
import hops
import stress
import tables
import targets
import uvloop
from chart import Panel, draw
from client import Client
from hops import Hop
from targets import Target

COMPARED = (*compare.WORKLOADS, "streams")
PARTS = (*COMPARED, "crowd", "small-cache", "open", "neighbours", "abandoned", "growth", "peak", "idle")
QUICK_PARTS = (*compare.WORKLOADS, "crowd", "peak")
OTHERS = ("nginx", "litellm", "last-release")
_ROOMY_BUDGET = 1_000_000


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("benchmarks/hop", description=__doc__.partition("\n")[0])
    parser.add_argument("--quick", action="store_true", help="one round of the main parts, beside the relay")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--without", nargs="+", choices=OTHERS, default=())
    for other in "--litellm", "--last-release":
        parser.add_argument(other, type=Path, help="its program; by default it is installed for this run")
    parser.add_argument("--rounds", type=int, choices=range(1, 21), default=3, metavar="N")
    parser.add_argument("--chart", type=Path, help="the picture to write, such as docs/performance.png")
    if parser.parse_args().quick:
        parser.set_defaults(only=QUICK_PARTS, without=OTHERS, rounds=1)
    return parser.parse_args()


async def compared(provider: Hop, args: argparse.Namespace) -> AsyncIterator[Target]:
    async with contextlib.AsyncExitStack() as stack:
        starting = [hops.nginx(provider)] if "nginx" not in args.without else []
        starting += [hops.bare_relay(provider), hops.fairlead(provider)]
        if "litellm" not in args.without:
            program = args.litellm or stack.enter_context(hops.installed(hops.LITELLM, "litellm"))
            starting.append(hops.litellm(provider, program.absolute()))
        proxies = [stack.enter_context(hop) for hop in starting]
        clients = [await stack.enter_async_context(Client(hop)) for hop in (provider, *proxies)]
        await clients[-1].settle()
        memory, panels = {"idle, MB": {hop.name: hop.megabytes() for hop in proxies}}, []

        for name, work in compare.WORKLOADS.items():
            if name in args.only:
                async with contextlib.AsyncExitStack() as more:
                    taking_part = list(clients)
                    if name == "unseen" and "last-release" not in args.without:
                        program = args.last_release or more.enter_context(
                            hops.installed(hops.LAST_RELEASE, "fairlead")
                        )
                        release = more.enter_context(hops.last_release(provider, program.absolute()))
                        taking_part.append(await more.enter_async_context(Client(release)))
                        await taking_part[-1].settle()
                    if name == "unshrunk":
                        roomy = more.enter_context(hops.fairlead(provider, budget_tokens=_ROOMY_BUDGET))
                        taking_part = [client for client in clients if client.hop.name != roomy.name]
                        taking_part.append(await more.enter_async_context(Client(roomy)))
                        await taking_part[-1].settle()
                    measured = await compare.requests(taking_part, work, args.rounds)
                tables.requests(work.title, measured)
                panels.append(Panel(work.title, "ms", measured.cpu_ms))
                for target in targets.of_requests(name, measured):
                    yield target
        if "streams" in args.only:
            streams = await compare.streams(clients, min(args.rounds, 2))
            tables.streams(streams)
            panels.append(Panel("a streamed event", "µs", streams.cpu_us_an_event))
            yield targets.of_streams(streams)

        memory["peak, MB"] = {hop.name: hop.megabytes(peak=True) for hop in proxies}
        tables.by_row("memory, before and over all that traffic", "of", memory)
    if args.chart:
        draw(panels, args.chart)


async def alone(provider: Hop, args: argparse.Namespace) -> AsyncIterator[Target]:
    if "crowd" in args.only:
        tables.requests(crowd.CROWD.title, measured := await crowd.in_turn(provider))
        yield targets.of_crowd(measured)
    if "small-cache" in args.only:
        cpu_ms = await crowd.by_share_of_room(provider)
        column = {f"{share:.0%}": ms for share, ms in cpu_ms.items()}
        tables.by_row("a cache that is too small", "room, of what it needs", {"CPU a request, ms": column})
        yield targets.of_small_cache(cpu_ms)
    if "abandoned" in args.only:
        yield targets.of_abandoned(await stress.after_abandoned_images(provider))
    if "open" in args.only:
        for target in targets.of_open_streams(await stress.open_streams(provider)):
            yield target
    if "neighbours" in args.only:
        yield targets.of_neighbours("convert images", await stress.beside_images(provider))
        yield targets.of_neighbours("shrink 30 MB bodies", await stress.beside_large_bodies(provider))
    if "peak" in args.only:
        yield targets.of_peak("10 times the messages", await stress.peak_over_body(provider, 3400))
        yield targets.of_peak("messages 10 times as long", await stress.peak_over_body(provider, 40_000))
    if "idle" in args.only:
        for target in targets.of_idle(await stress.idle(provider)):
            yield target
    if "growth" in args.only:
        ratios = growth.ratios(min(args.rounds, 2))
        tables.by_row("growth", "10 times the", {"times the time": ratios})
        yield targets.of_growth(ratios)


async def main(args: argparse.Namespace) -> int:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    print(
        f"{os.cpu_count()} × {models[0]}, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}"
    )
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with hops.provider() as provider:
        judged = (
            [target async for target in compared(provider, args)] if set(COMPARED) & set(args.only) else []
        )
        judged += [target async for target in alone(provider, args)]
    tables.targets(judged)
    return 0 if all(target.is_met for target in judged) else 1


if __name__ == "__main__":
    sys.exit(uvloop.run(main(options())))
