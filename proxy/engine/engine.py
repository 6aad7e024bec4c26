"""The engine owns the cache and the decoders, and makes a pipeline for each request."""

import secrets
from collections.abc import Hashable

import xxhash

from fairlead.proxy.engine.conversions import Conversions
from fairlead.proxy.engine.lru import CacheEntry, Lru
from fairlead.proxy.engine.pipeline import Pipeline
from fairlead.proxy.engine.workspace import Workspace
from fairlead.proxy.media.pool import DecoderLimits, Decoders
from fairlead.sanitizers.media.jobs import Converter
from fairlead.sanitizers.profiles import DialectName

CACHE_BYTES = 256 << 20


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
