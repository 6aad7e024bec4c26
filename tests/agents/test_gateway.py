"""A real agent whose base URL is a company's gateway, and whose API key is a Fairlead key."""

from types import SimpleNamespace

from tests.agents import drivers
from tests.proxy.gateway.conftest import keys, start_gateway  # noqa: F401
from tests.proxy.gateway.support import HELD_KEY


def test_an_agent_needs_only_its_key(agent, provider, start_gateway, keys, monkeypatch):  # noqa: F811
    gateway, key = start_gateway(access="keys"), keys("create", "ada")
    monkeypatch.setattr(drivers, "KEY", key)
    agent.provider = SimpleNamespace(url=f"{gateway.url}/held", set=provider.set)
    agent.configure()

    for run in (agent.direct, agent.through):
        assert "Hello from the stand-in." in run("Say hello.").stdout

    sent = [str(list(attempt.headers.items())) for attempt in provider.attempts]
    assert all(HELD_KEY in headers and key not in headers for headers in sent)
    assert {record.caller for record in gateway.records if record.attempts} == {"ada"}
    assert not [record.path for record in gateway.records if record.status == 403]
