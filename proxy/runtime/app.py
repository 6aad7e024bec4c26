"""The aiohttp application: its own paths, the parts that its requests share, and how those are reloaded."""

import asyncio
import contextlib
import logging
import socket
import time
from collections.abc import AsyncIterator, Callable
from functools import partial

import structlog
from aiohttp import web

from fairlead.proxy.audit.background import detached
from fairlead.proxy.audit.db.database import Database, StoreError
from fairlead.proxy.audit.service import Audit
from fairlead.proxy.audit.web.site import Site
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.routes import Routes, build_routes
from fairlead.proxy.config.secrets import looks_for_secrets
from fairlead.proxy.config.settings import Settings, marks_at
from fairlead.proxy.config.values import Mark
from fairlead.proxy.engine.engine import Engine
from fairlead.proxy.engine.placement import Placement
from fairlead.proxy.gateway.gate import Gate, GatewayVisitors
from fairlead.proxy.gateway.keyring import Keyring
from fairlead.proxy.gateway.metrics import CONTENT_TYPE, Metrics
from fairlead.proxy.gateway.sign_on import SignOn
from fairlead.proxy.lessons.book import LessonBook
from fairlead.proxy.masking.vault import Vault
from fairlead.proxy.mcp.endpoint import add_recall
from fairlead.proxy.records.caller import Fingerprints
from fairlead.proxy.records.log import lost_log_lines
from fairlead.proxy.records.novelty import Novelty
from fairlead.proxy.records.recorder import Recorder
from fairlead.proxy.server.body import Capacity
from fairlead.proxy.server.handler import handle
from fairlead.proxy.server.relay import drop_default_headers
from fairlead.proxy.server.services import Services
from fairlead.proxy.server.upstream import HEADER_BYTES, Upstream
from fairlead.proxy.tracing import start_tracing

log = structlog.get_logger()

Reread = Callable[[], Settings]

RETRY_SECONDS = 5
_NEEDS_RESTART = [key for key in Settings.model_fields if Mark.RESTART in marks_at(key)]
SERVICES = web.AppKey("services", Services)
_LAST_SPANS_SECONDS = 2
_SAMPLE_SECONDS = 1


def create_app(settings: Settings) -> web.Application:
    """Raises UserError. Run it with `handler_cancellation`, so that a client that leaves is noticed."""
    # Its warning about a WebSocket's protocols quotes them, and a browser puts its key among them.
    logging.getLogger("aiohttp.websocket").setLevel(logging.ERROR)
    services = _build_services(settings)
    app = web.Application(
        handler_args={
            "auto_decompress": False,
            "max_field_size": HEADER_BYTES,
            # It also bounds the wait for a request's headers.
            "keepalive_timeout": settings.client_timeout_seconds,
        }
    )
    app[SERVICES] = services

    async def healthz(_: web.Request) -> web.Response:
        # `fairlead doctor` knows us by this header.
        return web.json_response({"status": "ok"}, headers={"server": "fairlead"})

    async def readyz(_: web.Request) -> web.Response:
        if services.draining:
            return web.json_response({"status": "draining"}, status=503)
        if not services.gate.is_ready():
            return web.json_response({"status": "waiting for the keys table"}, status=503)
        return web.json_response({"status": "ready"})

    async def metrics(request: web.Request) -> web.Response:
        # It names routes and teams, so it is not for everyone whom an authenticating proxy lets through.
        if any(proxy.caller_header in request.headers for proxy in services.settings.auth_proxies.values()):
            raise web.HTTPNotFound
        services.metrics.sample()
        body = await asyncio.to_thread(services.metrics.render)
        return web.Response(body=body, headers={"content-type": CONTENT_TYPE})

    _watch(services)
    app.router.add_get("/healthz", healthz)
    app.router.add_get("/readyz", readyz)
    app.router.add_get("/metrics", metrics)
    add_recall(app, services)
    site = Site(settings, services.audit.database, GatewayVisitors(services.gate))
    site.settings = lambda: services.settings
    site.mount(app)
    app.router.add_route("*", r"/{path:[\s\S]*}", partial(handle, services))
    app.on_response_prepare.append(drop_default_headers)
    app.cleanup_ctx.append(_lifetime)
    return app


async def _lifetime(app: web.Application) -> AsyncIterator[None]:
    services = app[SERVICES]
    sampling = asyncio.create_task(_keep_sampling(services.metrics))
    await services.audit.start()
    yield
    sampling.cancel()
    services.placement.close()
    await services.gate.close()
    await services.upstream.close()
    await services.audit.close()
    await services.vault.close()
    if services.tracing:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(detached(services.tracing.close), _LAST_SPANS_SECONDS)


async def _keep_sampling(metrics: Metrics) -> None:
    """Keeps this worker's gauges fresh, for whichever worker is asked."""
    while True:
        metrics.sample()
        await asyncio.sleep(_SAMPLE_SECONDS)


def _watch(services: Services) -> None:
    gate, writer, watch = services.gate, services.audit.writer, services.metrics.watch
    watch("open_requests", "Requests and streams that are open.", lambda: len(services.open))
    watch("bytes_in_flight", "Bytes of request bodies in memory.", lambda: services.capacity.used)
    watch("audit_backlog_bytes", "What waits for the database.", lambda: writer.backlog_bytes, summed=False)
    watch("audit_store_down", "1 while records can't be written.", lambda: bool(writer.trouble), summed=False)
    watch("audit_records_lost", "Records that were never stored.", lambda: writer.losses.records)
    watch("log_lines_lost", "Lines dropped while stdout was blocked.", lost_log_lines)
    watch("keys_age_seconds", "Time since the keys table was last read.", gate.keyring.age, summed=False)
    watch("issuer_down", "1 while an issuer does not answer.", gate.sign_on.is_cut_off, summed=False)
    watch("shared_limits_down", "1 while Valkey does not answer.", gate.limiter.is_cut_off, summed=False)


def _build_services(settings: Settings) -> Services:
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


def as_reloaded(current: Settings, new: Settings) -> Settings:
    return new.model_copy(update={key: getattr(current, key) for key in _NEEDS_RESTART})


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
