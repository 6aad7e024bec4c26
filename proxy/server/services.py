"""What the requests of one process share."""

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING

from aiohttp import web

from fairlead.proxy.audit.service import Audit
from fairlead.proxy.config.routes import Routes
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.engine.cache_misses import find_cache_miss
from fairlead.proxy.engine.placement import Placement
from fairlead.proxy.gateway.gate import Gate
from fairlead.proxy.gateway.metrics import Metrics
from fairlead.proxy.lessons.book import LessonBook
from fairlead.proxy.local import Windows
from fairlead.proxy.masking.vault import Vault
from fairlead.proxy.records.caller import Fingerprints
from fairlead.proxy.records.recorder import Recorder
from fairlead.proxy.server.body import Capacity
from fairlead.proxy.server.exchange import Exchange
from fairlead.proxy.server.upstream import Upstream

if TYPE_CHECKING:
    from fairlead.proxy.tracing.spans import Tracing


@dataclass(eq=False)
class Services:
    """`runtime/app.py` builds these, and replaces `settings` and `routes` on a reload."""

    settings: Settings
    routes: Routes
    capacity: Capacity
    upstream: Upstream
    fingerprints: Fingerprints
    placement: Placement
    lessons: LessonBook
    audit: Audit
    vault: Vault
    gate: Gate
    metrics: Metrics
    recorder: Recorder
    tracing: "Tracing | None"

    def __post_init__(self) -> None:
        # True from SIGTERM on.
        self.draining = False
        # Set while no request is open.
        self.idle = asyncio.Event()
        self.idle.set()
        self.open: set[Exchange] = set()
        self.windows = Windows()

    def begin(self, request: web.Request) -> Exchange:
        exchange = Exchange(request, last_on_connection=self.draining)
        exchange.hashes_bodies = self.settings.hash_bodies
        if self.tracing:
            exchange.trace = self.tracing.begin(exchange.record, request.headers)
        self.open.add(exchange)
        self.idle.clear()
        return exchange

    def finish(self, exchange: Exchange) -> None:
        """Runs once for every request, however it ended."""
        self.gate.release(exchange)
        self.capacity.release(exchange)
        exchange.early_body = None
        self.open.remove(exchange)
        if not self.open:
            self.idle.set()
        if exchange.record.stream_error:
            # Also where the client hung up on seeing the error.
            exchange.record.outcome = "upstream_broke"
        if exchange.prompt:
            exchange.record.cache_miss = find_cache_miss(
                exchange.record, exchange.prompt, self.placement.engine.cache, exchange.usage_counts_cache
            )
        exchange.record.duration_ms = exchange.elapsed_ms
        self.recorder.submit(exchange.record)
        if exchange.trace:
            exchange.trace.end(exchange.response.content_type if exchange.response is not None else "")
