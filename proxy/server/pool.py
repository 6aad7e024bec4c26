"""The pool of connections to providers, which can tell when a request never reached one."""

import contextlib
import errno
import socket
import sys
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import aiohttp
from aiohttp.connector import Connection

if sys.platform == "linux":
    import fcntl
    import termios

HUNG_UP = (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError, aiohttp.ClientConnectionResetError)
# Second handles on the sockets that this task's request has reused. They outlive a failure.
_reused: ContextVar[list[socket.socket] | None] = ContextVar("reused", default=None)


class NeverArrived(Exception):
    """The provider had closed an idle connection before the request reached it."""


class Pool(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._used: weakref.WeakSet[Any] = weakref.WeakSet()

    async def connect(self, req: aiohttp.ClientRequest, traces: Any, timeout: Any) -> Connection:
        connection = await super().connect(req, traces, timeout)
        if (
            connection.protocol in self._used
            and connection.transport
            and (handles := _reused.get()) is not None
        ):
            with contextlib.suppress(OSError):
                handles.append(connection.transport.get_extra_info("socket").dup())
        self._used.add(connection.protocol)
        return connection


@contextlib.contextmanager
def watching_for_a_close() -> Iterator[None]:
    """Raises `NeverArrived` for a request that the provider's close crossed on the wire."""
    handles: list[socket.socket] = []
    token = _reused.set(handles)
    try:
        yield
    except HUNG_UP as error:
        # A close acknowledges all that came before it. A reset does not, so it proves nothing.
        if (
            handles
            and getattr(error, "errno", None) != errno.ECONNRESET
            and _has_unacknowledged_bytes(handles[-1])
        ):
            raise NeverArrived from None
        raise
    finally:
        _reused.reset(token)
        for handle in handles:
            handle.close()


def _has_unacknowledged_bytes(handle: socket.socket) -> bool:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return any(fcntl.ioctl(handle, termios.TIOCOUTQ, bytes(4)))
    return False
