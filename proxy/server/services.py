"""What the requests of one process share."""

import asyncio

import structlog
from aiohttp import web

from fairlead.proxy.audit.service import Audit
from fairlead.proxy.config.routes import build_routes
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.gateway.gate import Gate
from fairlead.proxy.records.caller import Fingerprints
from fairlead.proxy.records.recorder import Recorder
from fairlead.proxy.recovery.lessons import LessonBook
from fairlead.proxy.server.capacity import Capacity
from fairlead.proxy.server.exchange import Exchange
from fairlead.proxy.server.upstream import Upstream

log = structlog.get_logger()

# What a reload cannot change, because sockets, connections or files were opened with it.
NEEDS_RESTART = (
    "host",
    "port",
    "workers",
    "valkey_url",
    "data_dir",
    "database_url",
    "keep_originals",
    "originals_days",
    "originals_max_bytes",
    "records_days",
    "spool_max_bytes",
    "admin_token",
    "ca_bundle",
    "client_timeout_seconds",
    "upstream_timeout_seconds",
)


def as_reloaded(current: Settings, new: Settings) -> Settings:
    return new.model_copy(update={key: getattr(current, key) for key in NEEDS_RESTART})


class Services:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.routes = build_routes(settings)
        self.capacity = Capacity(settings.max_bytes_in_flight, settings.queue_timeout_seconds)
        self.upstream = Upstream(settings)
        self.fingerprints = Fingerprints(settings.data_dir)
        self.lessons = LessonBook()
        self.audit = Audit(settings, self.lessons, self.fingerprints)
        self.gate = Gate(settings, self.audit.database, self.fingerprints)
        self.recorder = Recorder([self.audit.writer.submit])
        # True from SIGTERM on.
        self.draining = False
        # Set while no request is open.
        self.idle = asyncio.Event()
        self.idle.set()
        self.open: set[Exchange] = set()

    def begin(self, request: web.Request) -> Exchange:
        exchange = Exchange(request, last_on_connection=self.draining)
        self.open.add(exchange)
        self.idle.clear()
        return exchange

    def finish(self, exchange: Exchange) -> None:
        """Runs once for every request, however it ended."""
        self.gate.release(exchange)
        self.open.remove(exchange)
        if not self.open:
            self.idle.set()
        exchange.record.duration_ms = exchange.elapsed_ms
        self.recorder.submit(exchange.record)

    def reload(self, settings: Settings) -> None:
        """Open requests keep the route that they began with. Raises UserError before changing anything."""
        ignored = [key for key in NEEDS_RESTART if getattr(settings, key) != getattr(self.settings, key)]
        settings = as_reloaded(self.settings, settings)
        self.routes, self.settings = build_routes(settings), settings
        self.gate.configure(settings)
        self.capacity.limit = settings.max_bytes_in_flight
        self.capacity.patience = settings.queue_timeout_seconds
        log.info("config_reloaded", routes=list(self.routes.named), needs_restart=ignored)
