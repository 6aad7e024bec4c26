import pytest

from tests.postgres import database_url, postgres  # noqa: F401
from tests.proxy.gateway.issuer import Issuer
from tests.proxy.gateway.services import Valkey
from tests.proxy.gateway.support import HELD_KEY, KeysCommand


@pytest.fixture
async def valkey(tmp_path):
    server = Valkey(tmp_path)
    await server.start()
    yield server
    server.stop()


@pytest.fixture
def keys(tmp_path):
    """`fairlead keys`, on the data directory of `start_proxy`."""
    return KeysCommand("--data-dir", tmp_path / "data")


@pytest.fixture
def start_gateway(start_proxy, provider, monkeypatch):
    """Route "held" holds the provider's key, and "own" does not. Keywords are settings."""
    monkeypatch.setenv("HELD_KEY", HELD_KEY)
    monkeypatch.setattr("fairlead.proxy.gateway.keyring.POLL_SECONDS", 0.3)

    def start(held=None, **settings):
        held = {"upstream": provider.url, "api_key_env": "HELD_KEY", **(held or {})}
        return start_proxy(routes={"held": held, "own": {"upstream": provider.url}}, **settings)

    return start


@pytest.fixture
def gateway(start_gateway):
    return start_gateway()


@pytest.fixture
async def issuer(aiohttp_server, monkeypatch):
    monkeypatch.setattr("fairlead.proxy.gateway.tokens.GAP_SECONDS", 0.05)
    issuer = Issuer()
    issuer.url = str((await aiohttp_server(issuer.app)).make_url(""))
    return issuer
