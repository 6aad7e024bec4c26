"""The shipped Prometheus rules, run by promtool on what a real gateway exposes."""

import json
import subprocess

import pytest

from tests.deploy.cluster import DEPLOY
from tests.proxy.audit.test_sent import stored
from tests.proxy.gateway.conftest import keys  # noqa: F401
from tests.proxy.gateway.services import program
from tests.proxy.gateway.support import CLAUDE, HELD_KEY, HELLO, ask, look, samples
from tests.proxy.gateway.test_teams import FOREIGN
from tests.standin import Refusal
from tests.standin.wire import WIRES


def series(text):
    return {sample.name + selector(sample.labels): sample.value for sample in samples(text)}


def selector(labels):
    return "{" + ",".join(f'{name}="{value}"' for name, value in labels.items() if value) + "}"


def refuse_our_repair(body, _):
    if "input_text" not in json.dumps(body):
        return Refusal("messages.0.content.0: this block is not allowed here")
    return None


@pytest.fixture
def assert_fires(tmp_path):
    def assert_fires(before, after, *expected):
        """The figures step from `before` to `after` once. A series that is new has no earlier value."""
        inputs = [
            {"series": name, "values": f"{before.get(name, '_')} " * 5 + f"{value} " * 6}
            for name, value in after.items()
        ]
        firing = 'count by (alertname, route) (ALERTS{alertstate="firing"})'
        wanted = [
            {"labels": selector({"alertname": f"Fairlead{name}", "route": route}), "value": 1}
            for name, route in expected
        ]
        checks = [
            {"expr": firing, "eval_time": "4m", "exp_samples": []},
            {"expr": firing, "eval_time": "9m", "exp_samples": wanted},
        ]
        test = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
        file = tmp_path / "test.yaml"
        file.write_text(json.dumps({"rule_files": [str(DEPLOY / "prometheus-rules.yaml")], "tests": [test]}))
        done = subprocess.run([program("promtool"), "test", "rules", file], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return assert_fires


async def test_each_harm_fires_its_alert_from_the_first_request(
    start_proxy,
    provider,
    keys,  # noqa: F811
    monkeypatch,
    assert_fires,
):
    monkeypatch.setenv("HELD_KEY", HELD_KEY)
    own = {"upstream": provider.url}
    held = own | {"api_key_env": "HELD_KEY"}
    routes = dict.fromkeys(("well", "edits", "dead", "dead-google", "spent", "down", "hopeless"), held)
    gateway = start_proxy(
        routes=routes
        | {
            "tight": held | {"budget_tokens": 50},
            "own": own,
            "trial": held | {"budget_tokens": 50, "mode": "report"},
        }
    )
    key = keys("create", "ci")

    async def scrape():
        return series((await ask(gateway.url, path="/metrics", method="GET")).text)

    async def send(route, body=HELLO, path="/v1/messages"):
        await ask(gateway.url, key, f"/{route}{path}", body=body)

    before = await scrape()
    await send("well", FOREIGN)
    for route in ("tight", "trial"):
        await send(route, CLAUDE.request(CLAUDE.user("word " * 500)))
    # The provider has learnt to take this block, and now refuses what we make of it.
    provider.set(novel=frozenset({"input_text"}), veto=refuse_our_repair)
    await send("edits", FOREIGN)
    provider.reset()
    provider.script(Refusal("invalid x-api-key", 401), Refusal("invalid x-api-key", 401))
    await send("dead")
    await send("own")  # A caller's own bad key is no fault of the gateway's.
    gemini = WIRES["gemini"]
    provider.script(Refusal("API key not valid. Please pass a valid API key."))
    await send("dead-google", gemini.request(gemini.user("Hello")), gemini.path())
    provider.script(Refusal("Your credit balance is too low to access the Anthropic API."))
    await send("spent")
    provider.respond = lambda _: Refusal("Overloaded", 529)
    for _ in range(12):
        await send("down")
    for route in ("down", "hopeless") * 3:
        await send(route, FOREIGN)
    gateway.record(26)
    (trial,) = (record for record in gateway.records if record.route == "trial")
    await stored(gateway, trial.request_id)
    lossy = (await look(gateway.url, "api/requests?only=lossy", key)).json["requests"]
    totals = (await look(gateway.url, "api/stats", key)).json
    assert totals["reported_lossy_requests"] == sum(record["mode"] == "report" for record in lossy) > 0
    assert (trial.status, [record["route"] for record in lossy]) == (200, ["trial"])
    after = await scrape()

    assert_fires(
        before,
        after,
        ("EditRefused", "edits"),
        ("EditedRequestsFail", "hopeless"),
        ("BudgetTooSmall", "tight"),
        ("BudgetWouldBeTooSmall", "trial"),
        *(("CredentialRefused", route) for route in ("dead", "dead-google", "spent")),
        ("MostRequestsFail", "down"),
    )


def test_an_outage_of_what_the_gateway_needs_fires_an_alert(assert_fires):
    gauges = {
        "keys_age_seconds": ("KeysStale", 61),
        "audit_store_down": ("RecordsWaiting", 1),
        "audit_records_lost": ("RecordsLost", 1),
        "shared_limits_down": ("SharedLimitsDown", 1),
        "issuer_down": ("IssuerDown", 1),
        'harm_total{cause="internal_error"}': ("InternalErrors", 1),
    }
    after = {f"fairlead_{name}": value for name, (_, value) in gauges.items()}
    assert_fires(dict.fromkeys(after, 0), after, *((alert, "") for alert, _ in gauges.values()))
