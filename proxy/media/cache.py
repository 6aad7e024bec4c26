"""Replies by job, bounded in bytes. A job that several threads ask for at once is done once."""

import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future

from fairlead.proxy.media.wire import Reply

_ENTRY_BYTES = 600


class ReplyCache:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0
        self._lock = threading.Lock()
        self._done: OrderedDict[Hashable, Reply] = OrderedDict()
        self._running: dict[Hashable, Future[Reply]] = {}

    def peek(self, key: Hashable) -> Reply | None:
        with self._lock:
            return self._touch(key)

    def get(self, key: Hashable, compute: Callable[[], Reply]) -> Reply:
        """If `compute` raises, so does everyone who waited for it, and nothing is kept."""
        ours: Future[Reply] = Future()
        with self._lock:
            if reply := self._touch(key):
                return reply
            running = self._running.setdefault(key, ours)
        if running is ours:
            try:
                ours.set_result(self._keep(key, compute()))
            except BaseException as error:
                ours.set_exception(error)
            finally:
                with self._lock:
                    del self._running[key]
        return running.result()

    def _touch(self, key: Hashable) -> Reply | None:
        if reply := self._done.get(key):
            self._done.move_to_end(key)
        return reply

    def _keep(self, key: Hashable, reply: Reply) -> Reply:
        if _size(reply) <= self._max_bytes:
            with self._lock:
                self._done[key] = reply
                self._bytes += _size(reply)
                while self._bytes > self._max_bytes:
                    self._bytes -= _size(self._done.popitem(last=False)[1])
        return reply


def _size(reply: Reply) -> int:
    return _ENTRY_BYTES + sys.getsizeof(reply.picture.data if reply.picture else reply.pdf or reply.text)
