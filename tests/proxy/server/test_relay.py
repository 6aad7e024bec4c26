import asyncio
import gc
import gzip
import io
import tracemalloc
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from tests.proxy.server.conftest import until
from tests.proxy.server.samples import HELLO, answer, encoded, event, hang_up, stream, wait_for

PING = event("ping")


async def test_request_arrives_as_it_was_sent(proxy, upstream):
    headers = [("x-api-key", "k"), ("anthropic-beta", "a,b"), ("anthropic-beta", "c"), ("x-new", "1")]
    async with proxy.post("/v1/messages?beta=true&x=a%20b+c", headers=headers) as response:
        assert await response.json() == {"ok": True}
    [call] = upstream.calls
    assert (call.path, call.body) == ("/v1/messages?beta=true&x=a%20b+c", HELLO)
    ours = ("host", "content-length", "cdn-loop")
    assert [pair for pair in call.headers.items() if pair[0].lower() not in ours] == headers
    assert call.headers["host"] == upstream.url.removeprefix("http://")


async def test_header_repeated_in_another_case_keeps_both_values(proxy, upstream):
    async with proxy.raw(b"GET /v1/models HTTP/1.1\r\nHost: x\r\nX-Beta: a\r\nx-beta: b\r\n\r\n") as (
        reader,
        _,
    ):
        await reader.readline()
    assert upstream.calls[0].headers.getall("x-beta") == ["a", "b"]


async def test_headers_of_one_hop_stop_here(proxy, upstream):
    upstream.answers(
        answer(200, b"{}", connection="x-theirs", x_theirs="1", keep_alive="timeout=1", x_kept="1")
    )
    hop = {"connection": "x-mine", "x-mine": "1", "te": "trailers", "proxy-authorization": "Basic eA=="}
    steering = {"x-forwarded-host": "elsewhere", "x-original-url": "/admin", "x-rewrite-url": "/admin"}
    async with proxy.post(headers=hop | steering) as response:
        assert "x-kept" in response.headers
        assert not {"x-theirs", "keep-alive"} & set(map(str.lower, response.headers))
    assert not (hop | steering).keys() & set(map(str.lower, upstream.calls[0].headers))


async def test_errors_pass_with_their_headers_and_no_cookie_is_kept(proxy, upstream):
    error = b'{"error":  {"type": "rate_limit_error", "message": "Slow down"}}'
    upstream.answers(answer(429, error, retry_after="7", set_cookie="who=first"))
    for _ in range(2):
        async with proxy.post() as response:
            assert (response.status, await response.read()) == (429, error)
            assert (response.headers["retry-after"], response.headers["set-cookie"]) == ("7", "who=first")
    assert ["cookie" in call.headers for call in upstream.calls] == [False, False]


async def test_redirect_is_not_followed(proxy, upstream):
    upstream.answers(answer(307, b"", location="/elsewhere"))
    async with proxy.post() as response:
        assert (response.status, response.headers["location"]) == (307, "/elsewhere")
    assert len(upstream.calls) == 1


async def test_compressed_reply_stays_compressed_and_its_usage_is_read(proxy, upstream):
    packed = gzip.compress(encoded({"usage": {"input_tokens": 12, "output_tokens": 3}}))
    upstream.answers(answer(200, packed, content_encoding="gzip"))
    async with proxy.post(headers={"accept-encoding": "gzip"}) as response:
        assert (await response.read(), response.headers["content-encoding"]) == (packed, "gzip")
    record = await proxy.record()
    assert (record.usage.input_tokens, record.bytes_out) == (12, len(packed))


async def test_record_and_reply_headers_agree(proxy):
    async with proxy.post("/v1/messages?key=SECRET") as response:
        headers = response.headers
    record = await proxy.record()
    assert headers["x-fairlead-request-id"] == record.request_id
    assert (headers["x-fairlead-changes"], headers["x-fairlead-lossy"]) == ("0", "0")
    assert (record.status, record.outcome, record.dialect) == (200, "relayed", "anthropic")
    assert record.bytes_in == record.bytes_sent == len(HELLO)
    assert record.added_ms <= record.first_byte_ms <= record.duration_ms
    assert "SECRET" not in repr(record)


@pytest.mark.parametrize("method", ["GET", "HEAD", "DELETE", "OPTIONS", "PUT", "POST"])
async def test_other_paths_pass(proxy, upstream, method):
    upstream.answers(answer(200, b"12345"))
    async with proxy.request(method, "/v1/files/a%2Fb?after=x%20y") as response:
        assert response.headers["content-length"] == "5"
        assert await response.read() == (b"" if method == "HEAD" else b"12345")
    [call] = upstream.calls
    assert (call.method, call.path) == (method, "/v1/files/a%2Fb?after=x%20y")
    assert "transfer-encoding" not in call.headers


