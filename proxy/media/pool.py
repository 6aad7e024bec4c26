"""Starting, watching and ending media workers."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from fairlead.proxy.media.wire import Job, Reply, receive, send
from fairlead.sanitizers.media.refusals import CRASHED, TOO_SLOW

# All that a worker inherits: what an interpreter may need in order to start.
_INHERITED = ("SYSTEMROOT", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONHOME")
_SETTINGS = {"VIPS_CONCURRENCY": "1", "VIPS_DISC_THRESHOLD": "100g", "MALLOC_ARENA_MAX": "2"}


@dataclass(frozen=True, slots=True)
class WorkerLimits:
    # Two, so that one slow file does not hold up everybody's.
    processes: int = 2
    memory_bytes: int = 2 << 30
    # For each job. CPU time is the real limit, since it does not depend on how busy the machine is.
    cpu_seconds: float = 30
    wall_seconds: float = 90
    idle_seconds: float = 60


class Pool:
    """Workers start when a job needs one, and end when they have been idle for a while."""

    def __init__(self, limits: WorkerLimits) -> None:
        self._limits = limits
        self._slots = threading.Semaphore(limits.processes)
        self._lock = threading.Lock()
        self._idle: dict[_Worker, threading.Timer] = {}

    def run(self, job: Job) -> Reply:
        """Raises OSError if no process can be started."""
        with self._slots:
            if worker := self._take_idle():
                reply = self._run_on(worker, job)
                # A used worker may have died of something other than this job.
                if reply.unusable != CRASHED:
                    return reply
            return self._run_on(_Worker(self._limits), job)

    def close(self) -> None:
        while worker := self._take_idle():
            worker.end()

    def _run_on(self, worker: "_Worker", job: Job) -> Reply:
        try:
            reply = worker.ask(job)
        except BaseException:
            worker.end()
            raise
        if reply.unusable and reply.unusable.our_fault:
            worker.end()
        else:
            with self._lock:
                self._idle[worker] = timer = _timer(self._limits.idle_seconds, lambda: self._retire(worker))
                timer.start()
        return reply

    def _take_idle(self) -> "_Worker | None":
        with self._lock:
            if not self._idle:
                return None
            worker, timer = self._idle.popitem()
        timer.cancel()
        return worker

    def _retire(self, worker: "_Worker") -> None:
        with self._lock:
            was_idle = self._idle.pop(worker, None)
        if was_idle:
            worker.end()


class _Worker:
    def __init__(self, limits: WorkerLimits) -> None:
        self._wall_seconds = limits.wall_seconds
        self._overdue = False
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ} | _SETTINGS
        environment["PYTHONPATH"] = os.pathsep.join(filter(os.path.isabs, sys.path))
        arguments = (str(limits.memory_bytes), str(limits.cpu_seconds))
        self._process = subprocess.Popen(
            # -B: a worker may write no file, and that includes bytecode.
            [sys.executable, "-B", "-P", "-m", "fairlead.proxy.media.worker", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # Decoders quote the file in their complaints.
            env=environment,
            cwd=os.path.abspath(os.sep),
            start_new_session=True,  # Ctrl-C is for the proxy, which still has requests to finish.
        )

    def ask(self, job: Job) -> Reply:
        process = self._process
        assert process.stdin and process.stdout
        watchdog = _timer(self._wall_seconds, self._time_out)
        watchdog.start()
        try:
            send(process.stdin, job)
            return msgspec.msgpack.decode(receive(process.stdout), type=Reply)
        except (OSError, EOFError, msgspec.DecodeError):
            self.end()
            out_of_cpu = sys.platform != "win32" and process.returncode == -signal.SIGPROF
            return Reply(unusable=TOO_SLOW if self._overdue or out_of_cpu else CRASHED)
        finally:
            watchdog.cancel()

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()

    def _time_out(self) -> None:
        self._overdue = True
        self._process.kill()


def _timer(seconds: float, action: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    return timer
