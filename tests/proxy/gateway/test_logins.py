"""Sessions on several replicas, who may read whose records, and the events."""

import asyncio
import signal
import time

import pytest

from fairlead.proxy.audit.access import login_link
from fairlead.proxy.cli import main
from tests.proxy.audit.test_sent import stored
from tests.proxy.gateway.services import eventually
from tests.proxy.gateway.support import CLAUDE, ask, events, log_in, look
from tests.proxy.gateway.test_teams import FOREIGN

ADMIN = "a-made-up-admin-token"


async def test_a_session_ends_everywhere_and_a_link_works_once(
    start_gateway, keys, database_url, monkeypatch
):
    monkeypatch.setenv("FAIRLEAD_DATABASE_URL", database_url or "")
    replicas = one, other = [start_gateway(admin_token=ADMIN) for _ in range(2)]

    async def opens(session, gateway=other):
        return (await look(gateway.url, headers=session)).status == 200

    key = keys("create", "ci")
    first, second, admin = [await log_in(one.url, secret) for secret in (key, key, ADMIN)]
    assert key[4:] not in first["cookie"] and first != second
    assert await opens(first) and await opens(admin)
    assert not await log_in(one.url, first["cookie"].partition("=")[2])
    await ask(one.url, path="/_fairlead/logout", headers=first)
    assert not await opens(first) and await opens(second)
    keys("revoke", "ci")

    async def ended():
        return not await opens(second)

    await eventually(ended)
    assert not await opens(admin, start_gateway(admin_token="another-token"))

    link = login_link(one.services.settings, "", 60)
    await ask(one.url, path=link, method="HEAD")
    replies = await asyncio.gather(*(ask(each.url, path=link, method="GET") for each in replicas * 3))
    assert sorted(reply.status for reply in replies) == [303, 401, 401, 401, 401, 401]
    assert (await ask(one.url, path=link, method="GET", headers=admin)).status == 303
    told = [
        (each["actor"], each["action"]) for each in (await look(one.url, "api/events", ADMIN)).json["events"]
    ]
    assert (told.count(("ci", "logged_in")), told.count(("admin", "logged_in"))) == (2, 2)
    assert ("ci", "logged_out") in told


async def test_groups_decide_whose_records_a_person_reads(
    start_gateway, issuer, keys, database_url, monkeypatch
):
    monkeypatch.setenv("FAIRLEAD_DATABASE_URL", database_url or "")
    corp = issuer.settings(team_claim="team", team_reader_groups=["leads"], admin_groups=["auditors"])
    gateway = start_gateway(issuers={"corp": corp}, keep_originals=True)
    ada, lead = issuer.token(team="search"), issuer.token(sub="lea", team="search", groups=["leads"])
    auditor, teamless = issuer.token(sub="al", groups="auditors"), issuer.token(sub="tim", groups=["leads"])
    for number, secret in enumerate(
        (ada, keys("create", "ci", "--team", "search"), issuer.token(sub="eve", team="ads"))
    ):
        part = {"type": "input_text", "text": f"Hello {number}"}
        await ask(gateway.url, secret, body=FOREIGN | {"messages": [{"role": "user", "content": [part]}]})

    async def all_stored():
        return len(found := (await look(gateway.url, secret=auditor)).json["requests"]) == 3 and found

    paths = {}
    for record in await eventually(all_stored):
        whole = (await look(gateway.url, f"api/requests/{record['request_id']}", auditor)).json
        digest, caller = whole["changes"][0]["original_hash"], record["caller"]
        own = [
            f"requests/{record['request_id']}",
            f"conversations/{record['conversation']}",
            f"originals/{digest}",
        ]
        paths[caller] = [*own, *(f"api/{each}" for each in own), f"api/originals/{digest}?caller={caller}"]
    for token, visible in {
        ada: {"corp:ada"},
        lead: {"corp:ada", "ci"},
        auditor: set(paths),
        teamless: set(),
    }.items():
        session = await log_in(gateway.url, token)
        assert {
            each["caller"] for each in (await look(gateway.url, headers=session)).json["requests"]
        } == visible
        assert (await look(gateway.url, "api/stats", token)).json["requests"] == len(visible)
        page = (await look(gateway.url, "", headers=session)).text
        for caller, private in paths.items():
            statuses = {(await look(gateway.url, path, headers=session)).status for path in private}
            assert statuses == {200 if caller in visible else 404}
            assert (f">{caller}<" in page) == (caller in visible)
        assert (await look(gateway.url, "api/events", token)).status == (200 if token == auditor else 404)
    assert (await look(gateway.url, "api/requests?team=ads", lead)).status == 404
    for everyone in ("*", "*ads", "corp:eve"):
        assert (await look(gateway.url, f"api/stats?caller={everyone}", lead)).status == 400

    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 601)
    assert (await look(gateway.url, headers=session)).status == 401