@pytest.mark.parametrize("status", [204, 304])
async def test_reply_without_a_body(proxy, upstream, status):
    upstream.answers(lambda _: web.Response(status=status))
    for _ in range(2):
        async with proxy.request("GET", "/v1/models") as response:
            assert (response.status, await response.read()) == (status, b"")


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/chat/completions", "/v1/responses"])
async def test_each_chunk_is_relayed_before_the_next_exists(start, upstream, path):
    proxy = await start(hold_seconds=600)
    chunks = [event("response.output_text.delta", delta="a"), b": comment\r\n\r\n", b"data: half an ev"]
    heard = [asyncio.Event() for _ in chunks]
    upstream.answers(
        stream(*(step for pair in zip(chunks, map(wait_for, heard), strict=True) for step in pair))
    )
    async with proxy.post(path) as response:
        for chunk, signal in zip(chunks, heard, strict=True):
            assert await response.content.readexactly(len(chunk)) == chunk
            signal.set()
        assert await response.read() == b""


async def test_more_than_a_hundred_streams_at_once(proxy, upstream):
    everyone = asyncio.Barrier(130)
    upstream.answers(stream(PING, wait_for(everyone)))

    async def one():
        async with proxy.post() as response:
            return await response.read()

    assert await asyncio.gather(*(one() for _ in range(130))) == [PING] * 130


async def test_slow_reader_holds_the_upstream_back(proxy, upstream):
    written, total = 0, 400

    async def flood(request):
        nonlocal written
        response = web.StreamResponse()
        await response.prepare(request)
        for written in range(1, total + 1):  # noqa: B007
            await response.write(bytes(1 << 18))
        return response

    upstream.answers(flood)
    async with proxy.post() as response:
        before = -1
        while before != written:
            before = written
            await asyncio.sleep(0.1)
        assert written < total / 2
        assert sum([len(chunk) async for chunk in response.content.iter_any()]) == total << 18


async def test_open_stream_does_not_hold_its_request(proxy, upstream):
    body, done, held = HELLO[:-1] + b" " * (8 << 20) + b"}", asyncio.Event(), []

    def measure():
        large = (trace for trace in tracemalloc.take_snapshot().traces if trace.size >= len(body))
        held.append(sum("fairlead" in Path(trace.traceback[0].filename).parts[-4:] for trace in large))

    async def reply(request):
        measure()
        return await stream(PING, wait_for(done))(request)

    upstream.answers(reply)
    gc.disable()  # A cycle would keep a body for long after.
    tracemalloc.start()
    try:
        async with proxy.post(data=io.BytesIO(body)) as response:
            await response.content.readexactly(len(PING))
            measure()
            done.set()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert held == [1, 0]
    assert proxy.services.capacity.used == 0


@pytest.mark.parametrize("streaming", [True, False])
async def test_client_that_leaves_cancels_the_call(proxy, upstream, streaming):
    cancelled = asyncio.Event()

    async def wait(_):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    upstream.answers(stream(PING, wait) if streaming else wait)
    request = b"POST /v1/messages HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (len(HELLO), HELLO)
    async with proxy.raw(request) as (reader, _):
        await (reader.readuntil(PING) if streaming else until(lambda: upstream.calls))
    await until(cancelled.is_set)
    assert (await proxy.record()).outcome == "client_left"
    assert proxy.services.capacity.used == 0


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/responses"])
@pytest.mark.parametrize("headers", [{}, {"content_length": "9999"}])
async def test_upstream_that_dies_breaks_the_stream(proxy, upstream, path, headers):
    upstream.answers(stream(PING, hang_up, **headers))
    async with proxy.post(path) as response:
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
    assert (await proxy.record()).outcome == "upstream_broke"


async def test_broken_stream_is_a_reset_for_an_http_1_0_client(proxy, upstream):
    heard = asyncio.Event()
    upstream.answers(stream(PING, wait_for(heard), hang_up))
    async with proxy.raw(b"GET /v1/events HTTP/1.0\r\n\r\n") as (reader, _):
        await reader.readuntil(PING)
        heard.set()
        with pytest.raises(ConnectionResetError):
            await reader.read()


async def test_silence_is_limited_but_length_is_not(start, upstream):
    proxy = await start(upstream_timeout_seconds=0.5)
    slowly = [PING, lambda _: asyncio.sleep(0.1)] * 8
    upstream.answers(stream(*slowly, wait_for(asyncio.Event())))
    async with proxy.post() as response:
        assert await response.content.readexactly(len(PING) * 8) == PING * 8
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
    assert "upstream_silent" in (await proxy.record()).notes


async def test_health_is_answered_here(proxy, upstream):
    for path in ("/healthz", "/readyz"):
        async with proxy.request("GET", path) as response:
            assert response.status == 200
    assert not upstream.calls


async def test_headers_that_are_not_utf_8_do_not_fail_a_request(proxy, upstream):
    async with proxy.raw(b"GET /v1/models HTTP/1.1\r\nHost: x\r\nX-Title: caf\xe9\r\n\r\n") as (reader, _):
        assert b" 200 " in await reader.readline()
    assert upstream.calls[0].headers["x-title"].startswith("caf")
