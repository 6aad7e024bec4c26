"""The soak's requests, client and provider. They speak bare HTTP, to leave the CPU to the proxy."""

import asyncio
import itertools
import json
import random
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from tests.histories.long import turns
from tests.standin.wire import WIRES

# Each kind of conversation, and how often it comes.
MIX = {
    "valid": 40,
    "streamed": 20,
    "broken": 15,
    "shrunk": 5,
    "mended": 5,
    "unreadable": 3,
    "rate limited": 3,
    "cut by the provider": 3,
    "left while sending": 2,
    "left while waiting": 2,
    "left while reading": 2,
}
TURNS = 4
_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
_KIND = re.compile(rb"x-soak: ([a-z ]+)", re.IGNORECASE)
_STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_EVENT = b'event: delta\ndata: {"type":"delta","usage":{"input_tokens":9,"output_tokens":1}}\n\n'
_CHUNK, _END = b"%x\r\n%s\r\n" % (len(_EVENT), _EVENT), b"0\r\n\r\n"


class Call(NamedTuple):
    kind: str
    message: bytes


def conversations(dice: random.Random) -> Iterator[Call]:
    """Each has its own text and grows turn by turn. One in four has a caller never seen before."""
    for number in itertools.count():
        (kind,), dialect = dice.choices(list(MIX), list(MIX.values())), dice.choice(list(WIRES))
        caller = number if kind == "mended" or number % 4 == 0 else number % 50
        for turn in range(TURNS):
            body = _template(kind, dialect, turn).replace(b"<", b"<%d " % number)
            head = (
                f"POST {WIRES[dialect].path()} HTTP/1.1\r\nhost: 127.0.0.1\r\nx-soak: {kind}\r\n"
                f"authorization: Bearer made-up-{caller}\r\ncontent-length: {len(body)}\r\n\r\n"
            )
            yield Call(kind, head.encode() + body)


@cache
def _template(kind: str, dialect: str, turn: int) -> bytes:
    wire = WIRES[dialect]
    history = turns(wire, turn, chars=1500 if kind == "shrunk" else 80)
    if kind == "broken":
        history = wire.user("<start>") + wire.assistant(wire.call("unanswered")) + history
    if kind == "mended":
        history = wire.user(wire.text("<start>") | {"tone": "dry"}) + wire.assistant("Yes.") + history
    body = json.dumps(wire.request(history, wire.user("<next>"))).encode()
    return body[:-9] if kind == "unreadable" else body


def _reply(status: int, body: object) -> bytes:
    content = json.dumps(body).encode()
    head = f"HTTP/1.1 {status} X\r\ncontent-type: application/json\r\ncontent-length: {len(content)}\r\n\r\n"
    return head.encode() + content


_REPLIES = {
    b"streamed": _STREAM + _CHUNK * 5 + _END,
    b"unreadable": _reply(400, {"error": {"message": "The body is not JSON."}}),
    b"rate limited": _reply(429, {"error": {"message": "Rate limit reached."}}),
    b"cut by the provider": _STREAM + _CHUNK + _CHUNK[:30],
    b"left while waiting": b"",
    b"left while reading": _STREAM + _CHUNK,
}
_ANSWER = _reply(200, {"usage": {"input_tokens": 9, "output_tokens": 1}})
_REFUSALS = [
    _reply(400, {"error": {"message": f"{path}.0.tone: Extra inputs are not permitted"}})
    for path in ("messages.0.content", "contents.0.parts")
]


class Upstream(asyncio.Protocol):
    def connection_made(self, transport) -> None:
        self._transport, self._data = transport, b""

    def data_received(self, data: bytes) -> None:
        self._data += data
        head, whole, body = self._data.partition(b"\r\n\r\n")
        if not whole or len(body) < int(_LENGTH.search(head)[1]):
            return
        self._data, kind = b"", _KIND.search(head)[1]
        refused = b'"tone"' in body
        self._transport.write(_REFUSALS[b'"contents"' in body] if refused else _REPLIES.get(kind, _ANSWER))
        if kind == b"cut by the provider":
            self._transport.close()


class Client:
    def __init__(self, port: int) -> None:
        self._port, self._writer = port, None

    async def get(self, path: str) -> None:
        await self._send(f"GET {path} HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n".encode())
        await self._reader.readuntil(b"\r\n\r\n")
        self.close()

    async def make(self, call: Call) -> str:
        """The call's kind, if the reply was the right one for it."""
        async with asyncio.timeout(120):
            outcome = await self._outcome(call)
        expected = {"unreadable": "400", "rate limited": "429", "cut by the provider": "cut"}
        if outcome in ("left", "cut"):
            self.close()
        is_right = outcome in ("left", expected.get(call.kind, "200"))
        return call.kind if is_right else f"unexpected {outcome} for {call.kind}"

    def close(self) -> None:
        if self._writer:
            self._writer.close()
            self._writer = None

    async def _send(self, message: bytes) -> None:
        if not self._writer:
            self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._port)
        self._writer.write(message)

    async def _outcome(self, call: Call) -> str:
        await self._send(call.message[:-20] if call.kind == "left while sending" else call.message)
        if call.kind in ("left while sending", "left while waiting"):
            await asyncio.sleep(0.02)
            return "left"
        try:
            head = await self._reader.readuntil(b"\r\n\r\n")
            if call.kind == "left while reading":
                return "left"
            length = _LENGTH.search(head)
            await (self._reader.readexactly(int(length[1])) if length else self._reader.readuntil(_END))
        except (asyncio.IncompleteReadError, ConnectionError):
            return "cut"
        return head[9:12].decode()
