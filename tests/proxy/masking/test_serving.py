"""Masking in the running proxy."""

import gzip
import json
import re
from functools import partial

import aiohttp
import pytest

from fairlead.proxy.audit.reading.filters import Filters
from fairlead.proxy.audit.reading.stats import stats
from fairlead.proxy.masking.finder import Finder
from fairlead.proxy.records.novelty import Tally
from fairlead.proxy.records.readable import render_text
from fairlead.proxy.running.summary import Summary
from tests.made_up import MadeUp
from tests.proxy.audit.test_sent import stored
from tests.proxy.masking.support import (
    ENV,
    NOTE,
    PASSWORD,
    TOKEN,
    all_that_is_kept,
    maskings,
    placeholders,
    reading_env,
)
from tests.proxy.sdks import clients
from tests.proxy.sdks.test_clients import made_up_credentials  # noqa: F401
from tests.serving import in_process
from tests.standin import Call, Refusal, Reply, media
from tests.standin.client import post
from tests.standin.wire import WIRES

W = WIRES["anthropic"]
SIGNED = {"authorization": "AWS4-HMAC-SHA256 Credential=MADEUP/20260101/us-east-1/bedrock/aws4_request"}


@pytest.fixture
def masking(start_proxy):
    return start_proxy(secrets="mask")


def echo(attempt, cut=lambda text: [text[:40], text[40:]]):
    (seen,) = (result.removesuffix(NOTE) for result in attempt.seen.results)
    return Reply(seen, [Call("read", {"path": seen})], thinking=seen, cut=cut)


def has_none(text):
    return TOKEN[4:16] not in text and TOKEN[-12:] not in text and PASSWORD[:6] not in text


@pytest.mark.parametrize("client", clients.CLIENTS)
def test_each_sdk_gets_the_secrets_that_the_provider_never_saw(provider, masking, client):
    # Our client for Converse takes a call's arguments to come in one delta.
    provider.respond = partial(echo, cut=None) if client is clients.Bedrock else echo
    for stream in (False, True):
        said = client(masking.url).ask(reading_env(client.wire), stream)
        assert said[:2] == (ENV, [("read", {"path": ENV})])
    assert all(has_none(attempt.raw.decode()) for attempt in provider.attempts)
    record = masking.record(2)
    assert [change.reason for change in maskings(record.changes)] == ["github-pat", "password"]
    assert record.usage.input_tokens and record.secrets_masked == 2
    assert record.notes == ["secret_given: GITHUB_TOKEN to read", "secret_given: DB_PASSWORD to read"]


async def test_the_next_request_keeps_the_cache_and_the_signed_reasoning(provider, masking, wire):
    provider.set(bound_thinking=True)
    provider.respond = echo
    first = await post(masking.url, wire, reading_env(wire))
    before, provider.respond = provider.seen, lambda _: Reply("Done.")

    await post(
        masking.url,
        wire,
        reading_env(wire, wire.replay(first.json), wire.user(wire.result(first_call(first), "ok"))),
    )

    assert not provider.refused and provider.seen.prefixes[: len(before.prefixes)] == before.prefixes
    assert provider.seen.said("assistant") == before.results[0].removesuffix(NOTE)


def first_call(response):
    return re.search(r"(toolu_|cal|call_|tooluse_)0001x0|$", response.text.replace("fc_call_", ""))[0] or "c2"


async def test_a_request_with_no_secret_and_its_reply_pass_byte_for_byte(provider, masking, wire):
    unknown = "FLSECRET_jwt_0123456789abcdef"
    body = json.dumps(wire.streamed(wire.request(wire.user(f"What is {unknown}?")))[1], indent=1).encode()
    provider.respond = lambda _: Reply(f"OF {unknown}", cut=list)
    await post(provider.url, wire, body, path=wire.path(stream=True))  # It warms the prompt cache.
    provider.attempts.clear()
    direct = await post(provider.url, wire, body, path=wire.path(stream=True))
    provider.attempts.clear()

    through = await post(masking.url, wire, body, path=wire.path(stream=True))

    assert provider.attempts[0].raw == body and through.body == direct.body
    assert not masking.record().notes


async def test_placeholders_outlive_a_restart_and_differ_between_callers(provider, tmp_path):
    async def names(folder, key="sk-ant-one", **settings):
        with in_process(
            upstream=provider.url, data_dir=tmp_path / folder, secrets="mask", **settings
        ) as proxy:
            await post(proxy.url, W, reading_env(W), headers={"x-api-key": key})
        return placeholders(provider.attempts[-1].raw.decode())

    first = await names("a")
    assert len(first) == 2 and await names("a") == first
    for other in (await names("a", "sk-ant-two"), await names("a", secrets_key="k" * 16)):
        assert len(other) == 2 and not set(other) & set(first)


