import asyncio
import gzip
import json
import zlib

import brotli
import pytest

from fairlead.proxy.compression import zstd
from fairlead.proxy.wire.observers import Opening
from fairlead.sanitizers.apis import APIS
from tests.proxy.server.samples import (
    answer,
    aws_frame,
    encoded,
    event,
    hang_up,
    long_history,
    stream,
    wait_for,
)

EVENTSTREAM = "application/vnd.amazon.eventstream"
PRELUDE = event("response.created") + b": wait\n\n" + event("response.in_progress")
OUTPUT = event("response.output_text.delta", delta="ANSWER")
TOO_LONG = {
    "code": "context_length_exceeded",
    "message": "Your input exceeds the context window of this model.",
}
REFUSED = PRELUDE + event("error", error=TOO_LONG)
FAILED = event("response.failed", response={"error": TOO_LONG})
CHAT_REFUSED = b"data: " + encoded({"error": TOO_LONG}) + b"\r\n\r\n"
AWS_REFUSED = aws_frame("validationException", {"message": "Input is too long for requested model."}, True)


def overflow(limit=20_000):
    error = {
        "type": "invalid_request_error",
        "message": f"prompt is too long: 40000 tokens > {limit} maximum",
    }
    return encoded({"type": "error", "error": error})


async def post(proxy, path="/v1/messages", dialect="anthropic"):
    async with proxy.post(path, long_history(dialect)) as response:
        return response, await response.read()


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("identity", bytes), ("gzip", gzip.compress), ("zstd", zstd.compress), ("br", brotli.compress)],
)
async def test_refusal_is_mended_unseen_and_remembered(proxy, upstream, encoding, compress):
    upstream.answers(answer(400, compress(overflow()), content_encoding=encoding), answer(200, b"ANSWER"))
    response, body = await post(proxy)
    assert (response.status, body) == (200, b"ANSWER")
    assert int(response.headers["x-fairlead-lossy"]) > 0
    first, second = upstream.calls
    assert len(second.body) < len(first.body)
    record = await proxy.record()
    assert [(each.status, each.bytes_sent) for each in record.attempts] == [
        (400, len(first.body)),
        (200, len(second.body)),
    ]
    assert record.attempts[0].message == "prompt is too long: 40000 tokens > 20000 maximum"
    await post(proxy)
    assert upstream.calls[2].body == second.body


async def test_when_mending_fails_the_first_error_is_relayed_verbatim(proxy, upstream):
    packed = gzip.compress(overflow())
    later = [answer(400, overflow(limit), request_id="later") for limit in range(15_000, 0, -1000)]
    upstream.answers(answer(400, packed, content_encoding="gzip", request_id="first"), *later)
    response, body = await post(proxy)
    assert (response.status, body, response.headers["request-id"]) == (400, packed, "first")
    assert 1 < len(upstream.calls) < 12


@pytest.mark.parametrize("status", [401, 403, 429, 500, 503, 529])
async def test_passing_error_that_meets_a_retry_is_relayed_itself(proxy, upstream, status):
    error = b'{"error": {"message": "Not now"}}'
    upstream.answers(answer(400, overflow()), answer(status, error, retry_after="7"))
    response, body = await post(proxy)
    assert (response.status, body, response.headers["retry-after"]) == (status, error, "7")
    assert len(upstream.calls) == 2


async def test_refusal_with_a_passing_status_is_still_a_refusal(proxy, upstream):
    upstream.answers(answer(400, overflow()), answer(500, overflow(10_000)))
    response, body = await post(proxy)
    assert (response.status, body) == (400, overflow())


async def test_retry_that_gets_no_answer_is_a_502(proxy, upstream):
    upstream.answers(answer(400, overflow()), hang_up)
    assert (await post(proxy))[0].status == 502


async def test_error_larger_than_what_is_read_arrives_whole(proxy, upstream):
    page = b"<html>" + b"busy " * 900_000
    upstream.answers(answer(503, page))
    response, body = await post(proxy)
    assert (response.status, body == page) == (503, True)


