"""Fairlead's targets, each judged from the figures of one run."""

from collections.abc import Iterator
from typing import NamedTuple

from compare import WORKLOADS, Requests, Streams
from stress import OPEN_STREAMS, Idle, OpenStreams


class Target(NamedTuple):
    work: str
    rule: str
    limit: float
    figure: float
    unit: str

    @property
    def is_met(self) -> bool:
        return self.figure <= self.limit


def of_requests(name: str, measured: Requests) -> Target:
    relay, parse = measured.cpu_ms["bare relay"], measured.json_loads_ms
    rule, limit = {
        "next": ("CPU: 2 times the relay's", 2 * relay),
        "shrunk": ("CPU: the relay's plus one `json.loads`", relay + parse),
        "unseen": ("CPU: the relay's plus 5 `json.loads`", relay + 5 * parse),
    }[name]
    return Target(WORKLOADS[name].title, rule, limit, measured.cpu_ms["Fairlead"], "ms")


def of_streams(measured: Streams) -> Target:
    cpu = measured.cpu_us_an_event
    return Target(
        "a streamed event", "CPU: 1.3 times the relay's", 1.3 * cpu["bare relay"], cpu["Fairlead"], "µs"
    )


def of_open_streams(measured: OpenStreams) -> Iterator[Target]:
    work, short = f"{OPEN_STREAMS:,} open streams", OPEN_STREAMS - measured.most_at_once
    yield Target(work, "broken, or not open with all the others", 0, max(measured.broken, short), "")
    yield Target(work, "peak memory", 300, measured.peak_megabytes, "MB")


def of_neighbours(what: str, added_ms: float) -> Target:
    return Target(f"small requests while others {what}", "p99 added latency", 25, added_ms, "ms")


def of_growth(ratios: dict[str, float]) -> Target:
    worst = max(ratios, key=ratios.__getitem__)
    return Target(f"10 times the size, at worst ({worst})", "time", 12, ratios[worst], "×")


def of_peak(what: str, ratio: float) -> Target:
    return Target(f"25 MB in {what}", "peak memory over the body", 4, ratio, "×")


def of_idle(measured: Idle) -> Iterator[Target]:
    yield Target("start to ready", "time", 1, measured.start_seconds, "s")
    yield Target("idle", "memory", 100, measured.megabytes, "MB")
