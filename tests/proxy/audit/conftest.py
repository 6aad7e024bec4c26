import pytest

from tests.postgres import database_url, postgres  # noqa: F401
from tests.proxy.audit.support import Store


@pytest.fixture
async def open_store(tmp_path):
    """Starts a process's worth of the audit store. Those that share `folder` are workers of one proxy."""
    stores = []

    async def start(folder="data", **settings):
        stores.append(store := Store(data_dir=tmp_path / folder, **settings))
        await store.audit.start()
        return store

    yield start
    for store in stores:
        await store.audit.close()


@pytest.fixture
async def store(open_store, database_url):  # noqa: F811
    return await open_store(database_url=database_url, keep_originals=True)
