"""What must not reach the provider, and what must not reach the client."""

import asyncio
import gzip
import json
import random
import zlib
from itertools import pairwise
from urllib.parse import quote

import aiohttp
import pytest
from aiohttp import web
from botocore.eventstream import EventStreamBuffer
from multidict import CIMultiDict

from fairlead.proxy.wire.concealing import Concealer
from fairlead.proxy.wire.stream import ReplyStream
from tests.proxy.gateway.support import HELD_KEY, HELLO, answers, ask

MASK = "*" * len(HELD_KEY)
IDENTITY = (
    *("Cookie", "X-Forwarded-Email", "X_Forwarded_User", "X-Forwarded-Access-Token", "X-Auth-Request-Groups"),
    *(
        "Cf-Access-Jwt-Assertion",
        "X-Amzn-Oidc-Data",
        "X-Goog-Iap-Jwt-Assertion",
        "X-Ms-Client-Principal-Name",
    ),
    *("X-Goog-Authenticated-User-Email", "Remote-User", "X-Pomerium-Jwt-Assertion", "Tailscale-User-Login"),
    *("X-User", "X-Email", "X-Auth-Username", "X-Envoy-External-Address"),
)


@pytest.fixture
def quoting(start_gateway, aiohttp_server):
    """Starts a gateway whose held route leads to this handler."""

    async def start(handler, **route):
        (app := web.Application()).router.add_route("*", "/{path:.*}", handler)
        return start_gateway({"upstream": str((await aiohttp_server(app)).make_url("")), **route})

    return start


async def test_identity_stays_behind_where_a_credential_is_held(gateway, keys, provider):
    headers, key = dict.fromkeys(IDENTITY, "ada") | {"x-unknown": "kept"}, keys("create", "ci")
    for route in ("held", "own"):
        assert await answers(200, gateway.url, key, f"/{route}/v1/messages", headers=headers)
    held, own = provider.attempts
    assert "ada" not in held.headers.values() and held.headers["x-unknown"] == "kept"
    assert all(own.headers[name] == "ada" for name in IDENTITY)


async def test_a_route_removes_keeps_and_adds_headers(start_gateway, keys, provider):
    route = {
        "remove_headers": ["X-Corp-*"],
        "keep_headers": ["x-forwarded-email"],
        "add_headers": {"X-Corp-App": "agents", "x-tag": "ours"},
    }
    gateway = start_gateway(route, remove_headers=["x-all"])
    sent = dict.fromkeys(
        ["x-corp-id", "x-corp-app", "X-Tag", "x-all", "x-forwarded-email", "cookie"], "theirs"
    )
    assert await answers(200, gateway.url, keys("create", "ci"), headers=sent)
    got = provider.attempts[0].headers
    assert [name.lower() for name, value in got.items() if value == "theirs"] == ["x-forwarded-email"]
    assert (got["x-corp-app"], got["x-tag"]) == ("agents", "ours")


async def test_a_header_from_a_variable_is_guarded_as_a_credential(quoting, keys):
    async def echo(request):
        return web.json_response([request.headers["x-next-key"], request.headers["x-api-key"]])

    added = {"x-next-key": {"env": "HELD_KEY", "prefix": "Bearer "}}
    gateway, key = (
        await quoting(echo, api_key_env=None, add_headers=added),
        {"x-fairlead-key": keys("create", "ci")},
    )
    assert await answers(401, gateway.url, "its-own")
    assert await answers(403, gateway.url, "its-own", "/held/key/generate", headers=key)
    assert (await ask(gateway.url, "its-own", headers=key)).json == [f"Bearer {MASK}", "its-own"]
    assert HELD_KEY not in repr(gateway.services.routes)