async def test_a_message_is_scanned_once(masking, monkeypatch):
    await post(masking.url, W, reading_env(W))
    scanned, scan = [], Finder.secrets_in
    monkeypatch.setattr(
        Finder, "secrets_in", lambda self, text, *more: scanned.append(text) or scan(self, text, *more)
    )

    await post(masking.url, W, reading_env(W, W.assistant("All seen."), W.user("Go on.")))

    assert scanned == [b"All seen.", b"Go on."]


@pytest.mark.parametrize(
    "part",
    [f"Is it {PASSWORD}?", {"type": "file", "url": media.data_url(PASSWORD.encode(), "text/plain")}],
    ids=["text", "file"],
)
async def test_a_value_that_is_recognised_later_is_masked_in_earlier_messages(provider, masking, part):
    opening = W.user(part), W.exchange("c1", TOKEN)
    await post(masking.url, W, W.request(*opening))
    await post(masking.url, W, W.request(*opening, W.exchange("c2", ENV)))
    first = masking.record(2).changes[0]
    assert first.reason == "password" and first.path.startswith("messages.0.")
    assert has_none(provider.attempts[-1].raw.decode())


async def test_a_large_request_is_masked_in_a_worker_and_the_next_on_the_loop(provider, masking, monkeypatch):
    turns = W.assistant("Seen."), W.user("rope and sail " * 50_000)
    provider.respond = echo
    assert (await post(masking.url, W, reading_env(W, *turns))).json["content"][1]["text"] == ENV
    monkeypatch.setattr("fairlead.proxy.engine.placement._WorkerJob", None)

    await post(masking.url, W, reading_env(W, *turns, W.assistant("Seen."), W.user(MadeUp(9).github())))

    first, second = (attempt.raw.decode() for attempt in provider.attempts)
    assert has_none(first) and second.startswith(first[:-2]) and len(placeholders(second)) == 3


async def test_a_compressed_request_is_masked(provider, masking):
    body = gzip.compress(json.dumps(reading_env(W)).encode())
    assert (await post(masking.url, W, body, headers={"content-encoding": "gzip"})).status == 200
    assert len(placeholders(provider.seen.results[0])) == 2


async def test_a_compressed_reply_is_restored(aiohttp_server, start_proxy):
    async def reply(request):
        text = placeholders(await request.text())[0]
        return aiohttp.web.Response(
            body=gzip.compress(json.dumps({"text": text}).encode()), headers={"content-encoding": "gzip"}
        )

    (app := aiohttp.web.Application()).router.add_post("/v1/messages", reply)
    proxy = start_proxy(secrets="mask", upstream=str((await aiohttp_server(app)).make_url("")))
    assert (await post(proxy.url, W, reading_env(W))).json == {"text": TOKEN}


@pytest.mark.parametrize("secrets", ["report", "mask"])
async def test_no_secret_reaches_the_log_or_the_store(provider, tmp_path, secrets):
    thought = W.thinking(f"It may be {PASSWORD} or {TOKEN}")
    turns = [W.user("Begin."), W.assistant(thought, W.call("c0")), W.user(W.result("c0", ENV))]
    for number in range(1, 12):
        # One of these has the token where a trim cuts.
        turns += [
            W.exchange(f"c{number}", "." * number * 3 + f"{TOKEN} {PASSWORD} " * 300 + "bowline"),
            W.user("More."),
        ]
    body = json.dumps(W.request(*turns[:-1])).encode()
    provider.script(Reply("Fine."), Reply("Fine."), *[Refusal(f"No access for {PASSWORD} here", 403)] * 3)

    with in_process(
        upstream=provider.url, data_dir=tmp_path, secrets=secrets, budget_tokens=3000, sent_bodies_days=1
    ) as proxy:
        for _ in range(3):
            await post(proxy.url, W, body)
        record = proxy.record(3)

    assert proxy.record().ladder and maskings(record.changes) and "No access" in record.attempts[0].message
    kept = all_that_is_kept(tmp_path)
    assert "bowline" in kept and "It may be FLSECRET_" in kept
    assert has_none(kept) and has_none(repr(proxy.log))
    assert has_none(provider.attempts[0].raw.decode()) == (secrets == "mask")


@pytest.mark.parametrize(
    "more",
    [
        {"mcp_servers": [{"authorization_token": TOKEN}]},
        {"tools": [{"type": "mcp_toolset", "name": "read", "headers": {"x-key": TOKEN}}]},
        {"system": [{"type": "image", "source": {"type": "url", "url": f"https://a.test/?t={TOKEN}"}}]},
    ],
)
async def test_a_secret_that_has_to_reach_the_provider_still_stays_out_of_the_store(provider, tmp_path, more):
    with in_process(upstream=provider.url, data_dir=tmp_path, secrets="mask", sent_bodies_days=1) as proxy:
        await post(proxy.url, W, reading_env(W) | more)
        proxy.record()
    assert provider.attempts[0].raw.count(TOKEN.encode()) == 1 and has_none(all_that_is_kept(tmp_path))


