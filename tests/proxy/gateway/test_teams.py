"""Editing and rotating keys on a running gateway, and what a team shares."""

import asyncio
import json
import threading
import time

import pytest

from fairlead.proxy.runtime.app import reload
from tests.proxy.audit.test_sent import stored
from tests.proxy.gateway.services import eventually
from tests.proxy.gateway.support import CLAUDE, answers, ask, look, open_stream
from tests.standin import Reply

FOREIGN = CLAUDE.request({"role": "user", "content": [{"type": "input_text", "text": "Hello"}]})


async def test_an_edit_and_a_rotation_reach_a_running_gateway(gateway, keys, monkeypatch):
    old = keys("create", "ci", "--route", "own")
    assert await answers(403, gateway.url, old)
    keys("edit", "ci", "--clear", "route", "--team", "search")
    new = keys("rotate", "ci", "--overlap", "1h")
    assert await answers(200, gateway.url, new) and await answers(200, gateway.url, old)
    gateway.record(3)
    assert [(each.caller, each.team) for each in gateway.records[1:]] == [("ci", "search")] * 2

    def last_use():
        return json.loads(keys("list", "--json"))[0]["last_used_at"]

    await eventually(last_use)
    with monkeypatch.context() as later:
        later.setattr(time, "time", lambda now=time.time: now() + 3601)
        assert await answers(401, gateway.url, old) and await answers(200, gateway.url, new)
    newest = keys("rotate", "ci", "--overlap", "0")
    assert [(await ask(gateway.url, each)).status for each in (newest, new, old)] == [200, 401, 401]


@pytest.mark.parametrize("shared", [False, True])
async def test_a_team_shares_its_minute_and_a_refusal_costs_nobody(start_gateway, keys, valkey, shared):
    settings = {"teams": {"search": {"requests_per_minute": 3}}, "valkey_url": valkey.url if shared else None}
    one = start_gateway(**settings)
    other = start_gateway(**settings) if shared else one
    ada = keys("create", "ada", "--team", "search", "--requests-per-minute", "1")
    bob = keys("create", "bob", "--team", "search", "--requests-per-minute", "3")
    assert [(await ask(one.url, ada)).status for _ in range(3)] == [200, 429, 429]
    replies = [await ask(other.url, bob) for _ in range(4)]
    assert [each.status for each in replies] == [200, 200, 429, 429]
    assert "The team 'search' is at its limit of 3" in replies[-1].text
    keys("edit", "bob", "--clear", "team")
    bob = keys("rotate", "bob")  # An unknown secret has the table read at once.
    assert [(await ask(other.url, bob)).status for _ in range(2)] == [200, 429]


async def test_a_team_shares_its_streams(start_gateway, keys, provider):
    gateway, provider.pace = start_gateway(teams={"search": {"concurrent_streams": 1}}), 0.1
    ada, bob = (keys("create", name, "--team", "search") for name in ("ada", "bob"))
    provider.script(Reply("word " * 600))
    async with open_stream(gateway.url, ada) as stream:
        await stream.content.readany()
        assert await answers(429, gateway.url, bob)
        assert await answers(200, gateway.url, keys("create", "eve"))
    await eventually(lambda: answers(200, gateway.url, bob))


async def test_a_team_has_its_own_mode_and_keeps_its_own_originals(start_gateway, keys, provider):
    teams = {"pilot": {"mode": "enforce", "keep_originals": True}, "quiet": {"mode": "enforce"}}
    gateway = start_gateway({"mode": "report"}, teams=teams, keep_originals=False)
    outcomes = {}
    for team in ("pilot", "quiet", "other"):
        key = keys("create", team, "--team", team)
        request_id = (await ask(gateway.url, key, body=FOREIGN)).headers["x-fairlead-request-id"]

        async def stored(key=key, request_id=request_id):
            return (await look(gateway.url, f"api/requests/{request_id}", key)).json.get("changes")

        original = await look(
            gateway.url, f"api/originals/{(await eventually(stored))[0]['original_hash']}", key
        )
        outcomes[team] = (provider.attempts[-1].body != FOREIGN, original.status)
    assert outcomes == {"pilot": (True, 200), "quiet": (True, 404), "other": (False, 404)}


@pytest.mark.parametrize("how", ["moved", "reloaded"])
async def test_a_conversation_under_way_gets_its_originals_once_they_are_kept(start_gateway, keys, how):
    teams = {"quiet": {"keep_originals": False}, "pilot": {"keep_originals": True}}
    gateway, key = start_gateway(teams=teams), keys("create", "ada", "--team", "quiet")
    request_id = (await ask(gateway.url, key, body=FOREIGN)).headers["x-fairlead-request-id"]
    (change,) = (await stored(gateway, request_id))["changes"]
    if how == "moved":
        keys("edit", "ada", "--team", "pilot")
        key = keys("rotate", "ada")  # An unknown secret has the table read at once.
    else:
        settings = gateway.services.settings
        await reload(
            gateway.services, settings.model_copy(update={"teams": {"quiet": settings.teams["pilot"]}})
        )
    await stored(gateway, (await ask(gateway.url, key, body=FOREIGN)).headers["x-fairlead-request-id"])
    assert (await look(gateway.url, f"api/originals/{change['original_hash']}", key)).status == 200


@pytest.mark.parametrize("order", [("open", "private"), ("private", "open")])
async def test_the_strictest_of_a_persons_teams_decides_on_privacy(start_gateway, issuer, provider, order):
    teams = {
        "open": {"keep_originals": True, "secrets": "off"},
        "private": {"keep_originals": False, "secrets": "mask"},
    }
    corp = issuer.settings(team_claim="groups")
    gateway = start_gateway(
        issuers={"corp": corp}, teams={name: teams[name] for name in order}, sent_bodies_days=1
    )
    secret = "ghp_" + "Zq7Lm2Xc9Vb4Nr8Kt5Hw3Yd6Fs1Gp0Ja7Ue2"
    body = CLAUDE.request(
        {"role": "user", "content": [{"type": "input_text", "text": f"GITHUB_TOKEN={secret}"}]}
    )
    outcomes = []
    for groups in (["open"], ["open", "private"]):
        token = issuer.token(sub=f"in-{len(groups)}", groups=groups)
        request_id = (await ask(gateway.url, token, body=body)).headers["x-fairlead-request-id"]
        change = (await stored(gateway, request_id))["changes"][-1]
        paths = (f"api/originals/{change['original_hash']}", f"api/requests/{request_id}/sent")
        statuses = [(await look(gateway.url, path, token)).status for path in paths]
        outcomes.append((secret.encode() in provider.attempts[-1].raw, *statuses))
    assert outcomes == [(True, 200, 200), (False, 404, 404)]


async def test_the_loop_goes_on_while_a_reload_loads_the_scanner(gateway, monkeypatch):
    went_on, waited = threading.Event(), []
    monkeypatch.setattr("fairlead.proxy.masking.finder.finder_for", lambda _: waited.append(went_on.wait(5)))
    asyncio.get_running_loop().call_soon(went_on.set)
    await reload(gateway.services, gateway.services.settings.model_copy(update={"secrets": "mask"}))
    assert waited == [True]
