"""A secret outlives the request that held it, for its caller alone, and people are told what became of it."""

import base64
import json
import time
from contextlib import contextmanager

import aiohttp
import pytest

from fairlead.proxy import repair
from fairlead.proxy.audit.db.database import Database, StoreError
from fairlead.proxy.audit.reading.filters import Filters
from fairlead.proxy.audit.reading.latest import latest_records
from fairlead.proxy.audit.reading.stats import stats
from fairlead.proxy.audit.stored import Purge
from fairlead.proxy.audit.writing.purge import purge_database
from fairlead.proxy.audit.writing.retention import tidy
from fairlead.proxy.cli import main
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.doctor import check_secrets_key
from fairlead.proxy.masking import vault
from fairlead.proxy.records.novelty import Tally
from fairlead.proxy.running.status import facts_of
from fairlead.proxy.running.summary import Summary
from tests.postgres import database_url, postgres  # noqa: F401
from tests.proxy.audit.test_sent import stored
from tests.proxy.masking.support import ENV, NOTE, PASSWORD, all_that_is_kept, placeholders, reading_env
from tests.proxy.sdks import clients
from tests.proxy.sdks.test_clients import made_up_credentials  # noqa: F401
from tests.serving import in_process, wait_for
from tests.standin import Call, Reply
from tests.standin.client import post
from tests.standin.wire import WIRES

W, KEY = WIRES["anthropic"], {"x-api-key": "sk-ant-one"}


async def learn(proxy, provider, headers=KEY, **fields):
    """Returns the password's placeholder."""
    await post(proxy.url, W, reading_env(W) | fields, headers=headers)
    return placeholders(provider.seen.results[0])[1]


async def knows(proxy, provider, placeholder, headers=KEY, **fields):
    """Whether a request with no mark has the password hunted, and its reply has it restored."""
    provider.script(Reply(calls=[Call("write", {"text": placeholder})]))
    reply = await post(
        proxy.url, W, W.request(W.user(f"Summary: it is {PASSWORD}")) | fields, headers=headers
    )
    is_hunted = placeholder in provider.attempts[-1].raw.decode()
    assert reply.status == (200 if is_hunted else 502) and placeholder not in reply.text
    return is_hunted and reply.json["content"][0]["input"] == {"text": PASSWORD}


@pytest.fixture
def replica(provider, tmp_path):
    return lambda folder="data", **more: in_process(
        upstream=provider.url, data_dir=tmp_path / folder, **{"secrets": "mask"} | more
    )


async def test_replicas_share_a_secret_at_once_until_it_is_purged(provider, replica, database_url):  # noqa: F811
    shared = {"database_url": database_url, "secrets_key": "k" * 16} if database_url else {}
    with replica(**shared) as first, replica("other" if shared else "data", **shared) as second:
        await post(second.url, W, W.request(W.user("Hello.")), headers=KEY)
        placeholder = await learn(first, provider)
        assert await knows(second, provider, placeholder)
        assert not await knows(second, provider, placeholder, {"x-api-key": "sk-ant-two"})

        settings = first.services.settings
        assert [finding.level for finding in check_secrets_key(settings)] == ["ok"]
        stranger = Settings(**dict(settings) | {"secrets_key": "x" * 16})
        assert "sealed with another key" in check_secrets_key(stranger)[0].text

        purge_database(first.services.audit.database, Purge(time.time(), first.record().caller, None))
        assert not await knows(second, provider, placeholder)


async def test_a_secret_outlives_a_restart_sealed_and_then_expires(provider, replica, tmp_path):
    with replica() as proxy:
        placeholder = await learn(proxy, provider)
    with replica() as proxy:
        assert await knows(proxy, provider, placeholder)
    assert PASSWORD[:6] not in all_that_is_kept(tmp_path)
    assert (tmp_path / "data/secrets-key").stat().st_mode & 0o077 == 0

    tidy(database := Database(tmp_path / "data"), Settings(), time.time() + 31 * 86_400)
    assert stats(database, Filters())["secrets"][0]["entries"]
    database.close()
    with replica() as proxy:
        assert not await knows(proxy, provider, placeholder)


def chatgpt(subject, session, serial):
    claims = base64.urlsafe_b64encode(json.dumps({"sub": subject, "jti": serial}).encode()).decode()
    return {
        "headers": {
            "x-api-key": "",
            "authorization": f"Bearer eyJhIjoxfQ.{claims.rstrip('=')}.x",
            "session-id": session,
        }
    }


def claude(account, device, serial):
    user = json.dumps({"device_id": device * 64, "account_uuid": account * 36, "session_id": str(serial)})
    return {
        "headers": {"x-api-key": "", "authorization": f"Bearer sk-ant-oat01-{serial}"},
        "metadata": {"user_id": user},
    }


@pytest.mark.parametrize("login", [chatgpt, claude])
async def test_a_renewed_login_keeps_its_secrets_and_nobody_else_gets_them(provider, replica, login):
    with replica() as proxy:
        placeholder = await learn(proxy, provider, **login("a", "b", 1))
    with replica() as proxy:
        assert not await knows(proxy, provider, placeholder, **login("a", "c", 2))
        assert not await knows(proxy, provider, placeholder, **login("d", "b", 3))
        assert await knows(proxy, provider, placeholder, **login("a", "b", 4))


async def test_a_store_that_is_down_does_not_stop_masking_and_catches_up(provider, replica, monkeypatch):
    @contextmanager
    def down(_):
        raise StoreError("down")
        yield

    monkeypatch.setattr(vault, "_RETRY_SECONDS", 0.01)
    with replica() as proxy, monkeypatch.context() as outage:
        outage.setattr(Database, "read", down)
        outage.setattr(Database, "write", down)
        placeholder = await learn(proxy, provider)
        assert await knows(proxy, provider, placeholder) and "secrets_not_loaded" in proxy.record(2).notes
        outage.undo()
        wait_for(lambda: not proxy.services.vault.is_down, "the store")
    with replica() as proxy:
        assert await knows(proxy, provider, placeholder)


