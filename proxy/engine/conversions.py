"""The media converter that the rules get: one caller's cached replies first, then a decoder process."""

import math
import sys
import time
from collections.abc import Callable

from fairlead.proxy.engine.workspace import Workspace
from fairlead.proxy.media.converter import Job, JobConverter, Reply

# A decoder that crashed or ran out of time may do better later, but is not tried again on every request.
_FAULT_SECONDS = 300


class Conversions:
    def __init__(self, decode: Callable[[Job], Reply], space: Workspace) -> None:
        self._decode, self._space = decode, space

    @property
    def converter(self) -> JobConverter:
        return JobConverter(self._ask)

    def _ask(self, job: Job) -> Reply:
        key = job.task, self._space.hash(job.data), job.limits, job.pages
        reply, good_until = self._space.peek(key) or (None, 0)
        if reply is None or good_until < time.time():
            self._space.charge(sys.maxsize)  # Nobody knows how long a decoder will take.
            reply = self._decode(job)
            is_fault = reply.unusable is not None and reply.unusable.our_fault
            good_until = time.time() + _FAULT_SECONDS if is_fault else math.inf
            self._space.keep(key, (reply, good_until))
        if good_until != math.inf:
            self._space.note_fault()
        return reply
