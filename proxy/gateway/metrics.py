"""Prometheus metrics, derived from each request's record.

No label takes a value that a client chooses freely: routes come from the config, rules from the code and
teams from keys and single sign-on. Each metric also has a cap on its series, in case one of those grows.
"""

import os
import re
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Generic, TypeVar

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
    multiprocess,
    values,
)
from prometheus_client import metrics as client_metrics

from fairlead.proxy.config.routes import Routes
from fairlead.proxy.records.novelty import Tally
from fairlead.proxy.records.record import EDIT_REFUSED, WOULD_NOT_FIT, RequestRecord, was_made

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MAX_SERIES = 5000

_ADDED_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_REPLY_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800)
_HARMS = ("edit_refused", "budget_too_small", "would_not_fit", "credential_refused", "internal_error")
_TOKEN_KINDS = ("input", "output", "cache_read", "cache_write")
# Gemini refuses a key with a 400, and Anthropic and OpenAI a spent or closed account with a 400 or a 429.
_DEAD_KEY = re.compile(
    r"API key (not valid|expired)|credit balance is too low|exceeded your current quota"
    r"|reached your specified (workspace )?API usage limits|organization has been disabled"
    r"|account is not active"
)

Metric = TypeVar("Metric", Counter, Histogram)


class _Series(dict[tuple[object, ...], Metric], Generic[Metric]):
    """A metric's children by their labels. A dict lookup is several times cheaper than `labels()`."""

    def __init__(self, metric: Metric) -> None:
        self._metric: Metric = metric

    def __missing__(self, labels: tuple[object, ...]) -> Metric:
        if len(self) >= MAX_SERIES:
            return self._metric.labels(*["other"] * len(labels))
        child = self[labels] = self._metric.labels(*map(_label, labels))
        return child


def _label(value: object) -> str:
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def share_between_workers(directory: Path, worker: int) -> None:
    """Call in a worker before it makes its `Metrics`. A replacement counts on in its predecessor's files."""
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(directory)
    values.ValueClass = values.MultiProcessValue(lambda: worker)  # type: ignore[no-untyped-call]