@pytest.mark.parametrize("client", clients.CLIENTS)
def test_each_sdk_raises_on_a_reply_with_a_miscopied_placeholder(provider, start_proxy, client):
    def respond(attempt):
        right = placeholders(attempt.seen.results[0])[0]
        wrong = right[:-1] if len(provider.attempts) == 1 else right[:-1] + "01"[right[-1] == "0"]
        return Reply("Writing.", [Call("write", {"text": f"A={wrong}\n"})], cut=list)

    proxy, provider.respond = start_proxy(secrets="mask"), respond
    for stream in (False, True):
        with pytest.raises(Exception, match="Fairlead stopped this reply"):
            client(proxy.url).ask(reading_env(client.wire), stream)
    assert proxy.record(2).notes[0].startswith("unknown_placeholder: FLSECRET_github-pat_")


async def test_a_response_that_is_fetched_later_is_restored(aiohttp_server, start_proxy):
    seen = []

    async def reply(request):
        seen.extend(placeholders(await request.text()))
        return aiohttp.web.json_response({"output": seen[1:] if request.method == "GET" else []})

    (app := aiohttp.web.Application()).router.add_route("*", "/v1/responses{rest:.*}", reply)
    proxy = start_proxy(secrets="mask", upstream=str((await aiohttp_server(app)).make_url("")))
    async with aiohttp.ClientSession(proxy.url) as session:
        await session.post("/v1/responses", json={"input": ENV, "background": True})
        assert await (await session.get("/v1/responses/resp_1")).json() == {"output": [PASSWORD]}


async def test_the_model_is_told_once_beside_the_first_placeholder(provider, start_proxy, wire):
    proxy = start_proxy(secrets="mask")
    await post(proxy.url, wire, reading_env(wire, wire.exchange("c2", ENV)))
    first, second = provider.seen.results
    assert first == second + NOTE and "single quotes" in NOTE
    assert [change.rule for change in proxy.record().changes].count("secret-note") == 1


def test_the_model_is_still_told_when_the_first_placeholder_has_been_cut(wire):
    turns = [wire.exchange(f"c{number}", f"{ENV} {'rope ' * 400}") for number in range(12)]
    body = wire.request(wire.user("Go."), *turns)
    result = repair(body, wire.name, budget_tokens=2000, secrets="mask", secrets_key="k")
    assert result.ladder and result.body.decode().count(NOTE.strip()) == 1


@pytest.mark.parametrize("at_first", ["mask", "off"])
async def test_a_secret_that_the_provider_got_earlier_is_shown_as_sent_and_leaves_the_store(
    provider, replica, tmp_path, at_first
):
    opening = W.user(W.result("lost", f"bowline {PASSWORD}" if at_first == "mask" else f"bowline\n{ENV}"))
    with replica(secrets=at_first, sent_bodies_days=1) as proxy:
        await post(proxy.url, W, W.request(opening))
    assert PASSWORD[:6] in all_that_is_kept(tmp_path)

    with replica() as proxy:
        await post(proxy.url, W, W.request(opening, W.exchange("c1", ENV)))
        request_id = proxy.record().request_id

    kept = all_that_is_kept(tmp_path)
    assert "bowline" in kept and PASSWORD[:6] not in kept
    database = Database(tmp_path / "data")
    found = {row["kind"]: row for row in stats(database, Filters())["secrets"]}
    database.close()
    assert found["password"]["entries"] == [{"name": "DB_PASSWORD", "request_id": request_id, "sent": True}]
    assert (found["password"]["sent_unmasked"], found["github-pat"]["sent_unmasked"]) == (
        True,
        at_first == "off",
    )


@pytest.mark.parametrize("secrets", ["mask", "off"])
async def test_the_pages_the_status_line_and_the_summary_say_what_happened(provider, start_proxy, secrets):
    proxy, summary = start_proxy(secrets=secrets, admin_token="let me in"), Summary()
    await post(proxy.url, W, reading_env(W))
    (*_, name) = ["none", *placeholders(provider.seen.text)]
    provider.script(Reply(calls=[Call("Bash", {"command": name})]), Reply("FLSECRET_jwt_0123456789abcdef"))
    for _ in range(2):
        reply = await post(proxy.url, W, reading_env(W))
    await stored(proxy, reply.headers["x-fairlead-request-id"])
    for record in proxy.records:
        summary.add(record, Tally(record.changes))
    records = latest_records(proxy.services.audit.database)
    async with aiohttp.ClientSession(proxy.url, headers={"authorization": "Bearer let me in"}) as session:
        page = await (await session.get("/_fairlead/")).text()

    link = f'requests/{proxy.record().request_id}">DB_PASSWORD</a>'
    assert (link in page, "nothing is scanned" in page) == (secrets == "mask", secrets == "off")
    for told in (" ".join(summary.lines(False)), facts_of(records[1], records)["line"]):
        facts = ["2 secrets masked", "DB_PASSWORD to Bash", "1 reply stopped"]
        assert [fact in told for fact in facts] == [secrets == "mask"] * 3


def test_run_does_not_start_a_program_that_could_go_round_the_mask(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    (tmp_path / ".env").write_text("OPENAI_BASE_URL=http://127.0.0.1:9/v1\n")
    assert main(["run", "--secrets", "mask", "--data-dir", "data", "--", "touch", "started"]) == 2
    assert "round the mask" in capsys.readouterr().err and not (tmp_path / "started").exists()