async def test_report_keeps_no_original_of_a_request_that_it_could_not_scan(provider, tmp_path, monkeypatch):
    monkeypatch.setattr("fairlead.proxy.masking.masker.MAX_SECRETS", 1)
    with in_process(upstream=provider.url, data_dir=tmp_path, secrets="report", sent_bodies_days=1) as proxy:
        assert (await post(proxy.url, W, W.request(W.user(W.result("lost", ENV))))).status == 200
        assert proxy.record().changes
    assert has_none(all_that_is_kept(tmp_path))


async def test_a_secret_that_was_masked_and_is_later_sent_counts_as_sent(provider, start_proxy):
    proxy = start_proxy(secrets="mask", routes={"open": {"upstream": provider.url, "secrets": "report"}})
    for route, was_sent in (("", False), ("/open", True)):
        reply = await post(proxy.url + route, W, reading_env(W))
        await stored(proxy, reply.headers["x-fairlead-request-id"])
        found = stats(proxy.services.audit.database, Filters())["secrets"]
        assert [(each["secrets"], each["sent_unmasked"]) for each in found] == [(1, was_sent)] * 2


async def test_report_sends_the_request_as_it_is(provider, start_proxy, wire):
    proxy, body = start_proxy(secrets="report"), json.dumps(reading_env(wire)).encode()
    await post(proxy.url, wire, body)
    record = proxy.record()
    assert provider.attempts[0].raw == body
    assert len(maskings(record.changes)) == 2 and record.notes == ["secrets_not_masked"]


async def test_under_report_a_recalled_placeholder_never_reaches_the_agent(provider, start_proxy):
    proxy = start_proxy(secrets="report")
    await post(proxy.url, W, reading_env(W))
    recalled = proxy.record().changes[0].replacement
    provider.script(Reply(calls=[Call("read", {"path": recalled})]))
    reply = await post(proxy.url, W, reading_env(W, W.exchange("c2", recalled)))
    assert reply.json["content"][0]["input"] == {"path": TOKEN}


@pytest.mark.parametrize(("secrets", "mode"), [("report", "enforce"), ("mask", "report")])
async def test_each_account_of_a_request_says_whether_its_secrets_were_masked(start_proxy, secrets, mode):
    proxy, summary = start_proxy(secrets=secrets, mode=mode, admin_token="let me in"), Summary()
    found = await stored(proxy, (await post(proxy.url, W, reading_env(W))).headers["x-fairlead-request-id"])
    summary.add(proxy.record(), Tally())
    async with aiohttp.ClientSession(proxy.url, headers={"authorization": "Bearer let me in"}) as session:
        page = await (await session.get(f"/_fairlead/requests/{found['request_id']}")).text()
    (logged,) = (event for event in proxy.log if event["event"] == "request")

    says_unmasked = [
        ">not masked<" in page,
        "would be repaired" in render_text("info", logged, False),
        "the provider got them" in summary.lines(False)[-1],
    ]
    assert says_unmasked == [secrets == "report"] * 3


async def test_masking_does_not_depend_on_the_mode(provider, start_proxy):
    await post(start_proxy(secrets="mask", mode="report").url, W, reading_env(W))
    assert has_none(provider.attempts[0].raw.decode())


async def test_a_route_has_its_own_setting(provider, start_proxy):
    proxy = start_proxy(routes={"safe": {"upstream": provider.url, "secrets": "mask"}})
    for prefix in ("/safe", ""):
        await post(proxy.url + prefix, W, reading_env(W))
    assert [has_none(attempt.raw.decode()) for attempt in provider.attempts] == [True, False]


async def test_a_team_has_its_own_setting(provider, start_proxy, monkeypatch):
    monkeypatch.setenv("FRONT_SECRET", secret := "what-the-front-proxy-sends-along-with-it")
    front = {
        "secret_env": "FRONT_SECRET",
        "addresses": ["127.0.0.1"],
        "caller_header": "x-user",
        "team_header": "x-team",
    }
    proxy = start_proxy(auth_proxies={"front": front}, teams={"bank": {"secrets": "mask"}, "shop": {}})
    for team in ("bank", "shop"):
        await post(
            proxy.url,
            W,
            reading_env(W),
            headers={"x-user": "ada", "x-team": team, "x-fairlead-proxy-secret": secret},
        )
    assert [has_none(attempt.raw.decode()) for attempt in provider.attempts] == [True, False]