@pytest.mark.parametrize(
    ("path", "dialect", "content_type", "refusal", "output"),
    [
        ("/v1/responses", "responses", "text/event-stream", REFUSED + FAILED, PRELUDE + OUTPUT),
        (
            "/v1/responses",
            "responses",
            "text/event-stream; charset=utf-8",
            PRELUDE + FAILED,
            PRELUDE + OUTPUT,
        ),
        ("/v1/chat/completions", "chat", "text/event-stream", CHAT_REFUSED, b'data: {"choices": []}\n\n'),
        ("/model/m/converse-stream", "bedrock", EVENTSTREAM, AWS_REFUSED, aws_frame("messageStart", {})),
    ],
    ids=["error", "failed", "chat", "bedrock"],
)
async def test_refusal_inside_a_200_is_mended(proxy, upstream, path, dialect, content_type, refusal, output):
    # With no figures the cut is a guess, so a probe and a control come first.
    upstream.answers(*[stream(reply, content_type=content_type) for reply in (refusal, output) * 2])
    assert (await post(proxy, path, dialect))[1] == output
    assert len(upstream.calls) == 4


async def test_refusal_that_is_the_whole_of_a_200_is_mended(proxy, upstream):
    upstream.answers(answer(200, overflow()), answer(200, b"ANSWER"))
    assert (await post(proxy))[1] == b"ANSWER"


async def test_a_discarded_reply_leaves_its_usage_in_the_record(proxy, upstream):
    replies = (
        answer(400, encoded({"error": TOO_LONG})),
        answer(200, encoded({"usage": {"input_tokens": 900}})),
    )
    upstream.answers(*replies * 2)
    await post(proxy)
    attempts = (await proxy.record()).attempts
    assert [attempt.usage and attempt.usage.input_tokens for attempt in attempts] == [None, 900, None, None]


@pytest.mark.parametrize(
    "failure",
    [
        stream(event("message_start"), hang_up),
        stream(event("message_start"), event("ping")),
        stream(event("message_start"), event("error", error={"type": "overloaded_error"})),
        answer(200, b"<html>Back soon</html>", content_type="text/html"),
        answer(200, b""),
        answer(302, b"Moved"),
    ],
    ids=["dropped", "ended", "error event", "page", "empty", "redirect"],
)
async def test_a_probe_that_fails_after_its_status_has_not_passed(proxy, upstream, failure):
    refusal = answer(400, encoded({"error": TOO_LONG}))
    upstream.answers(refusal, failure, refusal, refusal, answer(200, b"ANSWER"))
    assert (await post(proxy))[1] != b"ANSWER"
    assert len(upstream.calls) == 2


async def test_refusal_inside_a_compressed_stream_is_mended(proxy, upstream):
    packer = zlib.compressobj(wbits=31)
    unfinished = packer.compress(REFUSED) + packer.flush(zlib.Z_SYNC_FLUSH)
    upstream.answers(stream(unfinished, wait_for(asyncio.Event()), content_encoding="gzip"), stream(OUTPUT))
    assert (await post(proxy, "/v1/responses", "responses"))[1] == OUTPUT


async def test_unmended_stream_is_relayed_to_its_end(proxy, upstream):
    upstream.answers(stream(REFUSED, lambda _: asyncio.sleep(0.05), FAILED), stream(PRELUDE + FAILED))
    assert (await post(proxy, "/v1/responses", "responses"))[1] == REFUSED + FAILED
    assert len(upstream.calls) > 1


async def test_rate_limit_inside_a_retrys_stream_is_relayed_itself(proxy, upstream):
    limited = PRELUDE + event("error", error={"code": "rate_limit_exceeded", "message": "Slow down"})
    upstream.answers(stream(REFUSED), stream(limited))
    assert (await post(proxy, "/v1/responses", "responses"))[1] == limited


async def test_no_retry_once_output_has_begun(proxy, upstream):
    upstream.answers(stream(PRELUDE + OUTPUT + FAILED))
    assert (await post(proxy, "/v1/responses", "responses"))[1] == PRELUDE + OUTPUT + FAILED
    assert len(upstream.calls) == 1


