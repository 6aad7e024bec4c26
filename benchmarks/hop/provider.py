"""A provider that answers at once, with the stream that the request asks for. Its argument is its port."""

import asyncio
import json
import re
import sys

import uvloop
from aiohttp import web

_ASKED = re.compile(rb"reply_(\d+)_(\d+)")


def _event(kind: str, **fields: object) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


_MESSAGE = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5"}
_USAGE = {"input_tokens": 12, "cache_read_input_tokens": 80_000, "output_tokens": 1}
OPENING = _event("message_start", message={**_MESSAGE, "content": [], "usage": _USAGE}) + _event(
    "content_block_start", index=0, content_block={"type": "text", "text": ""}
)
WORDS = " and a few more words"
DELTA = _event("content_block_delta", index=0, delta={"type": "text_delta", "text": WORDS})
CLOSING = (
    _event("content_block_stop", index=0)
    + _event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 40})
    + _event("message_stop")
)


async def _reply(request: web.Request) -> web.StreamResponse:
    body = b"".join([chunk async for chunk in request.content.iter_any()])
    asked = _ASKED.match(body, body.rfind(b'"reply_') + 1)
    if not asked:
        raise web.HTTPBadRequest(text="the request does not say what reply it wants")
    events, gap_ms = map(int, asked.groups())
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    if events <= 8 and not gap_ms:
        await response.write_eof(OPENING + DELTA * events + CLOSING)
        return response
    await response.write(OPENING)
    for _ in range(events):
        await asyncio.sleep(gap_ms / 1000)
        await response.write(DELTA)
    await response.write_eof(CLOSING)
    return response


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/v1/messages", _reply)
    loop = uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=4096, access_log=None, loop=loop)
