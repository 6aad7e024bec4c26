"""What a record says of real exchanges."""

import hashlib
import json
import signal
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from fairlead.proxy.audit.reading import requests
from fairlead.proxy.audit.reading.filters import Filters
from fairlead.proxy.audit.reading.stats import stats
from fairlead.proxy.audit.story import story_of
from fairlead.proxy.records.private import private_dir
from tests.histories.long import turns
from tests.proxy.audit.support import record, typed
from tests.proxy.audit.test_sent import A, post, stored
from tests.standin import Refusal, Seen, media
from tests.standin.wire import WIRES

LONG = A.request(turns(A, 12, chars=3000), A.user("Go on."))


def told(found):
    return " ".join(
        " ".join(filter(None, [line.text, line.quote, *line.rules])) for line in story_of(typed(found))
    )


async def test_a_retry_is_told_in_words(proxy, provider):
    provider.set(window=5000)
    found = await stored(proxy, await post(proxy, A, LONG))
    for words in (
        "too long for the model",
        "prompt is too long",
        "shrunk to at most",
        "lost something: clear-outputs",
        "never saw the refusal",
    ):
        assert words in told(found)
    assert not told(await stored(proxy, await post(proxy, A, A.request(A.user("Hello.")))))
    for only in ("recovered", "shrunk"):
        assert requests.count(proxy.services.audit.database, Filters(only=only)) == 1


async def test_the_checks_on_a_guess_are_told_in_words_and_paid_for(proxy, provider):
    provider.set(veto=lambda _, seen: Refusal("Invalid request.") if seen.images else None)
    body = A.request(A.user("Look.", A.image(media.png()))) | {"model": "claude-haiku-4-5"}
    found = await stored(proxy, await post(proxy, A, body))
    assert "only a test" in told(found) and "still" in told(found) and told(found).count("a passing one") == 1
    usages = [attempt.usage for attempt in provider.accepted]
    assert found["cost_usd"] == pytest.approx(sum(usage.input + 5 * usage.output for usage in usages) / 1e6)
    assert len(usages) > 1


async def test_an_outage_is_told_as_one_and_like_sends_are_told_once(proxy, provider):
    provider.respond = lambda _: Refusal("Something went wrong.", status=500)
    story = told(await stored(proxy, await post(proxy, A, LONG)))
    assert "the history was not the cause" in story and "The changes" not in story
    assert story.count("greeting in its place") == 1 and "2 times" in story


async def test_report_mode_says_what_recovery_would_have_tried_and_sends_nothing_more(start_proxy, provider):
    routes = {"own": {"upstream": provider.url, "provider": "anthropic"}}
    proxy, orphan = start_proxy(mode="report", routes=routes), A.request(A.user(A.result("gone", "lost")))
    provider.set(window=5000)
    ids = [await post(proxy, A, *each) for each in ((LONG,), (orphan,), (orphan, "/own/v1/messages"))]
    provider.script(Refusal("Overloaded", status=529))
    ids.append(await post(proxy, A, A.request(A.user("Hello."))))
    overflow, asked, unasked, busy = [await stored(proxy, each) for each in ids]

    assert [attempt.body for attempt in provider.attempts[:3]] == [LONG, orphan, orphan] and len(
        provider.attempts
    ) == 4
    assert (overflow["status"], overflow["would_try"]["remedy"]) == (400, "overflow")
    assert overflow["tokens_sent"] == overflow["tokens_in"] > overflow["ladder"]["tokens_after"]
    assert overflow["lossy_count"] == 0 < overflow["reported_lossy_count"]
    assert "would have sent it again shrunk" in told(overflow)
    assert asked["would_try"]["lessons"] == ["rule:orphan-result"] and "orphan-result" in asked["rules"]
    assert (unasked["would_try"]["remedy"], busy["would_try"]) == ("unasked", None)
    database = proxy.services.audit.database
    assert stats(database, Filters())["recoverable_requests"] == 3
    counts = [requests.count(database, Filters(only=only)) for only in ("recoverable", "lossy", "shrunk")]
    assert counts == [3, 1, 1]
    would = {
        "reported_lossy_conversations": 1,
        "lossy_conversations": 0,
        "rescued_conversations": 0,
        "tokens_cut": 0,
    }
    cut = overflow["ladder"]["tokens_before"] - overflow["ladder"]["tokens_after"]
    assert stats(database, Filters()).items() >= (would | {"reported_tokens_out_of_view": cut}).items()


