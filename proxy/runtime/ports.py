"""Listening on a port, and finding out who else does."""

import contextlib
import errno
import os
import socket
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from fairlead.proxy.config.errors import UserError

BACKLOG = 4096


def bind(host: str, port: int) -> list[socket.socket]:
    """Returns a listening socket for each address of the host, all on one port."""
    sockets: list[socket.socket] = []
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        for family, address in dict.fromkeys((info[0], info[4][0]) for info in sorted(found)):
            try:
                sockets.append(socket.create_server((address, port), family=family, backlog=BACKLOG))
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
    return origin_at(*listener.getsockname()[:2])


def origin_at(host: str, port: int) -> str:
    """Returns the URL at which this machine reaches what listens there."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host.strip("[]"))
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def who_answers(origin: str, seconds: float = 8) -> str | None:
    """Returns "Fairlead" or "something else", or None if nothing listens there."""
    connect = HTTPSConnection if origin.startswith("https:") else HTTPConnection
    try:
        with contextlib.closing(connect(urlsplit(origin).netloc, timeout=seconds)) as connection:
            connection.request("GET", "/healthz")
            server = connection.getresponse().getheader("server")
    except (HTTPException, ConnectionResetError, TimeoutError):
        server = None
    except (OSError, ValueError):
        return None
    return "Fairlead" if server == "fairlead" else "something else"
