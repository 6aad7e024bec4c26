"""Runs each media job in a decoder process, within its limits.

A job and its reply travel as MessagePack, each after its length. They are never pickled: the decoder reads
hostile files, so its replies are checked like any other input.
"""

import signal
import sys
import threading
from dataclasses import dataclass
from typing import IO, get_type_hints

import msgspec

from fairlead.proxy.children import Child, IdleChildren, timer
from fairlead.sanitizers.media.jobs import CRASHED, NO_DECODER, TOO_SLOW, Converter, Job, Unusable

_SETTINGS = {"VIPS_CONCURRENCY": "1", "VIPS_DISC_THRESHOLD": "100g", "MALLOC_ARENA_MAX": "2"}
_MAX_MESSAGE_BYTES = 1 << 30


@dataclass(frozen=True, slots=True)
class DecoderLimits:
    # Two, so that one slow file does not hold up everybody's.
    processes: int = 2
    memory_bytes: int = 2 << 30
    # For each job. CPU time is the real limit, since it does not depend on how busy the machine is.
    cpu_seconds: float = 30
    wall_seconds: float = 90
    idle_seconds: float = 60
    # False where the decoders are to be killed together with the process that starts them.
    own_group: bool = True


class Decoders:
    def __init__(self, limits: DecoderLimits) -> None:
        self._limits = limits
        self._slots = threading.Semaphore(limits.processes)
        self._idle = IdleChildren(limits.idle_seconds)

    def run(self, job: Job) -> object:
        with self._slots:
            # A used decoder may have died of something other than this job.
            if (used := self._idle.take()) and (reply := self._run_on(used, job)) != CRASHED:
                return reply
            # -B: a decoder may write no file, and that includes bytecode.
            module = "-B", "-m", "fairlead.proxy.media.worker"
            limits = str(self._limits.memory_bytes), str(self._limits.cpu_seconds)
            try:
                return self._run_on(Child([*module, *limits], _SETTINGS, self._limits.own_group), job)
            except OSError:
                return NO_DECODER

    def close(self) -> None:
        self._idle.close()

    def _run_on(self, decoder: Child, job: Job) -> object:
        expected = get_type_hints(getattr(Converter, job.task))["return"]
        overdue = threading.Event()

        def time_out() -> None:
            overdue.set()
            decoder.kill()

        watchdog, is_reusable = timer(self._limits.wall_seconds, time_out), False
        try:
            send(decoder.input, job)
            reply = msgspec.msgpack.decode(receive(decoder.output), type=expected)
            is_reusable = not (isinstance(reply, Unusable) and reply.our_fault)
        except (OSError, EOFError, msgspec.DecodeError):
            decoder.end()
            out_of_cpu = sys.platform != "win32" and decoder.process.returncode == -signal.SIGPROF
            reply = TOO_SLOW if overdue.is_set() or out_of_cpu else CRASHED
        finally:
            watchdog.cancel()
            if is_reusable:
                self._idle.add(decoder)
            else:
                decoder.end()
        return reply


def send(pipe: IO[bytes], message: object) -> None:
    encoded = msgspec.msgpack.encode(message)
    pipe.write(len(encoded).to_bytes(8))
    pipe.write(encoded)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    """Returns the next message, still encoded. Raises EOFError if the other side is gone or garbled."""
    size = int.from_bytes(pipe.read(8))
    if not 0 < size <= _MAX_MESSAGE_BYTES:
        raise EOFError
    encoded = pipe.read(size)
    if len(encoded) < size:
        raise EOFError
    return encoded