class Metrics:
    def __init__(self) -> None:
        client_metrics.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        self._lending: set[str] = set()
        self._gauges: list[tuple[Gauge, Callable[[], float]]] = []
        self._requests = self._counter(
            "requests", "Requests that have ended.", "route dialect status outcome"
        )
        self._results = self._counter(
            "results", "Requests that were routed.", "route team mode changed result"
        )
        self._harm = self._counter("harm", "Requests that the gateway itself spoilt.", "route cause")
        # Each of these two is by whether the edit was made, or only reported.
        self._changes = {
            True: self._counter("changes", "Edits, counted in each request.", "route rule action lossy"),
            False: self._counter("reported_changes", "Edits that were not made.", "route rule action lossy"),
        }
        self._cut = {
            True: self._counter("tokens_cut", "Estimated tokens that shrinking removed.", "route"),
            False: self._counter("reported_tokens_cut", "The same, had the mode not been report.", "route"),
        }
        self._recoveries = self._counter("recoveries", "Refusals by the provider.", "route refusal result")
        self._tokens = self._counter("tokens", "Tokens, as the provider reported them.", "route team kind")
        self._added = self._histogram("added_latency", "Time in Fairlead before sending.", _ADDED_BUCKETS)
        self._first_byte = self._histogram("first_byte", "Time until the reply began.", _REPLY_BUCKETS)
        self._duration = self._histogram("request_duration", "Time until the reply ended.", _REPLY_BUCKETS)

    def _counter(self, name: str, text: str, labels: str) -> _Series[Counter]:
        return _Series(Counter(f"fairlead_{name}", text, labels.split(), registry=self._registry))

    def _histogram(self, name: str, text: str, buckets: tuple[float, ...]) -> _Series[Histogram]:
        name = f"fairlead_{name}_seconds"
        return _Series(Histogram(name, text, ["route"], buckets=buckets, registry=self._registry))

    def configure(self, routes: Routes) -> None:
        """Starts each series that the config implies at zero. Prometheus would miss its first increase."""
        served = [*routes.named.values(), *([routes.default] if routes.serves_default else [])]
        self._lending = {route.name for route in served if route.lends_secret}
        for route in served:
            name = route.name
            for cause in _HARMS:
                self._harm[name, cause].inc(0)
            for team in (None, *route.teams):
                mode = route.for_teams([team or ""]).policy.mode
                for changed, result in product(("no", "lossless", "lossy"), ("ok", "error")):
                    self._results[name, team, mode, changed, result].inc(0)
                for kind in _TOKEN_KINDS:
                    self._tokens[name, team, kind].inc(0)
            for counter in self._cut.values():
                counter[name,].inc(0)
            for histogram in (self._added, self._first_byte, self._duration):
                histogram[name,]  # Looking it up makes it.

    def observe(self, record: RequestRecord, tally: Tally) -> None:
        route = record.route
        self._requests[route, record.dialect, record.status, record.outcome].inc()
        if not route:
            return
        changed = "no"
        for (rule, action, lossy), count in tally.kinds.items():
            counter = self._changes[was_made(rule, record.mode, record.notes)]
            counter[route, rule, action, lossy].inc(count)
            changed = "lossy" if lossy or changed == "lossy" else "lossless"
        if record.changes and (ladder := record.ladder):
            self._cut[record.mode != "report"][route,].inc(max(ladder.tokens_before - ladder.tokens_after, 0))
        # Someone who interrupts an agent has met no error.
        is_served = (record.status or 0) < 400 and record.outcome in ("relayed", "client_left")
        self._results[route, record.team, record.mode, changed, "ok" if is_served else "error"].inc()
        if cause := self._harm_in(record):
            self._harm[route, cause].inc()
        if record.attempts:
            self._observe_exchange(record, is_served and record.status is not None)

    def _harm_in(self, record: RequestRecord) -> str | None:
        if EDIT_REFUSED in record.notes:
            return "edit_refused"
        if "context_length_exceeded" in record.notes:
            return "budget_too_small"
        if WOULD_NOT_FIT in record.notes:
            return "would_not_fit"
        words = record.attempts[-1].message if record.attempts else None
        is_dead = record.outcome == "relayed" and (
            record.status in (401, 402, 403) or _DEAD_KEY.search(words or "")
        )
        if (is_dead and record.route in self._lending) or "aws_credentials" in record.notes:
            return "credential_refused"
        return "internal_error" if record.outcome == "failed" else None

    def _observe_exchange(self, record: RequestRecord, is_served: bool) -> None:
        route = record.route
        self._added[route,].observe(record.added_ms / 1000)
        self._duration[route,].observe(record.duration_ms / 1000)
        if record.first_byte_ms is not None:
            self._first_byte[route,].observe(record.first_byte_ms / 1000)
        for attempt in record.attempts:
            if attempt.refusal:
                self._recoveries[route, attempt.refusal, "recovered" if is_served else "failed"].inc()
        if usage := record.usage:
            for kind in _TOKEN_KINDS:
                if (count := getattr(usage, f"{kind}_tokens")) > 0:
                    self._tokens[route, record.team, kind].inc(count)

    def watch(self, name: str, text: str, read: Callable[[], float], *, summed: bool = True) -> None:
        """Add a gauge that `sample` fills: the workers' sum, or else the highest of their values."""
        gauge = Gauge(
            f"fairlead_{name}", text, registry=self._registry, multiprocess_mode="sum" if summed else "max"
        )
        self._gauges.append((gauge, read))

    def sample(self) -> None:
        for gauge, read in self._gauges:
            gauge.set(read())

    def render(self) -> bytes:
        """Returns the figures of every worker, whichever of them is asked."""
        registry = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            registry = CollectorRegistry()
            multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)
