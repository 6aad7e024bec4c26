"""Work beside the requests: calls that block, and services that are polled."""

import asyncio
import contextlib
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

import structlog

T = TypeVar("T")

# Loading the database's libraries competes for the interpreter, so the server gets to be ready first.
HEAD_START_SECONDS = 0.15

log = structlog.get_logger()


async def detached(work: Callable[..., T], *arguments: object) -> T:
    """Runs it in a thread of its own. Python waits for an executor's at exit, and ours may hang."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work(*arguments))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=run, name="audit", daemon=True).start()
    return await asyncio.wrap_future(future)


async def wait_for(event: asyncio.Event, seconds: float) -> bool:
    """Returns whether the event was set in time."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


class Poller:
    """Calls `poll` over and over. It must not raise, and returns the seconds until its next call.

    Setting `wake` brings that call forward, but no more often than once in `gap` seconds.
    """

    def __init__(self, poll: Callable[[], Awaitable[float]], gap: float = 0) -> None:
        self._poll, self._gap = poll, gap
        self.wake, self._next_done = asyncio.Event(), asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def start(self, delay: float = 0) -> None:
        self._task = self._task or asyncio.create_task(self._run(delay))

    def stop(self) -> None:
        """Whoever waits in `refresh` goes on."""
        if self._task:
            self._task.cancel()
        self._task = None
        self._next_done.set()

    async def refresh(self, seconds: float) -> bool:
        """Waits for a call that begins after this one. Returns whether it ended in time."""
        self.wake.set()
        return self._task is not None and await wait_for(self._next_done, seconds)

    async def _run(self, pause: float) -> None:
        while True:
            was_woken = await wait_for(self.wake, pause)
            self.wake.clear()
            done, self._next_done = self._next_done, asyncio.Event()
            try:
                pause = await self._poll()
            finally:
                done.set()
            if was_woken:
                await asyncio.sleep(self._gap)


class Health:
    """Whether a service answers. The log gets one event when it stops, and one when it is back."""

    def __init__(self, lost_event: str, back_event: str, **details: str) -> None:
        self._lost_event, self._back_event, self._details = lost_event, back_event, details
        self.is_up = True

    def failed(self, cause: str) -> None:
        if self.is_up:
            log.error(self._lost_event, **self._details, error=cause)
        self.is_up = False

    def answered(self) -> None:
        if not self.is_up:
            log.info(self._back_event, **self._details)
        self.is_up = True
