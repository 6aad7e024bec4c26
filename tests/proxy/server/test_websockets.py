import asyncio

import aiohttp
import pytest
from aiohttp import WSMsgType, web

from tests.proxy.server.conftest import until
from tests.proxy.server.samples import answer

HANDSHAKE = {
    "connection": "upgrade",
    "upgrade": "websocket",
    "sec-websocket-version": "13",
    "sec-websocket-key": "dGhlIHNhbXBsZSBub25jZQ==",
}


@pytest.fixture
def endings(upstream):
    """Makes the upstream an echo server. Lists the message that ended each of its sockets."""
    endings = []

    async def echo(request):
        socket = web.WebSocketResponse(protocols=["realtime"], max_msg_size=0)
        socket.headers["x-request-id"] = "theirs"
        await socket.prepare(request)
        ending = None
        try:
            while (ending := await socket.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
                if ending.data == "close":
                    await socket.close(code=4001, message=b"enough")
                elif ending.data == "die":
                    request.transport.abort()
                else:
                    await (socket.send_str if ending.type is WSMsgType.TEXT else socket.send_bytes)(
                        ending.data
                    )
        finally:
            endings.append(ending)
        return socket

    upstream.answers(echo)
    return endings


async def test_messages_pass_both_ways(proxy, upstream, endings):
    options = {
        "protocols": ["other", "realtime"],
        "headers": {"authorization": "Bearer k"},
        "max_msg_size": 0,
    }
    url, large = f"{proxy.origin}/v1/realtime?model=m", bytes(5 << 20)
    async with proxy.client.ws_connect(url, autoping=False, **options) as socket:
        assert socket.protocol == "realtime"
        await socket.send_str("héllo")
        assert await socket.receive_str() == "héllo"
        await socket.send_bytes(large)
        assert await socket.receive_bytes() == large
        await socket.ping(b"there?")
        assert (await socket.receive())[:2] == (WSMsgType.PONG, b"there?")
        await socket.close(code=4000, message=b"bye")
    await until(lambda: endings)
    assert tuple(endings[0]) == (WSMsgType.CLOSE, 4000, "bye")
    [call] = upstream.calls
    assert (call.path, call.headers["authorization"]) == ("/v1/realtime?model=m", "Bearer k")
    record = await proxy.record()
    assert (record.status, record.outcome) == (101, "relayed")
    assert record.bytes_in == record.bytes_out == len(large) + 12


async def test_handshakes_headers_pass(proxy, endings):
    lines = "".join(f"{name}: {value}\r\n" for name, value in HANDSHAKE.items())
    async with proxy.raw(f"GET /v1/realtime HTTP/1.1\r\nHost: x\r\n{lines}\r\n".encode()) as (reader, _):
        assert b"x-request-id: theirs" in (await reader.readuntil(b"\r\n\r\n")).lower()
    await until(lambda: endings)
    assert (await proxy.record()).outcome == "client_left"


async def test_providers_close_keeps_its_code_and_reason(proxy, endings):
    async with proxy.client.ws_connect(f"{proxy.origin}/v1/realtime") as socket:
        await socket.send_str("close")
        assert tuple(await socket.receive()) == (WSMsgType.CLOSE, 4001, "enough")
    assert (await proxy.record()).outcome == "relayed"


async def test_provider_that_dies_is_no_clean_close(proxy, endings):
    async with proxy.client.ws_connect(f"{proxy.origin}/v1/realtime") as socket:
        await socket.send_str("die")
        assert (await asyncio.wait_for(socket.receive(), 10)).type is not WSMsgType.CLOSE
    assert (await proxy.record()).outcome == "upstream_broke"


@pytest.mark.parametrize("status", [401, 307])
async def test_declined_handshake_is_relayed(proxy, upstream, status):
    upstream.answers(answer(status, b'{"error": "no"}', location="/elsewhere"))
    async with proxy.request("GET", "/v1/realtime", headers=HANDSHAKE) as response:
        assert (response.status, await response.read()) == (status, b'{"error": "no"}')
    assert len(upstream.calls) == 1


@pytest.mark.parametrize("path", ["/v1/responses", "/backend-api/codex/responses"])
async def test_responses_socket_gets_426(proxy, upstream, path):
    with pytest.raises(aiohttp.WSServerHandshakeError) as caught:
        await proxy.client.ws_connect(proxy.origin + path)
    assert caught.value.status == 426
    assert not upstream.calls


async def test_route_may_relay_the_responses_socket(start, upstream, endings):
    proxy = await start(routes={"live": {"upstream": upstream.url, "responses_websocket": "relay"}})
    async with proxy.client.ws_connect(f"{proxy.origin}/live/v1/responses") as socket:
        await socket.send_str("hi")
        assert await socket.receive_str() == "hi"
