"""Runs the pipeline on the event loop when that is quick, and in a thread when it is not."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fairlead.proxy.yielding import yielding
from fairlead.sanitizers.effort import WouldBlock

T = TypeVar("T")

# Even known bytes must be hashed and joined, which past this size would hold up other requests.
_LARGEST_INLINE = 4 << 20
# Threads of our own, since those that wait for a conversion must not keep name look-ups waiting.
_threads = ThreadPoolExecutor(16, "fairlead-pipeline")


async def without_blocking(work: Callable[[bool], T], size: int) -> T:
    """`work` is told whether it must be quick."""
    if size <= _LARGEST_INLINE:
        try:
            return work(True)
        except WouldBlock:
            pass
    return await in_a_thread(lambda: work(False))


async def in_a_thread(work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_threads, yielding(work))
