import asyncio
import contextlib
import io
import socket
import ssl
import sys

import pytest
import trustme
from yarl import URL

from fairlead.proxy.runtime.ports import bind, origin_of
from fairlead.proxy.server.pool import Pool
from tests.proxy.server.conftest import Upstream
from tests.proxy.server.samples import HELLO, hang_up, wait_for


@pytest.fixture
def closed_port():
    """Bound, so that it stays ours, but not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
async def private(tmp_path):
    """An upstream whose certificate comes from an authority of its own."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(tls)
    async with Upstream().listening(tls) as upstream:
        upstream.bundle = tmp_path / "ca.pem"
        authority.cert_pem.write_to_path(upstream.bundle)
        yield upstream


@pytest.fixture
async def tunnel(private):
    """An outbound proxy that leads only to `private`. Yields its address and the requests it has seen."""
    seen = []

    async def pipe(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def connect(reader, writer):
        seen.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", URL(private.url).port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    server = await asyncio.start_server(connect, "127.0.0.1", 0)
    yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", seen
    server.close()


async def message_of(response):
    return (await response.json())["error"]["message"]


@pytest.mark.parametrize(
    ("path", "shape"),
    [
        ("/v1/messages", lambda text: {"type": "error", "error": {"type": "api_error", "message": text}}),
        (
            "/v1/responses",
            lambda text: {
                "error": {
                    "message": text,
                    "type": "server_error",
                    "param": None,
                    "code": "upstream_unreachable",
                }
            },
        ),
        (
            "/v1beta/models/g:generateContent",
            lambda text: {"error": {"code": 502, "message": text, "status": "UNAVAILABLE"}},
        ),
        ("/model/m/converse", lambda text: {"message": text}),
        ("/model/m/invoke", lambda text: {"message": text}),
    ],
)
async def test_unreachable_upstream_is_a_502_in_the_dialects_shape(start, closed_port, path, shape):
    proxy = await start(upstream=closed_port)
    async with proxy.post(f"{path}?key=SECRET") as response:
        assert response.status == 502
        assert await response.json() == shape(
            f"Fairlead got no answer from {closed_port}: connection refused."
        )
        assert response.headers["x-fairlead-request-id"] == (await proxy.record()).request_id
    assert proxy.records[0].outcome == "upstream_unreachable"


async def test_upstream_that_hangs_up_is_not_asked_twice(proxy, upstream):
    upstream.answers(hang_up)
    async with proxy.post() as response:
        assert response.status == 502
        assert "closed the connection" in await message_of(response)
    assert len(upstream.calls) == 1


async def test_upstream_that_never_answers_is_a_504(start, upstream):
    proxy = await start(upstream_timeout_seconds=0.2)
    upstream.answers(wait_for(asyncio.Event()))
    async with proxy.post() as response:
        assert response.status == 504
        assert "upstream_timeout_seconds" in await message_of(response)


async def test_private_authority_needs_its_bundle(start, private):
    async with (await start(upstream=private.url)).post() as response:
        assert response.status == 502
        assert "ca_bundle" in await message_of(response)
    async with (await start(upstream=private.url, ca_bundle=private.bundle)).post() as response:
        assert response.status == 200


@pytest.mark.parametrize("no_proxy", ["", "other.test,localhost"])
async def test_https_proxy(start, private, tunnel, monkeypatch, no_proxy):
    address, seen = tunnel
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:pw@{address}")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    proxy = await start(upstream=private.url, ca_bundle=private.bundle)
    async with proxy.post(headers={"x-api-key": "SECRET"}) as response:
        assert response.status == 200
    assert "proxy-authorization" not in private.calls[0].headers
    if no_proxy:
        assert not seen
    else:
        assert seen[0].startswith(f"CONNECT {private.url.removeprefix('https://')} ")
        assert "Basic bWU6cHc=" in seen[0]
        assert "SECRET" not in seen[0]


async def test_dead_outbound_proxy_is_named_without_its_password(start, private, closed_port, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", closed_port.replace("//", "//me:SECRET@"))
    async with (await start(upstream=private.url)).post() as response:
        message = await message_of(response)
    assert "outbound proxy" in message
    assert "SECRET" not in message


async def test_netrc_adds_no_login(start, upstream, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password SECRET\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    async with (await start()).post():
        assert "authorization" not in upstream.calls[0].headers


async def test_loop_through_another_proxy_is_refused(start):
    sockets = bind("127.0.0.1", 0)
    other = await start(upstream=origin_of(sockets[0]))
    proxy = await start(sockets, upstream=other.origin)
    async with proxy.post() as response:
        assert response.status == 508
        assert "loop" in await message_of(response)


async def test_one_proxy_may_stand_behind_another(start, proxy):
    async with (await start(upstream=proxy.origin)).post() as response:
        assert response.status == 200


async def test_absolute_url_and_host_header_steer_nothing(proxy, upstream):
    async with Upstream().listening() as other:
        authority = other.url.removeprefix("http://")
        async with proxy.raw(f"GET {other.url}/v1/models HTTP/1.1\r\nHost: x\r\n\r\n".encode()) as (
            reader,
            _,
        ):
            assert b" 400 " in await reader.readline()
        for path in ("/v1/models", f"//{authority}/v1/models"):
            async with proxy.request("GET", path, headers={"host": authority}) as response:
                assert response.status == 200
        assert not other.calls
    assert {call.headers["host"] for call in upstream.calls} == {upstream.url.removeprefix("http://")}


async def test_answer_that_comes_before_the_body_is_read(start):
    """A provider's front end answers 413 from the headers alone."""
    done = asyncio.Event()

    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 9\r\n\r\ntoo large")
        await done.wait()
        writer.close()

    server = await asyncio.start_server(refuse, "127.0.0.1", 0)
    proxy = await start(upstream=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", mode="report")
    for _ in range(3):
        async with proxy.post(data=io.BytesIO(HELLO + b" " * (12 << 20))) as response:
            assert (response.status, await response.read()) == (413, b"too large")
    done.set()
    server.close()


@pytest.mark.parametrize(("cut_after", "status", "uploads"), [(0, 413, 2), (32 << 20, 502, 1)])
async def test_only_an_upload_that_was_cut_short_is_sent_again(start, cut_after, status, uploads):
    body, calls, done = HELLO.ljust(32 << 20), [], asyncio.Event()

    async def front_end(reader, writer):
        calls.append(await reader.readuntil(b"\r\n\r\n"))
        if len(calls) == 1:
            await reader.readexactly(cut_after or 1)
            return writer.transport.abort()
        writer.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
        await done.wait()
        return writer.close()

    server = await asyncio.start_server(front_end, "127.0.0.1", 0)
    proxy = await start(upstream=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", mode="report")
    async with proxy.post(data=io.BytesIO(body)) as response:
        assert (response.status, len(calls)) == (status, uploads)
    done.set()
    server.close()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what was acknowledged")
@pytest.mark.parametrize("path", ["/v1/messages", "/v1/embeddings"])
@pytest.mark.parametrize("size", [0, 600_000])
@pytest.mark.parametrize(("last_words", "status"), [(None, 200), (b"", 502), (b"HTTP/1.1 200 OK\r\nX-", 502)])
async def test_a_request_is_sent_again_only_if_it_never_arrived(
    start, monkeypatch, path, size, last_words, status
):
    body, served, idle, connect = HELLO.ljust(size), [], [], Pool.connect

    async def one_request_each(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        served.append(await reader.readexactly(len(body)))
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
        idle.append(writer)
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(len(body))
            writer.write(last_words or b"")

    async def connect_as_it_closes(*arguments, **options):
        connection = await connect(*arguments, **options)
        if idle and last_words is None:
            idle.pop().get_extra_info("socket").shutdown(socket.SHUT_RDWR)
        return connection

    monkeypatch.setattr(Pool, "connect", connect_as_it_closes)
    server = await asyncio.start_server(one_request_each, "127.0.0.1", 0)
    proxy = await start(upstream=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    streamed_through = size and path == "/v1/embeddings"  # Such a body never meets a pooled connection.
    for expected in (200, 200 if streamed_through else status):
        async with proxy.post(path, io.BytesIO(body)) as response:
            assert response.status == expected
    assert served == [body] * (2 if expected == 200 else 1)
    assert len((await proxy.record(2)).attempts) == 1
    server.close()