@pytest.mark.parametrize("order", [("ads", "search", "ops"), ("search", "ops", "ads")])
async def test_a_reader_reads_exactly_the_teams_that_were_granted(start_gateway, issuer, order):
    grants = {team: [f"{team}-leads"] for team in order}
    corp = issuer.settings(team_claim="groups", team_reader_groups=grants)
    plain = issuer.settings(audience="plain", team_claim="units", team_reader_groups=["leads"])
    gateway = start_gateway(issuers={"corp": corp, "plain": plain}, teams={team: {} for team in order})
    lea = issuer.token(sub="lea", groups=["ads", "ads-leads", "search"])
    paths = {}
    for name, token in [*((team, issuer.token(sub=team, groups=[team])) for team in order), ("lea", lea)]:
        body = CLAUDE.request({"role": "user", "content": [{"type": "input_text", "text": f"I am {name}"}]})
        record = await stored(
            gateway, (await ask(gateway.url, token, body=body)).headers["x-fairlead-request-id"]
        )
        paths[name] = [
            f"requests/{record['request_id']}",
            f"api/requests/{record['request_id']}/patch",
            f"api/conversations/{record['conversation']}",
            f"api/originals/{record['changes'][0]['original_hash']}",
        ]
    readers = [
        (lea, {"ads", "lea"}),
        (
            issuer.token(sub="two", groups=["ops-leads", "ads-leads"]),
            {"ads", "ops", *["lea"] * (order[0] == "ads")},
        ),
        # A plain list names no team for someone who is in two.
        (issuer.token(aud="plain", units=["ads", "search"], groups=["leads"]), set()),
    ]
    for token, visible in readers:
        listed = (await look(gateway.url, "api/requests", token)).json["requests"]
        assert {record["caller"] for record in listed} == {f"corp:{name}" for name in visible}
        assert (await look(gateway.url, "api/stats", token)).json["requests"] == len(visible)
        for name, private in paths.items():
            statuses = {(await look(gateway.url, path, token)).status for path in private}
            assert statuses == {200 if name in visible else 404}, name
    for query in ("team=search", "caller=corp:search", "readable_by=", "team=ads&team=search"):
        assert 'corp:search"' not in (await look(gateway.url, f"api/requests?{query}", lea)).text


async def test_a_purge_finds_a_leaver_in_any_letter_case_and_ends_their_sessions(
    start_gateway, issuer, keys, database_url, monkeypatch, capsys
):
    monkeypatch.setenv("FAIRLEAD_DATABASE_URL", database_url or "")
    gateway = start_gateway(issuers={"corp": issuer.settings(team_claim="team")}, admin_token=ADMIN)
    ada, eve = (issuer.token(sub=f"{name}@example.com", team="ads") for name in ("ada", "eve"))
    key = keys("create", "ci")
    # The last release recorded an address as the token spelt it.
    with monkeypatch.context() as earlier:
        earlier.setattr("fairlead.proxy.gateway.callers.canonical_name", str)
        await ask(gateway.url, issuer.token(sub="Ada@Example.com", team="ads"))
    for token in (ada, eve):
        await stored(gateway, (await ask(gateway.url, token)).headers["x-fairlead-request-id"])
    sessions = [await log_in(gateway.url, secret) for secret in (ada, key, eve, ADMIN)]

    def purge(caller):
        return main(["audit", "purge", "--caller", caller, "--yes", *keys.options])

    keys("block", "corp:ada@exmaple.com")
    assert "Did you mean 'corp:ada@example.com'?" in capsys.readouterr().err
    for typo in ("corp:ada@exmaple.com", "ada@example.com"):
        assert purge(typo) == 2
        assert "Did you mean 'corp:ada@example.com'?" in capsys.readouterr().err
    assert not events(*keys.options, "--action", "purged")

    assert purge("corp:ADA@example.com") == purge("ci") == 0
    assert "Removed 2 requests" in capsys.readouterr().out
    assert [(await look(gateway.url, headers=session)).status for session in sessions] == [401, 401, 200, 200]
    by_caller = await look(gateway.url, "api/stats?by=caller&team=ads", ADMIN)
    assert {group["caller"]: group["requests"] for group in by_caller.json["groups"]} == {
        None: 2,
        "corp:eve@example.com": 1,
    }


