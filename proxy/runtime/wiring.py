"""Builds the parts that the requests of one process share, and gives them new settings on a reload."""

import asyncio
import socket
import time
from collections.abc import Callable

import structlog

from fairlead.proxy.audit.background import detached
from fairlead.proxy.audit.db.database import Database, StoreError
from fairlead.proxy.audit.service import Audit
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.routes import Routes, build_routes
from fairlead.proxy.config.secrets import looks_for_secrets
from fairlead.proxy.config.settings import Settings, marks_at
from fairlead.proxy.config.values import Mark
from fairlead.proxy.engine.engine import Engine
from fairlead.proxy.engine.placement import Placement
from fairlead.proxy.gateway.gate import Gate
from fairlead.proxy.gateway.keyring import Keyring
from fairlead.proxy.gateway.metrics import Metrics
from fairlead.proxy.gateway.sign_on import SignOn
from fairlead.proxy.lessons.book import LessonBook
from fairlead.proxy.masking.vault import Vault
from fairlead.proxy.records.caller import Fingerprints
from fairlead.proxy.records.novelty import Novelty
from fairlead.proxy.records.recorder import Recorder
from fairlead.proxy.server.body import Capacity
from fairlead.proxy.server.services import Services
from fairlead.proxy.server.upstream import Upstream
from fairlead.proxy.tracing import start_tracing

log = structlog.get_logger()

Reread = Callable[[], Settings]

RETRY_SECONDS = 5
_NEEDS_RESTART = [key for key in Settings.model_fields if Mark.RESTART in marks_at(key)]


def as_reloaded(current: Settings, new: Settings) -> Settings:
    return new.model_copy(update={key: getattr(current, key) for key in _NEEDS_RESTART})


def build_services(settings: Settings) -> Services:
    """Raises UserError."""
    routes, upstream = _routes(settings), Upstream(settings)
    fingerprints = Fingerprints(settings.data_dir)
    lessons = LessonBook()
    engine = Engine(settings.cache_bytes)
    novelty = Novelty(engine.cache)
    audit = Audit(settings, lessons, fingerprints, novelty)
    metrics = Metrics()
    metrics.configure(routes)
    keyring = Keyring(audit.database, settings.data_dir)
    return Services(
        settings=settings,
        routes=routes,
        capacity=Capacity(settings.max_bytes_in_flight, settings.queue_timeout_seconds),
        upstream=upstream,
        fingerprints=fingerprints,
        placement=Placement(engine),
        lessons=lessons,
        audit=audit,
        vault=Vault(audit.database, settings),
        gate=Gate(settings, routes, keyring, SignOn(upstream.fetch), fingerprints),
        metrics=metrics,
        recorder=Recorder(novelty, [audit.writer.submit, metrics.observe]),
        tracing=start_tracing(),
    )


def _routes(settings: Settings) -> Routes:
    routes = build_routes(settings)
    if looks_for_secrets(settings):
        from fairlead.proxy.masking.finder import finder_for

        finder_for(routes.default.policy.secret_sources)  # So that no request waits for its rules.
    return routes


async def reload(services: Services, settings: Settings) -> None:
    """Open requests keep the route that they began with. Raises UserError before changing anything."""
    ignored = [key for key in _NEEDS_RESTART if getattr(settings, key) != getattr(services.settings, key)]
    settings = as_reloaded(services.settings, settings)
    # The first route or team that looks for secrets has the scanner compile its rules, for seconds.
    services.routes, services.settings = await asyncio.to_thread(_routes, settings), settings
    services.gate.configure(settings, services.routes)
    services.metrics.configure(services.routes)
    services.vault.configure(settings)
    services.audit.writer.configure(settings)
    services.capacity.limit = settings.max_bytes_in_flight
    services.capacity.patience = settings.queue_timeout_seconds
    log.info("config_reloaded", routes=list(services.routes.named), needs_restart=ignored)


async def try_reload(services: Services, reread: Reread) -> list[str] | None:
    """Returns the settings that changed, or None if the config is refused."""
    before = dict(services.settings)
    try:
        await reload(services, reread())
    except UserError as error:
        log.error("config_not_reloaded", cause=str(error))
        return None
    return [key for key, value in services.settings if value != before[key]]


async def keep_reload_event(database: Database, changed: list[str] | None) -> None:
    """Tries until the database takes it."""
    at = time.time()

    def write() -> None:
        from fairlead.proxy.audit.events import Action, add_event

        action: Action = "config_not_reloaded" if changed is None else "config_reloaded"
        details = {} if changed is None else {"changed": changed}
        with database.write() as connection:
            add_event(connection, "signal:SIGHUP", action, socket.gethostname(), details, at)

    while True:
        try:
            return await detached(write)
        except StoreError:
            await asyncio.sleep(RETRY_SECONDS)
