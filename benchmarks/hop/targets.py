"""Fairlead's targets, each judged from the figures of one run."""

from collections.abc import Iterator
from typing import NamedTuple

from compare import WORKLOADS, Requests, Streams
from crowd import CROWD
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


def of_requests(name: str, measured: Requests) -> Iterator[Target]:
    """A target whose yardstick was left out of the run is not judged."""
    work, cpu = WORKLOADS[name].title, measured.cpu_ms
    ours, relay = cpu["Fairlead"], cpu["bare relay"]
    if name == "next":
        yield Target(work, "CPU over the relay's", 2.5, ours / relay, "×")
    elif name == "shrunk":
        yardstick = relay + measured.json_loads_ms
        yield Target(work, "CPU over the relay's plus one `json.loads`", 1.2, ours / yardstick, "×")
    elif name == "unseen" and "last release" in cpu:
        yield Target(work, "CPU over the last release's", 0.5, ours / cpu["last release"], "×")
    elif name == "unshrunk" and "LiteLLM" in cpu:
        yield Target(work, "CPU over LiteLLM's", 1, ours / cpu["LiteLLM"], "×")


def of_crowd(measured: Requests) -> Target:
    cpu = measured.cpu_ms
    return Target(CROWD.title, "CPU over the relay's", 5, cpu["Fairlead"] / cpu["bare relay"], "×")


def of_small_cache(cpu_ms: dict[float, float]) -> Target:
    """A cache that fell off a cliff would cost all that no cache does."""
    lost = (cpu_ms[0.8] - cpu_ms[max(cpu_ms)]) / (cpu_ms[min(cpu_ms)] - cpu_ms[max(cpu_ms)])
    return Target(
        "a cache with 80% of the room that it needs", "share of its saving that is lost", 0.5, lost, ""
    )


def of_abandoned(ratio: float) -> Target:
    return Target("an image request after 16 were abandoned", "time over its time alone", 3, ratio, "×")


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
    return Target(f"24 MB in {what}", "peak memory over the body", 5, ratio, "×")


def of_idle(measured: Idle) -> Iterator[Target]:
    yield Target("start to ready", "time", 1, measured.start_seconds, "s")
    yield Target("idle", "memory", 100, measured.megabytes, "MB")
