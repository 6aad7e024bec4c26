"""Child processes that start when there is work for them, and end when they have been idle for a while."""

import atexit
import gc
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

# All that a child inherits: what an interpreter may need in order to start.
_INHERITED = ("SYSTEMROOT", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONHOME")
_PIPE_BYTES = 1 << 20


def start_quickly() -> None:
    """Imports are most of a short process's time. They leave no garbage to collect, now or at exit."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Where rich is installed, structlog would load it for a renderer that we never use.
    sys.modules.setdefault("rich", None)  # type: ignore[arg-type]


class Child:
    """A Python module that runs in a process of its own, and is talked to through its standard streams."""

    def __init__(
        self, arguments: Sequence[str], variables: Mapping[str, str], own_group: bool = True
    ) -> None:
        """Starts the child. In its `own_group` it gets no Ctrl-C, and its own children die with it."""
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ} | dict(variables)
        environment["PYTHONPATH"] = os.pathsep.join(filter(os.path.isabs, sys.path))
        self._own_group = own_group and sys.platform != "win32"
        self.process = subprocess.Popen(
            [sys.executable, "-P", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # A complaint may quote the request.
            env=environment,
            cwd=os.path.abspath(os.sep),
            # Not a session of its own: Linux may share the CPU between sessions, whatever their priority.
            process_group=0 if self._own_group else None,
        )
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout
        if sys.platform == "linux":
            import fcntl

            for pipe in self.input, self.output:
                with suppress(OSError):  # The system may allow less.
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def kill(self) -> None:
        """Kills the child, from any thread. Whoever waits for its answer then finds its output closed."""
        if self._own_group and self.process.returncode is None:
            with suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()

    def end(self) -> None:
        self.kill()
        self.process.wait()
        for pipe in self.input, self.output:
            with suppress(OSError):
                pipe.close()


class IdleChildren:
    """The children that wait for work. The newest is taken first, so that the others can end."""

    def __init__(self, idle_seconds: float) -> None:
        self._idle_seconds = idle_seconds
        self._lock = threading.Lock()
        self._timers: dict[Child, threading.Timer] = {}

    def take(self) -> Child | None:
        with self._lock:
            if not self._timers:
                return None
            child, waiting = self._timers.popitem()
        waiting.cancel()
        return child

    def add(self, child: Child) -> None:
        with self._lock:
            self._timers[child] = timer(self._idle_seconds, lambda: self._retire(child))

    def close(self) -> None:
        while child := self.take():
            child.end()

    def _retire(self, child: Child) -> None:
        with self._lock:
            was_idle = self._timers.pop(child, None)
        if was_idle:
            child.end()


def timer(seconds: float, action: Callable[[], None]) -> threading.Timer:
    """Starts a timer that does not keep the process alive."""
    started = threading.Timer(seconds, action)
    started.daemon = True
    started.start()
    return started