async def test_report_mode_lists_the_remedies_that_enforce_mode_goes_through(start_proxy, provider):
    provider.set(veto=lambda _, seen: Refusal("Invalid request.") if len(seen.pieces) > 5 else None)
    history = A.user("Look.", A.image(media.png())) + A.assistant(A.thinking("Hm."), "Yes.") + turns(A, 12)
    body = A.request(history, A.user("Go on."))
    proxy = start_proxy(routes={"watch": {"upstream": provider.url, "mode": "report"}})
    reported = await stored(proxy, await post(proxy, A, body, "/watch/v1/messages"))
    assert len(provider.attempts) == 1
    enforced = await stored(proxy, await post(proxy, A, body))

    foreseen = [reported["would_try"]["lessons"], *reported["would_try"]["then"]]
    tried = [attempt["lessons"] for attempt in enforced["attempts"] if attempt["lessons"]]
    assert len(foreseen) > 2 and foreseen == [each for each in tried if each in foreseen]
    assert "Had that been refused too" in told(reported) and "After that, shrunk" in told(reported)


@pytest.mark.parametrize(
    "refusal",
    [
        Refusal("temperature: range: 0..1"),
        Refusal("max_tokens: 99999 > 64000, which is the most output that this model gives"),
        Refusal("model: claude-x", 404),
        Refusal("Internal server error", 500),
    ],
)
async def test_report_mode_takes_no_credit_for_a_refusal_that_its_repairs_do_not_touch(
    start_proxy, provider, monkeypatch, refusal
):
    proxy = start_proxy(mode="report", routes={"own": {"upstream": provider.url, "provider": "anthropic"}})
    provider.script(refusal)
    monkeypatch.setattr("tests.standin.provider.check", lambda *_, **__: Seen())
    orphan = A.request(A.user(A.result("gone", "lost")))
    found = await stored(proxy, await post(proxy, A, orphan, "/own/v1/messages"))
    assert (found["status"], found["would_try"]) == (refusal.status, None) and found["change_count"]


async def test_a_record_can_be_matched_with_other_logs_and_a_stream_that_fails_is_a_failure(
    start_proxy, aiohttp_server
):
    async def answer(request):
        await request.read()
        if request.path.endswith("embeddings"):
            return web.json_response(
                {"model": "embed-1", "usage": {"prompt_tokens": 8}}, headers={"x-request-id": "req_9"}
            )
        events = "event: message_start\ndata: {}\n\n"
        events += 'event: error\ndata: {"type":"error","error":{"type":"overloaded_error"}}\n\n'
        return web.Response(text=events, content_type="text/event-stream")

    (app := web.Application()).router.add_post("/{path:.*}", answer)
    proxy = start_proxy(upstream=str((await aiohttp_server(app)).make_url("")), hash_bodies=True)
    headers = {"user-agent": "OpenAI/Python 2.8.1", "traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
    raw = json.dumps({"input": "x" * 600_000}).encode()
    ids = [
        await post(proxy, WIRES["chat"], raw, "/v1/embeddings", **headers),
        await post(proxy, A, A.request(A.user("Hi."))),
    ]
    embedded, broken = [await stored(proxy, each) for each in ids]
    expected = {
        "client": "OpenAI/Python",
        "client_version": "2.8.1",
        "trace_id": "ab" * 16,
        "provider_request_id": "req_9",
        "model": "embed-1",
    }
    assert embedded.items() >= expected.items() and embedded["usage"]["input_tokens"] == 8
    assert embedded["received_sha256"] == embedded["sent_sha256"] == hashlib.sha256(raw).hexdigest()
    assert (broken["status"], broken["outcome"], broken["stream_error"]) == (
        200,
        "upstream_broke",
        "overloaded_error",
    )
    assert stats(proxy.services.audit.database, Filters())["failed_requests"] == 1


async def test_a_browsers_icon_is_no_request(proxy, provider):
    async with aiohttp.request("GET", f"{proxy.url}/favicon.ico") as reply:
        assert reply.content_type == "image/svg+xml"
    assert not provider.attempts and not proxy.records


@pytest.mark.skipif(sys.platform == "win32", reason="modes and signals")
async def test_with_no_proxy_running_open_serves_the_pages(open_store):
    store = await open_store()
    request_id = await store.add(record())
    command = [
        Path(sys.executable).with_name("fairlead"),
        "audit",
        "open",
        "--no-browser",
        "--data-dir",
        store.settings.data_dir,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            link = process.stdout.readline().strip()
            async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
                await browser.get(link)
                assert request_id in await (await browser.get(link.partition("?")[0] + "requests")).text()
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0


@pytest.mark.skipif(sys.platform == "win32", reason="modes")
def test_a_folder_that_is_made_on_the_way_to_another_is_private_too(tmp_path):
    assert private_dir(tmp_path / "data" / "runs").parent.stat().st_mode & 0o777 == 0o700
