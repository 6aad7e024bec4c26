"""The aiohttp application: Fairlead's own paths, and the proxy on every other."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from functools import partial

from aiohttp import web

from fairlead.proxy.audit.background import detached
from fairlead.proxy.audit.web.site import Site
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.gateway.gate import GatewayVisitors
from fairlead.proxy.gateway.metrics import CONTENT_TYPE, Metrics
from fairlead.proxy.mcp.endpoint import add_recall
from fairlead.proxy.records.log import lost_log_lines
from fairlead.proxy.runtime.wiring import build_services
from fairlead.proxy.server.handler import handle
from fairlead.proxy.server.relay import drop_default_headers
from fairlead.proxy.server.services import Services
from fairlead.proxy.server.upstream import HEADER_BYTES

SERVICES = web.AppKey("services", Services)
_LAST_SPANS_SECONDS = 2
_SAMPLE_SECONDS = 1


def create_app(settings: Settings) -> web.Application:
    """Raises UserError. Run it with `handler_cancellation`, so that a client that leaves is noticed."""
    # Its warning about a WebSocket's protocols quotes them, and a browser puts its key among them.
    logging.getLogger("aiohttp.websocket").setLevel(logging.ERROR)
    services = build_services(settings)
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
