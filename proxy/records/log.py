"""The log: JSON lines, or readable text on a terminal. A blocked stdout never blocks the caller."""

import atexit
import contextlib
import json
import logging
import os
import select
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable

import msgspec
import structlog
from structlog.typing import EventDict, WrappedLogger

from fairlead.proxy.records.readable import render_text

MAX_WAITING_BYTES = 8 << 20
# Lines are gathered for this long, so that a busy proxy does not switch threads for each one.
_GATHER_SECONDS = 0.05


class LogWriter:
    """Writes lines from a thread of its own. Lines past `limit` waiting bytes are dropped and counted."""

    def __init__(self, fd: int, on_loss: Callable[[int], None], limit: int = MAX_WAITING_BYTES) -> None:
        self.lost = 0
        self._fd, self._on_loss, self._limit = fd, on_loss, limit
        self._lines: deque[bytes] = deque()
        self._waiting = 0
        self._changed = threading.Condition(threading.RLock())
        threading.Thread(target=self._run, name="log", daemon=True).start()

    def msg(self, line: bytes) -> None:
        with self._changed:
            if self._waiting > self._limit:
                self.lost += 1
                return
            if not self._waiting:
                self._changed.notify_all()
            self._lines.append(line)
            self._waiting += len(line)

    debug = info = warning = error = critical = exception = msg

    def flush(self, timeout: float = 2) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._waiting, timeout)

    def _run(self) -> None:
        reported = 0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
            time.sleep(_GATHER_SECONDS)
            lines = [self._lines.popleft() for _ in range(len(self._lines))]
            written = self._write(b"".join(lines))
            with self._changed:
                self._waiting -= sum(map(len, lines))
                if not written:
                    self.lost += len(lines)
                elif self.lost > reported:
                    unreported, reported = self.lost - reported, self.lost
                    self._on_loss(unreported)
                self._changed.notify_all()

    def _write(self, data: bytes) -> bool:
        rest = memoryview(data)
        self._lock(True)
        try:
            while rest:
                try:
                    rest = rest[os.write(self._fd, rest) :]
                except BlockingIOError:
                    select.select([], [self._fd], [])
        except OSError:
            return False
        finally:
            self._lock(False)
        return True

    def _lock(self, take: bool) -> None:
        """Locks or unlocks stdout, which workers share, since a long write to a pipe is not atomic."""
        if sys.platform != "win32":
            import fcntl

            # Not os.lockf: its range starts at the file's offset, which the write moves.
            with contextlib.suppress(OSError):
                fcntl.lockf(self._fd, fcntl.LOCK_EX if take else fcntl.LOCK_UN)


_writer: LogWriter | None = None


def configure_logging(fd: int = 1, *, readable: bool | None = None, level: int = logging.INFO) -> LogWriter:
    """Sends structlog's and the standard library's events to `fd`. Call it once in each process."""
    global _writer
    terminal = os.isatty(fd)
    colour = terminal and "NO_COLOR" not in os.environ
    as_text = terminal if readable is None else readable

    def render(_: WrappedLogger, level: str, event: EventDict) -> bytes:
        if as_text:
            return render_text(level, event, colour).encode(errors="backslashreplace") + b"\n"
        return _render_json({"timestamp": _now(), "level": level, "event": None, **event})

    writer = _writer = LogWriter(fd, _report_loss)
    structlog.configure(
        processors=[structlog.processors.format_exc_info, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: writer,
    )
    logging.basicConfig(handlers=[_LibraryHandler()], level=logging.WARNING, force=True)
    atexit.register(writer.flush)
    return writer


def flush_log() -> None:
    """Waits briefly for waiting lines. A normal exit does this by itself."""
    if _writer:
        _writer.flush()


def lost_log_lines() -> int:
    return _writer.lost if _writer else 0


def _report_loss(lines: int) -> None:
    structlog.get_logger().error("log_lines_lost", lines=lines, cause="stdout was blocked or full")


def _now() -> str:
    now = time.time()
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1000):03}Z"


_encode = msgspec.json.Encoder(enc_hook=str).encode


def _render_json(event: EventDict) -> bytes:
    try:
        return _encode(event) + b"\n"
    except UnicodeEncodeError:
        # This encoder escapes the lone surrogates that undecodable paths and headers turn into.
        return json.dumps(event, default=str).encode() + b"\n"


class _LibraryHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        details = {"logger": record.name, "message": record.getMessage().partition("\n")[0]}
        if record.exc_info and (error := record.exc_info[1]):
            # Not the error's text: HTTP parsers quote the offending line, which may hold a key.
            details["error"] = type(error).__name__
            details["exception"] = "".join(traceback.format_tb(error.__traceback__))
        level = logging.ERROR if record.levelno >= logging.ERROR else logging.WARNING
        structlog.get_logger().log(level, "library_message", **details)