@pytest.mark.parametrize("kind", ["application/json", "text/event-stream"])
@pytest.mark.parametrize("compressed", [False, True])
async def test_a_credential_inside_a_200_is_masked_across_chunks(quoting, keys, kind, compressed):
    text = f'data: {{"text": "{"word " * 400_000}"}}\n\ndata: {{"error": "{HELD_KEY} ran out"}}\n\nthe-prov'

    async def reply_in_pieces(request):
        body = gzip.compress(text.encode()) if compressed else text.encode()
        headers = {"content-type": kind} | ({"content-encoding": "gzip"} if compressed else {})
        await (reply := web.StreamResponse(headers=headers, reason=HELD_KEY)).prepare(request)
        for piece in (body[:-40], body[-40:-30], body[-30:]):
            await reply.write(piece)
            await asyncio.sleep(0.02)
        return reply

    gateway, key = await quoting(reply_in_pieces), {"x-api-key": keys("create", "ci")}
    async with aiohttp.request("POST", f"{gateway.url}/held/v1/messages", json=HELLO, headers=key) as reply:
        assert (reply.reason, await reply.text() == text.replace(HELD_KEY, MASK)) == (MASK, True)


async def test_a_reply_that_cannot_be_searched_is_not_passed_on(quoting, keys):
    async def garbled(_):
        return web.Response(text=HELD_KEY, headers={"content-encoding": "unheard-of"})

    gateway = await quoting(garbled)
    with pytest.raises(aiohttp.ClientError):
        await ask(gateway.url, keys("create", "ci"))
    assert "upstream_undecodable" in gateway.record().notes


async def test_a_credential_on_a_websocket_is_masked(quoting, keys):
    async def quote_it(request):
        (socket := web.WebSocketResponse()).headers["x-echo"] = HELD_KEY
        await socket.prepare(request)
        await socket.send_str(f"bad key {HELD_KEY}")
        await socket.close(code=4001, message=HELD_KEY.encode())
        return socket

    gateway, key = await quoting(quote_it, open_paths=["GET /v1/realtime"]), keys("create", "ci")
    async with aiohttp.ClientSession() as client:
        socket = await client.ws_connect(f"{gateway.url}/held/v1/realtime", headers={"x-api-key": key})
        assert socket._response.headers["x-echo"] == MASK
        assert (await socket.receive_str(), (await socket.receive()).extra) == (f"bad key {MASK}", MASK)


def through(secret, chunks, content_type="text/event-stream"):
    body = ReplyStream(CIMultiDict({"content-type": content_type}), [], Concealer([secret]))
    return [b"".join(body.feed(chunk)) for chunk in chunks] + [body.end()]


@pytest.mark.parametrize("seed", range(20))
def test_where_the_chunks_end_changes_nothing(seed):
    chance, secret = random.Random(seed), "abab/ab+c="
    spelt = [secret, quote(secret, safe=""), json.dumps(secret)[1:-1].replace("/", "\\/")]
    parts = chance.choices([*spelt, "ab", "abab/", "a", " "], k=60)
    data = "".join(parts).encode()
    cuts = [0, *sorted(chance.sample(range(len(data)), 40)), len(data)]
    expected = "".join("*" * len(part) if part in spelt else part for part in parts).encode()
    assert b"".join(through(secret, [data[a:b] for a, b in pairwise(cuts)])) == expected


def test_a_whole_event_is_never_held_back():
    events = [b"data: the-prov\n\n", b"data: t\n\n"]
    assert through(HELD_KEY, events) == [*events, b""]


def test_a_masked_aws_frame_keeps_a_true_checksum():
    def frame(payload):
        head = (len(payload) + 16).to_bytes(4) + bytes(4)
        content = head + zlib.crc32(head).to_bytes(4) + payload
        return content + zlib.crc32(content).to_bytes(4)

    data, reader = frame(b"fine") + frame(f"bad {HELD_KEY}".encode()), EventStreamBuffer()
    chunks = [data[at : at + 7] for at in range(0, len(data), 7)]
    reader.add_data(b"".join(through(HELD_KEY, chunks, "application/vnd.amazon.eventstream")))
    assert [each.payload for each in reader] == [b"fine", f"bad {MASK}".encode()]
