"""Several processes that accept from the same listening sockets, and the parent that keeps them alive.

Workers are forked, so a replacement starts at once and with the last good settings, whatever the config
file holds by then. The sockets stay open in the parent, so no waiting connection is lost with a worker.
"""

import contextlib
import multiprocessing
import os
import queue
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path

import structlog

from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.routes import build_routes
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.gateway.metrics import share_between_workers
from fairlead.proxy.records.log import configure_logging, flush_log
from fairlead.proxy.runtime.app import Reread, as_reloaded

log = structlog.get_logger()

_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD}
# A worker that dies younger than this is replaced after a pause, which doubles up to the same length.
_YOUNG_SECONDS = 5.0
_FIRST_PAUSE_SECONDS = 0.1
# What a worker gets beyond the grace period to flush its records.
_FLUSH_SECONDS = 20.0


@dataclass
class _WorkerSlot:
    number: int
    process: BaseProcess | None = None
    # When the process started or, while the slot is empty, when the next one may.
    starts_at: float = 0
    pause: float = 0


class Supervisor:
    """Runs `work(settings, number)` in each worker, and passes SIGTERM, SIGINT and SIGHUP on to them."""

    def __init__(
        self,
        work: Callable[[Settings, int], None],
        settings: Settings,
        sockets: Sequence[socket.socket],
        reread: Reread,
    ) -> None:
        self._work, self._settings, self._sockets, self._reread = work, settings, sockets, reread
        self._slots = [_WorkerSlot(number) for number in range(settings.workers)]
        # The workers share their metrics through files.
        self._metrics_folder = Path(tempfile.mkdtemp(prefix="fairlead-metrics-"))
        self._signals: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._deadline: float | None = None
        self._failed = False
        # Only the parent holds the writing end, so a read ends when the parent dies.
        self._parent_alive_read, self._parent_alive_write = socket.socketpair()

    def run(self) -> int:
        """Returns the exit status once every worker has stopped."""
        for number in _SIGNALS:
            signal.signal(number, lambda received, _: self._signals.put(received))
        with self._parent_alive_read, self._parent_alive_write:
            while self._deadline is None or self._running():
                self._supervise_once()
        shutil.rmtree(self._metrics_folder, ignore_errors=True)
        return int(self._failed)

    def _running(self) -> list[BaseProcess]:
        return [slot.process for slot in self._slots if slot.process]

    def _supervise_once(self) -> None:
        for slot in self._slots:
            if self._deadline is None and slot.process is None and slot.starts_at <= time.monotonic():
                self._start(slot)
        with contextlib.suppress(queue.Empty):
            number = self._signals.get(timeout=0.25)
            if number != signal.SIGCHLD:  # That one only ends the wait.
                self._forward_signal(number)
        for slot in self._slots:
            if slot.process and not slot.process.is_alive():
                self._note_exit(slot, slot.process)
        if self._deadline is not None and time.monotonic() > self._deadline:
            for process in self._running():
                process.kill()

    def _forward_signal(self, number: int) -> None:
        if number == signal.SIGHUP:
            # Each worker reads the file too, and logs what is wrong with it.
            with contextlib.suppress(UserError):
                fresh = as_reloaded(self._settings, self._reread())
                build_routes(fresh)
                self._settings = fresh
        elif self._deadline is None:
            self._deadline = time.monotonic() + self._settings.grace_seconds + _FLUSH_SECONDS
            for listener in self._sockets:
                listener.close()
        for process in self._running():
            if process.pid:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, number)

    def _start(self, slot: _WorkerSlot) -> None:
        process = multiprocessing.get_context("fork").Process(target=self._become_worker, args=(slot.number,))
        # A signal that arrives now must not run the parent's handler in the child.
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        try:
            process.start()
        except OSError as error:
            log.error("worker_not_started", worker=slot.number, error=str(error))
            slot.starts_at = time.monotonic() + _YOUNG_SECONDS
        else:
            log.info("worker_started", worker=slot.number, pid=process.pid)
            slot.process, slot.starts_at = process, time.monotonic()
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)

    def _note_exit(self, slot: _WorkerSlot, process: BaseProcess) -> None:
        if self._deadline is None or process.exitcode not in (0, -signal.SIGTERM, -signal.SIGINT):
            log.error("worker_died", worker=slot.number, pid=process.pid, exit_code=process.exitcode)
            self._failed = self._deadline is not None
        process.close()
        young = time.monotonic() - slot.starts_at < _YOUNG_SECONDS
        slot.pause = min(max(2 * slot.pause, _FIRST_PAUSE_SECONDS), _YOUNG_SECONDS) if young else 0
        slot.process, slot.starts_at = None, time.monotonic() + slot.pause

    def _become_worker(self, number: int) -> None:
        # In its own group a worker hears Ctrl-C once, from the parent, and not also from the terminal.
        os.setpgid(0, 0)
        for handled in _SIGNALS:
            signal.signal(handled, signal.SIG_DFL)
        # SIGHUP waits until the worker can act on it.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS - {signal.SIGHUP})
        self._parent_alive_write.close()
        threading.Thread(target=self._follow_parent, name="parent-watch", daemon=True).start()
        configure_logging()
        share_between_workers(self._metrics_folder, number)
        try:
            self._work(self._settings, number)
        except UserError as error:
            log.error("worker_not_started", worker=number, error=str(error))
            sys.exit(2)
        finally:
            flush_log()

    def _follow_parent(self) -> None:
        self._parent_alive_read.recv(1)
        os.kill(os.getpid(), signal.SIGTERM)
