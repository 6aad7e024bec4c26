"""One serving process: its sockets, its signals, and a stop that breaks no stream."""

import asyncio
import contextlib
import ctypes
import gc
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Sequence

import structlog
from aiohttp import web

from fairlead.proxy.audit.access import announce
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.routes import Routes, build_routes, describe_routes
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.gateway.gate import everyone_needs_a_key, refuse_unguarded
from fairlead.proxy.records.log import configure_logging
from fairlead.proxy.runtime.app import (
    RETRY_SECONDS,
    SERVICES,
    Reread,
    create_app,
    keep_reload_event,
    try_reload,
)
from fairlead.proxy.runtime.ports import BACKLOG, bind, origin_of
from fairlead.proxy.server.network import trusted_authorities
from fairlead.proxy.server.services import Services

log = structlog.get_logger()

# After SIGTERM a busy process keeps its port open this long, for balancers to see /readyz turn red.
_NOTICE_SECONDS = 5
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def serve(settings: Settings, reread: Reread) -> int:
    """Serves until a signal says to stop, and returns the exit status. `reread` is called on SIGHUP."""
    routes = build_routes(settings)
    trusted_authorities(settings.ca_bundle)
    refuse_unguarded(settings)
    sockets = bind(settings.host, settings.port)
    origin = origin_of(sockets[0])
    if sys.platform != "win32":
        _allow_many_files()
        # A SIGHUP that came between the banner and its handler would end the process.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    configure_logging()
    greeting = _banner(origin, routes, everyone_needs_a_key(settings))
    print(greeting, announce(settings, origin), sep="\n", file=sys.stderr, flush=True)
    if not sys.stdout.isatty():
        log.info("listening", url=origin, pid=os.getpid())

    def work(settings: Settings, worker: int) -> None:
        if sys.platform == "win32":
            from asyncio import run
        else:
            from uvloop import run
        run(_until_stopped(settings, sockets, reread, worker))

    if settings.workers == 1:
        work(settings, 0)
        return 0
    if sys.platform == "win32":
        raise UserError("--workers needs Linux or macOS. On Windows, run several replicas instead.")
    if not settings.valkey_url:
        log.info("limits_per_worker", advice="set valkey_url to share the keys' limits between workers")
    from fairlead.proxy.runtime.workers import Supervisor

    return Supervisor(work, settings, sockets, reread).run()


def _banner(origin: str, routes: Routes, all_need_keys: bool) -> str:
    if held := [name for name, route in routes.named.items() if route.lends_secret]:
        advice = f"Point an agent at {origin}/{held[0]}, with a key from `fairlead keys create NAME`."
    elif not routes.serves_default:
        advice = f"Point an agent at {origin}/{next(iter(routes.named))}."
    else:
        advice = f"""Point an agent here:
  export ANTHROPIC_BASE_URL={origin}
  export OPENAI_BASE_URL={origin}/v1
  export GOOGLE_GEMINI_BASE_URL={origin}"""
        if all_need_keys:
            advice += (
                "\nIt must also send a key from `fairlead keys create NAME`, in the header x-fairlead-key."
            )
    return f"Fairlead is listening on {origin}\n\n{describe_routes(routes)}\n\n{advice}\n"


@contextlib.asynccontextmanager
async def running(settings: Settings, sockets: Sequence[socket.socket]) -> AsyncIterator[web.AppRunner]:
    """Runs the proxy in the caller's event loop. Leaving cuts what is open, and flushes the records."""
    runner = web.AppRunner(
        create_app(settings), handler_cancellation=True, access_log=None, shutdown_timeout=0.2
    )
    await runner.setup()
    try:
        for listener in sockets:
            await web.SockSite(runner, listener, backlog=BACKLOG).start()
        yield runner
    finally:
        for exchange in runner.app[SERVICES].open:
            exchange.record.notes.append("open when Fairlead stopped")
        await runner.cleanup()


async def _until_stopped(
    settings: Settings, sockets: Sequence[socket.socket], reread: Reread, worker: int
) -> None:
    signals: asyncio.Queue[int] = asyncio.Queue()
    if sys.platform != "win32":  # There, Ctrl-C cancels the main task.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
    async with running(settings, sockets) as runner:
        services = runner.app[SERVICES]
        _tune_interpreter()
        _tune_allocator()
        draining, events = None, []
        while (received := await signals.get()) != signal.SIGINT:
            if received != signal.SIGTERM:
                changed = await try_reload(services, reread)
                if worker == 0:  # A reload leaves one event, however many workers there are.
                    events.append(asyncio.create_task(keep_reload_event(services.audit.database, changed)))
            elif draining is None:
                draining = asyncio.create_task(_drain(runner, services))
                draining.add_done_callback(lambda _: signals.put_nowait(signal.SIGINT))
        if draining:
            draining.cancel()
        if events:
            await asyncio.wait(events, timeout=RETRY_SECONDS)


def _tune_interpreter() -> None:
    gc.freeze()  # What exists by now lives for good, and need not be walked again.
    # A full collection walks the whole cache with the loop stopped, and finds no cycle there.
    # The middle generation is kept small, since collecting it stops the loop too.
    gc.set_threshold(4000, 1, 140)
    # After each system call the loop waits this long for a busy thread, such as the audit store's.
    sys.setswitchinterval(0.0002)


def _tune_allocator() -> None:
    """Left alone, glibc hands each request's buffers back to the kernel, and the next pays a fault a page.

    After one large body it does the opposite, and stops the loop to copy each buffer that grows.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        mallopt(_M_TRIM_THRESHOLD, 16 << 20)


async def _drain(runner: web.AppRunner, services: Services) -> None:
    services.draining = True
    log.info("draining", open=len(services.open), grace_seconds=services.settings.grace_seconds)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(services.settings.grace_seconds):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(services.idle.wait(), _NOTICE_SECONDS)
            for site in runner.sites:
                await site.stop()
            # A connection that was accepted a moment ago has not shown its request yet.
            await asyncio.sleep(0.1)
            while services.open:
                await services.idle.wait()


def _allow_many_files() -> None:
    """Each stream takes two descriptors, and the usual soft limit is 1,024 or less."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
