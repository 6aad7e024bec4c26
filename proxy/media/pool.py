"""Runs each media job in a decoder process, within its limits."""

import signal
import sys
import threading
from dataclasses import dataclass

import msgspec

from fairlead.proxy.children import Child, IdleChildren, timer
from fairlead.proxy.media.converter import DecoderReply, Job, receive, send
from fairlead.sanitizers.media.jobs import CRASHED, NO_DECODER, TOO_SLOW

_SETTINGS = {"VIPS_CONCURRENCY": "1", "VIPS_DISC_THRESHOLD": "100g", "MALLOC_ARENA_MAX": "2"}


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

    def run(self, job: Job) -> DecoderReply:
        with self._slots:
            # A used decoder may have died of something other than this job.
            if (used := self._idle.take()) and (reply := self._run_on(used, job)).unusable != CRASHED:
                return reply
            # -B: a decoder may write no file, and that includes bytecode.
            module = "-B", "-m", "fairlead.proxy.media.worker"
            limits = str(self._limits.memory_bytes), str(self._limits.cpu_seconds)
            try:
                return self._run_on(Child([*module, *limits], _SETTINGS, self._limits.own_group), job)
            except OSError:
                return DecoderReply(unusable=NO_DECODER)

    def close(self) -> None:
        self._idle.close()

    def _run_on(self, decoder: Child, job: Job) -> DecoderReply:
        overdue = threading.Event()

        def time_out() -> None:
            overdue.set()
            decoder.kill()

        watchdog, is_reusable = timer(self._limits.wall_seconds, time_out), False
        try:
            send(decoder.input, job)
            reply = msgspec.msgpack.decode(receive(decoder.output), type=DecoderReply)
            is_reusable = not (reply.unusable and reply.unusable.our_fault)
        except (OSError, EOFError, msgspec.DecodeError):
            decoder.end()
            out_of_cpu = sys.platform != "win32" and decoder.process.returncode == -signal.SIGPROF
            reply = DecoderReply(unusable=TOO_SLOW if overdue.is_set() or out_of_cpu else CRASHED)
        finally:
            watchdog.cancel()
            if is_reusable:
                self._idle.add(decoder)
            else:
                decoder.end()
        return reply