async def test_deeds_leave_events_that_a_purge_does_not_remove(serve, keys, tmp_path, capsys):
    (config := tmp_path / "fairlead.toml").write_text(f'admin_token = "{ADMIN}"')
    store = ["--data-dir", str(tmp_path / "data")]
    served = serve("--config", config, "--workers", "2", *store)
    secrets = [keys("create", "ci", "--team", "search")]
    keys("edit", "ci", "--model", "claude-*")
    secrets.append(keys("rotate", "ci"))
    assert await log_in(served.url, secrets[-1])
    keys("revoke", "ci"), keys("revoke", "ci")
    for words in (["lessons", "forget", "--all"], ["audit", "export", "--team", "search"]):
        assert main([*words, *store]) == 0
    config.write_text(f'admin_token = "{ADMIN}"\nmode = "report"')
    served.process.send_signal(signal.SIGHUP)
    await eventually(
        lambda: len(served.events("config_reloaded")) == 2 and events("--action", "config_reloaded", *store)
    )
    assert main(["audit", "purge", "--caller", "ci", "--yes", *store]) == 0

    found = events(*store)
    assert [each["action"] for each in found] == [
        *("key_created", "key_edited", "key_rotated", "logged_in", "key_revoked"),
        *("lessons_forgotten", "exported", "config_reloaded", "purged"),
    ]
    assert found[0]["actor"].startswith("cli:") and found[0]["subject"] == "ci"
    assert [found[n]["details"] for n in (1, 6, 7)] == [
        {"models": ["claude-*"]},
        {"team": "search"},
        {"changed": ["mode"]},
    ]
    assert not any(secret in str(found) for secret in secrets)
    page = (await look(served.url, "api/events?limit=5", ADMIN)).json
    rest = (await look(served.url, f"api/events?before={page['next']}", ADMIN)).json
    assert (page["events"] + rest["events"], rest["next"]) == (found[::-1], None)
    assert (await look(served.url, "api/events?action=zap", ADMIN)).status == 400
    assert main(["audit", "events", *store]) == 0
    assert "models: claude-*" in capsys.readouterr().out


async def test_a_reader_gets_no_original_from_a_members_other_team(start_gateway, issuer):
    corp = issuer.settings(team_claim="team", team_reader_groups={"ads": ["ads-leads"]})
    gateway, lead = start_gateway(issuers={"corp": corp}), issuer.token(sub="lea", groups=["ads-leads"])
    for team, status in (("search", 404), ("ads", 200)):
        body = CLAUDE.request({"role": "user", "content": [{"type": "input_text", "text": f"For {team}"}]})
        reply = await ask(gateway.url, issuer.token(team=team), body=body)
        (change,) = (await stored(gateway, reply.headers["x-fairlead-request-id"]))["changes"]
        if team == "search":
            private = f"api/originals/{change['original_hash']}"
        assert (await look(gateway.url, f"api/originals/{change['original_hash']}", lead)).status == status
    assert (await look(gateway.url, private, lead)).status == 404
    assert (await look(gateway.url, private, issuer.token(team="ads"))).status == 200
