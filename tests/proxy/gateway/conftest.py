import pytest

from tests.proxy.gateway.services import Valkey


@pytest.fixture
async def valkey(tmp_path):
    server = Valkey(tmp_path)
    await server.start()
    yield server
    server.stop()
