"""The engine owns the cache and the decoders, and makes a pipeline for each request."""

import math
import secrets
import sys
import time
from collections.abc import Callable, Hashable

import xxhash

from fairlead.proxy.engine.pipeline import Pipeline
from fairlead.proxy.engine.workspace import CacheEntry, Lru, Workspace
from fairlead.proxy.media.pool import DecoderLimits, Decoders
from fairlead.sanitizers.media.jobs import Converter, Job, Unusable
from fairlead.sanitizers.profiles import DialectName

CACHE_BYTES = 256 << 20

# A decoder that crashed or ran out of time may do better later, but is not tried again on every request.
_FAULT_SECONDS = 300


class Engine:
    """Holds all that the pipeline remembers, in one cache. What it remembers only ever saves time."""

    def __init__(self, cache_bytes: int = CACHE_BYTES, decoders: Decoders | None = None) -> None:
        self.cache = Lru(cache_bytes)
        self.decoders = decoders or Decoders(DecoderLimits())
        # With a secret in every hash nobody can craft a collision.
        self._secret = secrets.randbits(64)

    def pipeline(self, body: bytes, dialect: DialectName, tenant: str = "") -> Pipeline:
        """Makes a pipeline. Tenants share no entry from a request, so none can plant one for another."""
        seed = xxhash.xxh3_64_intdigest(f"{dialect} {tenant}".encode(errors="replace"), self._secret)
        return self.seeded(body, dialect, seed)

    def seeded(
        self, body: bytes, dialect: DialectName, seed: int, exports: dict[Hashable, CacheEntry] | None = None
    ) -> Pipeline:
        """Makes a pipeline whose keys are those of another engine's pipeline with this seed."""
        space = Workspace(self.cache, seed, exports)
        return Pipeline(body, dialect, space, Conversions(self.decoders.run, space).converter)

    def converter(self) -> Converter:
        """Returns the media converter, for work outside a request."""
        return Conversions(self.decoders.run, Workspace(self.cache, self._secret)).converter

    def close(self) -> None:
        self.decoders.close()


class Conversions:
    """The rules' media converter. It gives one caller's cached replies first, then asks a decoder."""

    def __init__(self, decode: Callable[[Job], object], space: Workspace) -> None:
        self._decode, self._space = decode, space

    @property
    def converter(self) -> Converter:
        return Converter(self._ask)

    def _ask(self, job: Job) -> object:
        key = job.task, self._space.hash(job.data), job.arguments
        reply, good_until = self._space.peek(key) or (None, 0)
        if good_until < time.time():
            self._space.charge(sys.maxsize)  # Nobody knows how long a decoder will take.
            reply = self._decode(job)
            is_fault = isinstance(reply, Unusable) and reply.our_fault
            good_until = time.time() + _FAULT_SECONDS if is_fault else math.inf
            self._space.keep(key, (reply, good_until))
        if good_until != math.inf:
            self._space.note_fault()
        return reply
