"""One serving process: its sockets, its signals, and a stop that breaks no stream."""

import asyncio
import contextlib
import ctypes
import errno
import gc
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable, Sequence

import structlog
from aiohttp import web

from fairlead.proxy.audit.web.access import announce
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.routes import build_routes
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.gateway.gate import everyone_needs_a_key, refuse_unguarded
from fairlead.proxy.records.log import configure_logging
from fairlead.proxy.runtime.app import SERVICES, create_app
from fairlead.proxy.runtime.banner import banner
from fairlead.proxy.runtime.wiring import Reloads
from fairlead.proxy.runtime.workers import Supervisor
from fairlead.proxy.server.network import trusted_authorities
from fairlead.proxy.server.services import Services

log = structlog.get_logger()

_BACKLOG = 4096
# After SIGTERM a busy process keeps its port open this long, for balancers to see /readyz turn red.
_NOTICE_SECONDS = 5
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def serve(settings: Settings, reread: Callable[[], Settings]) -> int:
    """Serve until a signal says to stop, and return the exit status. `reread` is called on SIGHUP."""
    routes = build_routes(settings)
    trusted_authorities(settings.ca_bundle)
    refuse_unguarded(settings)
    sockets = bind(settings.host, settings.port)
    origin = origin_of(sockets[0])
    _allow_many_files()
    _hold_back_sighup(True)
    configure_logging()
    greeting = banner(origin, routes, everyone_needs_a_key(settings))
    print(greeting, announce(settings, origin), sep="\n", file=sys.stderr, flush=True)
    if not sys.stdout.isatty():
        log.info("listening", url=origin, pid=os.getpid())
    if settings.workers > 1:
        if sys.platform == "win32":
            raise UserError("--workers needs Linux or macOS. On Windows, run several replicas instead.")
        if not settings.valkey_url:
            log.info("limits_per_worker", advice="set valkey_url to share the keys' limits between workers")
        return Supervisor(work, settings, sockets, reread).run()
    work(settings, sockets, reread)
    return 0


def bind(host: str, port: int) -> list[socket.socket]:
    """Returns a listening socket for each address of the host, all on one port."""
    sockets: list[socket.socket] = []
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        for family, address in dict.fromkeys((info[0], info[4][0]) for info in sorted(found)):
            try:
                sockets.append(socket.create_server((address, port), family=family, backlog=_BACKLOG))
            except OSError as error:
                # "localhost" names ::1 even where IPv6 is off.
                if not sockets or error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                    raise
            port = sockets[0].getsockname()[1]
    except (OSError, UnicodeError) as error:
        for listener in sockets:
            listener.close()
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number).lower() if number > 0 else "there is no such host"
        advice = " Stop what uses it, or choose another --port." if number == errno.EADDRINUSE else ""
        raise UserError(f"cannot listen on {host} port {port}: {cause}.{advice}") from None
    return sockets


def origin_of(listener: socket.socket) -> str:
    """Returns the URL at which this machine reaches the socket."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def work(
    settings: Settings, sockets: Sequence[socket.socket], reread: Callable[[], Settings], worker: int = 0
) -> None:
    """Run an event loop that answers on these sockets."""
    with asyncio.Runner(loop_factory=_fastest_loop()) as runner:
        runner.run(_until_stopped(settings, sockets, reread, worker))


@contextlib.asynccontextmanager
async def running(settings: Settings, sockets: Sequence[socket.socket]) -> AsyncIterator[web.AppRunner]:
    """Runs the proxy in the caller's event loop. Leaving cuts what is open, and flushes the records."""
    runner = web.AppRunner(
        create_app(settings), handler_cancellation=True, access_log=None, shutdown_timeout=0.2
    )
    await runner.setup()
    try:
        for listener in sockets:
            await web.SockSite(runner, listener, backlog=_BACKLOG).start()
        yield runner
    finally:
        for exchange in runner.app[SERVICES].open:
            exchange.record.notes.append("open when Fairlead stopped")
        await runner.cleanup()


async def _until_stopped(
    settings: Settings, sockets: Sequence[socket.socket], reread: Callable[[], Settings], worker: int
) -> None:
    signals: asyncio.Queue[int] = asyncio.Queue()
    _deliver_signals(signals)
    async with running(settings, sockets) as runner:
        services = runner.app[SERVICES]
        reloads = Reloads(services, reread, keeps_events=worker == 0)
        _tune_interpreter()
        _tune_allocator()
        draining: asyncio.Task[None] | None = None
        while (number := await signals.get()) != signal.SIGINT:
            if number != signal.SIGTERM:
                await reloads.reload()
            elif draining is None:
                draining = asyncio.create_task(_drain(runner, services))
                draining.add_done_callback(lambda _: signals.put_nowait(signal.SIGINT))
        if draining:
            draining.cancel()
        await reloads.close()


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


def _deliver_signals(signals: asyncio.Queue[int]) -> None:
    loop = asyncio.get_running_loop()
    if sys.platform == "win32":
        return  # There, Ctrl-C cancels the main task.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, signals.put_nowait, number)
    _hold_back_sighup(False)


def _hold_back_sighup(hold: bool) -> None:
    """One that came between the banner and its handler would end the process."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK if hold else signal.SIG_UNBLOCK, [signal.SIGHUP])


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


def _fastest_loop() -> Callable[[], asyncio.AbstractEventLoop] | None:
    try:
        import uvloop
    except ImportError:
        return None
    return uvloop.new_event_loop


def _allow_many_files() -> None:
    """Each stream takes two descriptors, and the usual soft limit is 1,024 or less."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
