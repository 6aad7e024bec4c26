"""Small requests and replies."""

import json
import struct
import zlib

from aiohttp import web


def encoded(value):
    return json.dumps(value).encode()


HELLO = encoded({"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "hi"}]})
# A text part in another dialect's shape.
BROKEN = encoded(
    {
        "model": "m",
        "max_tokens": 9,
        "messages": [{"role": "user", "content": [{"type": "input_text", "text": "hi"}]}],
    }
)


def long_history(dialect):
    """Long enough to be shrunk several times over."""
    turns = [
        (role, f"{role} {number} " + "the quick brown fox jumps over it " * 60)
        for number in range(60)
        for role in ("user", "assistant")
    ] + [("user", "go on")]
    if dialect == "bedrock":
        return encoded({"messages": [{"role": role, "content": [{"text": text}]} for role, text in turns]})
    messages = [{"role": role, "content": text} for role, text in turns]
    return encoded({"model": "m", "input" if dialect == "responses" else "messages": messages})


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def aws_frame(kind, payload, exception=False):
    named = {":exception-type" if exception else ":event-type": kind}
    named[":message-type"] = "exception" if exception else "event"
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    body = encoded(payload)
    prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + body
    return frame + struct.pack(">I", zlib.crc32(frame))


def answer(status, body, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda _: web.Response(
        status=status, body=body, headers={"content-type": "application/json", **headers}
    )


def stream(*steps, content_type="text/event-stream", status=200, **headers):
    """Each step is bytes to write, or an async function of the request to wait for."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}

    async def script(request):
        response = web.StreamResponse(status=status, headers={"content-type": content_type, **headers})
        await response.prepare(request)
        for step in steps:
            await (response.write(step) if isinstance(step, bytes) else step(request))
        return response

    return script


def wait_for(signal):
    return lambda _: signal.wait()


async def hang_up(request):
    request.transport.close()
    return web.Response()