async def test_opening_is_held_only_so_long_and_then_there_is_no_retry(start, upstream):
    proxy, heard = await start(hold_seconds=0.1), asyncio.Event()
    upstream.answers(stream(PRELUDE, wait_for(heard), FAILED))
    async with proxy.post("/v1/responses", long_history("responses")) as response:
        assert await response.content.readexactly(len(PRELUDE)) == PRELUDE
        heard.set()
        assert await response.read() == FAILED
    assert len(upstream.calls) == 1


async def test_anthropics_stream_is_never_held(start, upstream):
    proxy = await start(hold_seconds=600)
    upstream.answers(stream(wait_for(asyncio.Event())))
    async with proxy.post() as response:
        assert response.status == 200


@pytest.mark.parametrize(
    ("content_type", "data", "refused"),
    [
        ("text/event-stream", REFUSED, True),
        ("text/event-stream", REFUSED.replace(b"\n", b"\r\n"), True),
        ("text/event-stream", b": OPENROUTER PROCESSING\n\n" + CHAT_REFUSED, True),
        ("text/event-stream", b'error: {"message": "exceeds the context"}\n\n', True),
        ("text/event-stream", PRELUDE + OUTPUT + FAILED, False),
        ("text/event-stream", b'data: {"error": null, "choices": []}\n\n' + CHAT_REFUSED, False),
        ("text/event-stream", b"data: [DONE]\n\n", False),
        ("text/event-stream", b"data: " + b"[" * 3000 + b"\n\n", False),
        ("text/event-stream", b'data: {"choices": null, "error_message": "too long"}\n\n', True),
        ("text/event-stream", b'data: {"code": "Invalid", "message": "too long"}\n\n', True),
        ("text/event-stream", b'data: {"base_resp": {"status_code": 2013}}\n\n', True),
        ("text/event-stream", b'data: {"choices": [], "base_resp": {"status_code": 0}}\n\n', False),
        ("text/event-stream", b'data: {"choices": [], "error_message": null}\n\n', False),
        (EVENTSTREAM, AWS_REFUSED, True),
        (EVENTSTREAM, aws_frame("chunk", {"text": ":exception-type"}) + AWS_REFUSED, False),
    ],
    ids=range(15),
)
@pytest.mark.parametrize("step", [1, 7, 10_000])
def test_verdict_does_not_depend_on_how_a_stream_is_cut(content_type, data, refused, step):
    opening = Opening(APIS["responses"].prelude, content_type)
    assert any(opening.feed(data[at : at + step]) for at in range(0, len(data), step))
    assert (opening.error is not None) == refused
    if refused:
        assert json.loads(opening.error)


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("/v1/messages", {"messages": [{"role": "user", "content": "@"}]}, "prompt is too long: "),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "@"}]}, "length is 100 tokens"),
        ("/v1/responses", {"input": [{"role": "user", "content": "@"}]}, "context_length_exceeded"),
        ("/v1beta/models/g:generateContent", {"contents": [{"parts": [{"text": "@"}]}]}, "allowed (100)"),
        (
            "/model/m/converse",
            {"messages": [{"role": "user", "content": [{"text": "@"}]}]},
            "Input is too long",
        ),
    ],
)
async def test_unfittable_request_gets_the_dialects_overflow_error(start, upstream, path, body, words):
    proxy = await start(budget_tokens=100)
    async with proxy.post(path, encoded(body).replace(b"@", b"many words " * 2000)) as response:
        assert response.status == 400
        assert words in await response.text()
    assert not upstream.calls


async def test_counting_is_never_shrunk(start, upstream):
    await post(await start(budget_tokens=5000), "/v1/messages/count_tokens")
    assert upstream.calls[0].body == long_history("anthropic")


async def test_each_route_has_its_own_policy(start, upstream):
    routes = {
        "watch": {"upstream": upstream.url, "mode": "report"},
        "roomy": {"upstream": upstream.url, "models": {"m*": {"budget_tokens": 900_000}}},
    }
    proxy = await start(budget_tokens=5000, routes=routes)
    changed = [
        (await post(proxy, f"{name}/v1/messages"))[0].headers["x-fairlead-changes"] != "0"
        for name in ("", "/watch", "/roomy")
    ]
    assert changed == [True, True, False]
    assert [call.body == long_history("anthropic") for call in upstream.calls] == [False, True, True]
