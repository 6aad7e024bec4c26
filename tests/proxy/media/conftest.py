import pytest

from fairlead.proxy.media.cache import ReplyCache
from fairlead.proxy.media.converter import WorkerConverter, shared_converter
from fairlead.proxy.media.pool import Pool, WorkerLimits


@pytest.fixture
def converter():
    return shared_converter()


@pytest.fixture
def new_converter():
    """Makes converters with a cache and workers of their own."""
    pools = []

    def make(cache_bytes=1 << 24, **limits):
        pools.append(Pool(WorkerLimits(**limits)))
        return WorkerConverter(pools[-1], ReplyCache(cache_bytes))

    yield make
    for pool in pools:
        pool.close()
