"""The `Converter` that rules are given: headers first, then the cache, then a worker process."""

import atexit
import hashlib
import os
from dataclasses import dataclass, replace
from typing import TypeVar

from fairlead.proxy.media.cache import ReplyCache
from fairlead.proxy.media.pool import Pool, WorkerLimits
from fairlead.proxy.media.wire import Job, Reply
from fairlead.sanitizers.effort import WouldBlock
from fairlead.sanitizers.media.jobs import Converter, ImageLimits, PdfFacts, Picture, Unusable
from fairlead.sanitizers.media.refusals import CRASHED, NO_DECODER, screen_image, screen_pdf

CACHE_BYTES = 128 << 20

_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class WorkerConverter:
    pool: Pool
    cache: ReplyCache
    # If false, a job that is not cached raises WouldBlock.
    wait: bool = True

    def check_image(self, data: bytes) -> Unusable | None:
        return self._do(Job("check_image", data)).unusable

    def fit_image(self, data: bytes, limits: ImageLimits) -> Picture | Unusable:
        reply = self._do(Job("fit_image", data, limits=limits))
        return _either(reply.picture, reply)

    def inspect_pdf(self, data: bytes) -> PdfFacts | Unusable:
        reply = self._do(Job("inspect_pdf", data))
        return _either(reply.facts, reply)

    def first_pages(self, data: bytes, pages: int) -> bytes | Unusable:
        reply = self._do(Job("first_pages", data, pages=pages))
        return _either(reply.pdf, reply)

    def pdf_text(self, data: bytes) -> str | Unusable:
        reply = self._do(Job("pdf_text", data))
        return _either(reply.text, reply)

    def _do(self, job: Job) -> Reply:
        # Callers share the cache, so the hash must be one that nobody can collide.
        key = (job.task, hashlib.sha256(job.data).digest(), job.limits, job.pages)
        if reply := self.cache.peek(key):
            return reply
        screen = screen_image if job.task.endswith("_image") else screen_pdf
        if unusable := screen(job.data):
            return Reply(unusable=unusable)
        if not self.wait:
            raise WouldBlock
        try:
            return self.cache.get(key, lambda: self.pool.run(job))
        except OSError:
            return Reply(unusable=NO_DECODER)


def _either(value: _T | None, reply: Reply) -> _T | Unusable:
    return (reply.unusable or CRASHED) if value is None else value


def shared_converter(wait: bool = True) -> Converter:
    """This process's converter, for any thread. No worker starts until a file has to be decoded."""
    return _shared[wait]


def _start_afresh() -> None:
    converter = WorkerConverter(Pool(WorkerLimits()), ReplyCache(CACHE_BYTES))
    _shared.update({True: converter, False: replace(converter, wait=False)})


_shared: dict[bool, WorkerConverter] = {}
_start_afresh()
atexit.register(lambda: _shared[True].pool.close())
if hasattr(os, "register_at_fork"):
    # A forked child must not talk to its parent's workers.
    os.register_at_fork(after_in_child=_start_afresh)
