"""A worker process: it runs the pipeline on bodies that are too new or too heavy for the event loop.

It speaks pickle with the proxy, which is safe because it runs no native decoder: those are its children.
"""

import gc
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Hashable
from contextlib import suppress
from typing import IO

from fairlead.proxy.engine.engine import Engine
from fairlead.proxy.engine.workspace import CacheEntry
from fairlead.proxy.media.pool import DecoderLimits, Decoders
from fairlead.sanitizers.bounds import UnreadableRequest

# Mostly it keeps converted images, for a search that sends one body many times.
CACHE_BYTES = 32 << 20
# The proxy unpickles this many entries at a time, and its loop runs in between.
_BATCH = 500
# The entries of a history that is too long for the loop even when it is known would be of no use there.
_MOST_ENTRIES = 32_000


def main() -> None:
    if sys.platform != "win32":
        threading.Thread(target=_exit_with, args=[os.getppid()], daemon=True).start()
    engine = Engine(CACHE_BYTES, Decoders(DecoderLimits(processes=1, own_group=False)))
    # The pipeline makes no cycles to speak of, so they are collected between jobs.
    gc.disable()
    gc.freeze()
    with suppress(EOFError, BrokenPipeError):
        while True:
            _answer(engine, sys.stdin.buffer, sys.stdout.buffer)
            gc.collect(0)


def _exit_with(proxy: int) -> None:
    """Kills this worker once the proxy is gone, which it would not notice while it is busy."""
    while os.getppid() == proxy:
        time.sleep(1)
    os.killpg(os.getpid(), signal.SIGKILL)  # Its decoder is in its group.


def _answer(engine: Engine, jobs: IO[bytes], replies: IO[bytes]) -> None:
    body, dialect, seed, split, task = pickle.load(jobs)
    exports: dict[Hashable, CacheEntry] = {}
    pipeline = engine.seeded(body, dialect, seed, exports)
    pipeline.known_split = split
    try:
        answer = task(pipeline)
    except UnreadableRequest as error:
        answer = error
    except Exception as error:
        answer = RuntimeError(type(error).__name__)  # Its own text may quote the request.
    del body, split, pipeline
    entries = list(exports.values()) if len(exports) <= _MOST_ENTRIES else []
    batches = range(0, len(entries), _BATCH)
    # With one pickler, a change that stands in the answer and in an entry is sent once.
    pickler = pickle.Pickler(replies, pickle.HIGHEST_PROTOCOL)
    pickler.dump(len(batches))
    for start in batches:
        pickler.dump(tuple(zip(*entries[start : start + _BATCH], strict=True)))
    pickler.dump(answer)
    replies.flush()
    engine.cache.put_all(exports.values())


if __name__ == "__main__":
    main()
