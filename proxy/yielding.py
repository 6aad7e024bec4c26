"""Keeps busy threads from starving the event loop.

Python shares its interpreter evenly, and the loop gives it up at every system call. Beside a few busy
threads the loop would fall behind for as long as they run. So they work one slice for each of its rounds.
"""

import asyncio
import contextlib
import contextvars
import threading
from collections.abc import Callable
from time import perf_counter
from typing import TypeVar

from fairlead.sanitizers.effort import on_giving_way

T = TypeVar("T")

_SLICE_SECONDS = 0.001
# A loop that never rests slows a thread down, but does not stop it.
_LONGEST_WAIT_SECONDS = 0.02


def yielding(work: Callable[[], T]) -> Callable[[], T]:
    """Call it on the loop, and its result in a thread. `work` waits its turn wherever it calls `give_way`."""
    loop, due = asyncio.get_running_loop(), 0.0

    def wait_for_a_round() -> None:
        nonlocal due
        if perf_counter() < due:
            return
        (turn := threading.Lock()).acquire()
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(turn.release)
            turn.acquire(timeout=_LONGEST_WAIT_SECONDS)
        due = perf_counter() + _SLICE_SECONDS

    def run() -> T:
        nonlocal due
        due = perf_counter() + _SLICE_SECONDS
        on_giving_way.set(wait_for_a_round)
        return work()

    return lambda: contextvars.Context().run(run)