async def test_the_operator_adds_values_and_patterns_and_allows_others(
    provider, start_proxy, tmp_path, monkeypatch
):
    monkeypatch.setenv("VAULT_PHRASE", "two\nlines")
    (file := tmp_path / "values").write_text("# Ours.\nOLD_PIN='open sesame'\nhttps://hooks.test/bowline\n")
    proxy = start_proxy(
        secrets="mask",
        secret_variables=["VAULT_PHRASE"],
        secrets_file=file,
        secret_patterns={"Acme ticket": r"ticket (T-\d{6})"},
        allowed_secrets=[TOKEN],
    )
    text = f"two\nlines, open sesame, https://hooks.test/bowline, ticket T-123456, {TOKEN}"
    provider.respond = echo

    response = await post(proxy.url, W, W.request(W.user("Go."), W.exchange("c1", text)))

    assert [change.reason for change in maskings(proxy.record().changes)] == [
        "vault-phrase",
        "old-pin",
        "listed-value",
        "acme-ticket",
    ]
    assert provider.seen.results == [
        "{}, {}, {}, ticket {}, ".format(*placeholders(provider.seen.results[0])) + TOKEN + NOTE
    ]
    assert response.json["content"][2]["input"] == {"path": text}


HISTORY = json.dumps(reading_env(W)).encode()


@pytest.mark.parametrize(
    ("path", "body", "headers", "cause"),
    [
        ("/v1/messages", HISTORY[:-1], {}, "not valid JSON"),
        ("/v1/messages", b"[%s]" % HISTORY, {}, "not a JSON object"),
        ("/v1/messages", HISTORY, {"content-encoding": "compress"}, "content-encoding"),
        ("/model/m/converse", HISTORY, SIGNED, "SigV4"),
        ("/model/m/invoke", json.dumps({"prompt": ENV}).encode(), {}, "holds a secret"),
        ("/v1/files", b"--x\r\n\r\n\xff%s\r\n--x--" % ENV.encode(), {}, "holds a secret"),
        ("/v1/sessions/s/events", b'{"events": [{"any": "%s"}]}' % TOKEN.encode(), {}, "holds a secret"),
        ("/v1/messages/batches", b'{"requests": [{"params": %s}]}' % HISTORY, {}, "holds a secret"),
        ("/api/chat", HISTORY, {}, "holds a secret"),
        ("/v1/embeddings", json.dumps({"input": [ENV]}).encode(), {}, "holds a secret"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_what_cannot_be_masked_is_not_sent(provider, masking, path, body, headers, cause):
    response = await post(masking.url, W, body, path=path, headers=headers)
    assert response.status == 400 and cause in response.text
    assert not provider.attempts and "cannot_mask" in masking.record().notes


@pytest.mark.parametrize(
    "body",
    [
        b'{"input": ["rope"]}',
        b'{"refresh_token": "%s"}' % TOKEN.encode(),
        b"\xff",
        json.dumps(W.request(W.user("Knots"))).encode(),
    ],
    ids=len,
)
async def test_other_calls_pass(provider, masking, body):
    await post(masking.url, W, body, path="/v1/other")
    assert provider.attempts[0].raw == body


@pytest.mark.parametrize(("path", "status"), [("/v1/responses", 426), ("/v1/realtime", 400)])
async def test_a_websocket_is_refused(provider, start_proxy, path, status):
    proxy = start_proxy(secrets="mask", responses_websocket="relay")
    async with aiohttp.ClientSession() as session:
        with pytest.raises(aiohttp.WSServerHandshakeError) as refused:
            await session.ws_connect(proxy.url + path)
    assert refused.value.status == status and not provider.attempts


@pytest.mark.parametrize(("secrets", "status"), [("mask", 500), ("report", 200)])
async def test_a_scanner_that_fails_stops_only_a_masked_request(
    provider, start_proxy, monkeypatch, secrets, status
):
    proxy = start_proxy(secrets=secrets)
    monkeypatch.setattr(Finder, "secrets_in", lambda *_: 1 / 0)
    assert (await post(proxy.url, W, HISTORY)).status == status
    assert len(provider.attempts) == (status == 200) and "ZeroDivisionError" in proxy.record().notes[0]


async def test_a_pipeline_that_fails_forwards_the_masked_body(provider, masking, monkeypatch):
    monkeypatch.setattr("fairlead.proxy.engine.pipeline.Pipeline.summary", lambda _: 1 / 0)
    assert (await post(masking.url, W, HISTORY)).status == 200
    assert has_none(provider.attempts[0].raw.decode()) and len(maskings(masking.record().changes)) == 2
