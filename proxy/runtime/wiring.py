"""Builds the parts that the requests of one process share, and gives them new settings on a reload."""

import asyncio

import structlog

from fairlead.proxy.audit.service import Audit
from fairlead.proxy.config.routes import Routes, build_routes
from fairlead.proxy.config.secrets import looks_for_secrets
from fairlead.proxy.config.settings import Settings, marks_at
from fairlead.proxy.config.values import Mark
from fairlead.proxy.engine.engine import Engine
from fairlead.proxy.engine.placement import Placement
from fairlead.proxy.gateway.gate import Gate
from fairlead.proxy.gateway.keys.keyring import Keyring
from fairlead.proxy.gateway.sso.sign_on import SignOn
from fairlead.proxy.lessons.book import LessonBook
from fairlead.proxy.records.caller import Fingerprints
from fairlead.proxy.records.novelty import Novelty
from fairlead.proxy.records.recorder import Recorder
from fairlead.proxy.server.capacity import Capacity
from fairlead.proxy.server.services import Services
from fairlead.proxy.server.upstream import Upstream
from fairlead.proxy.tracing import start_tracing

log = structlog.get_logger()

NEEDS_RESTART = [key for key in Settings.model_fields if Mark.RESTART in marks_at(key)]


def as_reloaded(current: Settings, new: Settings) -> Settings:
    return new.model_copy(update={key: getattr(current, key) for key in NEEDS_RESTART})


def build_services(settings: Settings) -> Services:
    """Raises UserError."""
    routes, upstream = _routes(settings), Upstream(settings)
    fingerprints = Fingerprints(settings.data_dir)
    lessons = LessonBook()
    engine = Engine(settings.cache_bytes)
    novelty = Novelty(engine.cache)
    audit = Audit(settings, lessons, fingerprints, novelty)
    return Services(
        settings=settings,
        routes=routes,
        capacity=Capacity(settings.max_bytes_in_flight, settings.queue_timeout_seconds),
        upstream=upstream,
        fingerprints=fingerprints,
        placement=Placement(engine),
        lessons=lessons,
        audit=audit,
        gate=Gate(settings, Keyring(audit.database, settings.data_dir), SignOn(upstream.fetch), fingerprints),
        recorder=Recorder(novelty, [audit.writer.submit]),
        tracing=start_tracing(),
    )


def _routes(settings: Settings) -> Routes:
    routes = build_routes(settings)
    if looks_for_secrets(settings):
        from fairlead.proxy.masking.scanner import scanner

        scanner(routes.default.policy.secret_sources.cache_dir)  # So that no request waits for its rules.
    return routes


async def reload(services: Services, settings: Settings) -> None:
    """Open requests keep the route that they began with. Raises UserError before changing anything."""
    ignored = [key for key in NEEDS_RESTART if getattr(settings, key) != getattr(services.settings, key)]
    settings = as_reloaded(services.settings, settings)
    # The first route or team that looks for secrets has the scanner compile its rules, for seconds.
    services.routes, services.settings = await asyncio.to_thread(_routes, settings), settings
    services.gate.configure(settings)
    services.audit.writer.configure(settings)
    services.capacity.limit = settings.max_bytes_in_flight
    services.capacity.patience = settings.queue_timeout_seconds
    log.info("config_reloaded", routes=list(services.routes.named), needs_restart=ignored)
