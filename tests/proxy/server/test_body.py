import asyncio
import gzip
import json
import random
import zlib

import brotli
import pytest

from fairlead.proxy.compression import PIECE, Decompressor, zstd
from tests.proxy.server.conftest import until
from tests.proxy.server.samples import BROKEN, HELLO, answer


def raw_deflate(data):
    return zlib.compress(data, wbits=-15)


CODECS = [
    ("gzip", gzip.compress),
    ("GZIP", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])),
    ("zstd", zstd.compress),
    ("zstd", lambda data: zstd.compress(data[:9]) + zstd.compress(data[9:])),
    ("deflate", zlib.compress),
    ("deflate", raw_deflate),
    ("br", lambda data: brotli.compress(data, quality=1)),
]
codecs = pytest.mark.parametrize(("encoding", "compress"), CODECS)


def head(length, path=b"/v1/messages"):
    return b"POST %b HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % (path, length)


@codecs
async def test_compressed_body_that_needs_nothing_goes_as_it_came(proxy, upstream, encoding, compress):
    packed = compress(HELLO)
    async with proxy.post(data=packed, headers={"content-encoding": encoding}) as response:
        assert response.status == 200
    [call] = upstream.calls
    assert (call.body, call.headers["content-encoding"]) == (packed, encoding)


@codecs
async def test_compressed_body_is_repaired(proxy, upstream, encoding, compress):
    headers = {"content-encoding": encoding, "content-md5": "stale"}
    async with proxy.post(data=compress(BROKEN), headers=headers) as response:
        assert response.headers["x-fairlead-changes"] == "1"
    [call] = upstream.calls
    assert json.loads(call.body)["messages"][0]["content"] == [{"type": "text", "text": "hi"}]
    assert not headers.keys() & set(map(str.lower, call.headers))


@codecs
def test_decompression_is_exact_and_in_bounded_pieces(encoding, compress):
    rng = random.Random(1)
    plain = rng.randbytes(200_000) + bytes(9 * PIECE) + b"end"
    packed, decompressor, pieces = compress(plain), Decompressor(encoding), []
    cuts = [0, *sorted(rng.sample(range(len(packed)), 5)), len(packed)]
    for start, end in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
        pieces += decompressor.feed(packed[start:end])
    assert b"".join(pieces) == plain
    assert decompressor.finished
    assert max(map(len, pieces)) <= 2 * PIECE


@pytest.mark.parametrize(
    ("encoding", "data"),
    [("gzip", b"not gzip"), ("gzip", gzip.compress(BROKEN)[:-9]), ("zstd", BROKEN), ("lzw", BROKEN)],
    ids=["not gzip", "cut off", "not zstd", "unknown"],
)
async def test_undecodable_body_is_left_to_the_provider(proxy, upstream, encoding, data):
    async with proxy.post(data=data, headers={"content-encoding": encoding}) as response:
        assert response.status == 200
    assert upstream.calls[0].body == data
    assert (await proxy.record()).notes[0].startswith("forwarded unchanged")


@pytest.mark.parametrize("data", [b"", b"{", b"[]", b"\xff\xfe", b'{"messages":' + b"[" * 100_000], ids=len)
async def test_unreadable_body_is_left_to_the_provider(proxy, upstream, data):
    upstream.answers(answer(400, b'{"error": {"message": "bad JSON"}}'))
    async with proxy.post(data=data) as response:
        assert (response.status, (await response.json())["error"]["message"]) == (400, "bad JSON")
    assert [call.body for call in upstream.calls] == [data]


async def test_announced_size_over_the_limit_is_refused_unread(proxy):
    async with proxy.raw(head(257 << 20)) as (reader, _):
        assert b" 413 " in await reader.readline()


async def test_limit_is_exact_with_no_announced_size(start, upstream):
    proxy = await start(max_body_bytes=len(HELLO))

    async def chunked(data):
        yield data

    async with proxy.post(data=chunked(HELLO)) as response:
        assert response.status == 200
    async with proxy.post(data=chunked(HELLO + b" ")) as response:
        assert (response.status, (await response.json())["error"]["type"]) == (413, "request_too_large")
    assert len(upstream.calls) == 1


@codecs
async def test_limit_holds_after_decompression(start, upstream, encoding, compress):
    proxy = await start(max_body_bytes="2MB")
    async with proxy.post(data=compress(bytes(8 << 20)), headers={"content-encoding": encoding}) as response:
        assert response.status == 413
    assert not upstream.calls
    assert proxy.services.capacity.used == 0


async def test_uploads_on_other_paths_stream_through_without_a_limit(start, upstream):
    proxy = await start(max_body_bytes=1000)
    data = random.Random(1).randbytes(900_000)
    async with proxy.post("/v1/files", data) as response:
        assert response.status == 200
    assert (upstream.calls[0].body, upstream.calls[0].headers["content-length"]) == (data, "900000")


@pytest.mark.parametrize("path", [b"/v1/messages", b"/v1/files"])
async def test_sender_that_stalls_gets_408(start, path):
    proxy = await start(client_timeout_seconds=0.2)
    async with proxy.raw(head(100, path) + b"{") as (reader, _):
        assert b" 408 " in await reader.readline()
    assert proxy.services.capacity.used == 0


async def test_sender_that_trickles_gets_408(start):
    proxy = await start(client_timeout_seconds=0.3)
    async with proxy.raw(head(100_000)) as (reader, writer):
        while not proxy.records:
            writer.write(b" ")
            await asyncio.sleep(0.02)
        assert b" 408 " in await reader.readline()


async def test_sender_that_never_ends_its_headers_is_dropped(start):
    proxy = await start(client_timeout_seconds=0.2)
    async with proxy.raw(b"POST /v1/messages HTTP/1.1\r\nHost:") as (reader, _):
        assert await reader.read() == b""


@pytest.mark.parametrize(("patience", "status"), [(30, 200), (0.05, 503)])
async def test_request_without_room_waits_or_gets_503(start, upstream, patience, status):
    proxy = await start(max_bytes_in_flight=len(HELLO) + 5, queue_timeout_seconds=patience)
    go = asyncio.Event()

    async def slow(request):
        await go.wait()
        return answer(200, b"{}")(request)

    upstream.answers(slow)
    first = asyncio.ensure_future(proxy.post())
    await until(lambda: upstream.calls)
    second = asyncio.ensure_future(proxy.post())
    await until(lambda: second.done() or len(proxy.services.open) == 2)
    await asyncio.wait([second], timeout=0.3 if status == 200 else 10)
    assert len(upstream.calls) == 1
    go.set()
    async with await first, await second as response:
        assert response.status == status
        assert ("retry-after" in response.headers) == (status == 503)


async def test_bodies_larger_than_the_cap_take_turns(start, upstream):
    proxy = await start(max_bytes_in_flight="300kb")

    async def one():
        async with proxy.post(data=HELLO + b" " * 900_000) as response:
            return response.status

    assert await asyncio.gather(*(one() for _ in range(6))) == [200] * 6
    assert proxy.services.capacity.used == 0
