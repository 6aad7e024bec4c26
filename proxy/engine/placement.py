"""Decides where a request's work runs: on the event loop if little of it is new, else in a worker process."""

import asyncio
import contextlib
import math
import os
import pickle
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from fairlead.proxy.children import Child, IdleChildren
from fairlead.proxy.engine.engine import Engine
from fairlead.proxy.engine.pipeline import Pipeline
from fairlead.proxy.engine.workspace import OverAllowance

T = TypeVar("T")

# The work of reading this many new bytes takes the loop about 10 ms.
LOOP_ALLOWANCE = 640 << 10
WORKERS = 4
_IDLE_SECONDS = 60
_NICENESS = 5


class Placement:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._idle = IdleChildren(_IDLE_SECONDS)
        # A thread waits on each busy worker's pipes. A task that is cancelled in the queue never starts.
        self._threads = ThreadPoolExecutor(WORKERS, "fairlead-worker")

    async def run(
        self,
        pipeline: Pipeline,
        task: Callable[[Pipeline], T],
        in_a_worker: Callable[[Pipeline], T] | None = None,
    ) -> T:
        """Returns what the task gives, wherever it runs. `in_a_worker` may do more instead, to save a trip.

        What the loop did before it gave up stays in the cache, and so does what a worker finds out. So the
        conversation's next request runs on the loop.
        """
        pipeline.space.allowance = LOOP_ALLOWANCE
        try:
            return task(pipeline)
        except OverAllowance:
            pass
        finally:
            pipeline.space.allowance = math.inf
        loop = asyncio.get_running_loop()
        job = _WorkerJob(pipeline, in_a_worker or task, self._idle)
        try:
            answer: T | Exception = await loop.run_in_executor(self._threads, job.run)
        except asyncio.CancelledError:
            # Tasks that were cancelled together leave the queue first, or the freed thread would start one.
            loop.call_soon(job.cancel)
            raise
        if not isinstance(answer, Exception):
            return answer
        try:
            raise answer
        finally:
            del answer  # Its traceback holds this frame, and the cycle would hold the body.

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._idle.close()
        self.engine.close()


def _new_worker() -> Child:
    """Starts a worker, which yields the CPU to the proxy even while it loads."""
    worker = Child(["-m", "fairlead.proxy.engine.worker"], {})
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, worker.process.pid, os.nice(0) + _NICENESS)
    return worker


class _WorkerJob:
    """One task on its way to a worker and back."""

    def __init__(self, pipeline: Pipeline, task: Callable[[Pipeline], object], idle: IdleChildren) -> None:
        self._pipeline, self._task, self._idle = pipeline, task, idle
        self._lock = threading.Lock()
        self._worker: Child | None = None
        self._is_cancelled = False

    def run(self) -> Any:
        used = self._idle.take()
        if used:
            # A used worker may have died of something other than this task, and so may a new one.
            with contextlib.suppress(OSError, EOFError):
                return self._run_on(used)
        with contextlib.suppress(OSError, EOFError):
            return self._run_on_new_worker()
        return self._run_on_new_worker()

    def _run_on_new_worker(self) -> Any:
        return None if self._is_cancelled else self._run_on(_new_worker())

    def cancel(self) -> None:
        with self._lock:
            self._is_cancelled = True
            if self._worker:
                self._worker.kill()

    def _run_on(self, worker: Child) -> Any:
        pipeline = self._pipeline
        try:
            self._hold(worker)
            request = pipeline.body, pipeline.dialect, pipeline.space.seed, pipeline.known_split, self._task
            pickle.dump(request, worker.input, pickle.HIGHEST_PROTOCOL)
            worker.input.flush()
            load = pickle.Unpickler(worker.output).load
            for _ in range(load()):
                pipeline.space.keep_all(zip(*load(), strict=True))
            answer = load()
            self._hold(None)
        except BaseException:
            worker.end()
            raise
        self._idle.add(worker)
        return answer

    def _hold(self, worker: Child | None) -> None:
        with self._lock:
            if self._is_cancelled:
                raise EOFError
            self._worker = worker
