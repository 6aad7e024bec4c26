"""The least that an aiohttp proxy can do: read the body, forward it, and stream the reply back.

It runs on the same event loop as Fairlead. Its arguments are its port and the upstream's URL.
"""

import sys
from collections.abc import AsyncIterator

import aiohttp
import uvloop
from aiohttp import web

_SESSION = web.AppKey("session", aiohttp.ClientSession)
_OF_ONE_HOP = frozenset({"host", "connection", "content-length", "transfer-encoding"})


async def _session(app: web.Application) -> AsyncIterator[None]:
    connector, jar = aiohttp.TCPConnector(limit=0), aiohttp.DummyCookieJar()
    async with aiohttp.ClientSession(
        sys.argv[2], connector=connector, cookie_jar=jar, auto_decompress=False
    ) as app[_SESSION]:
        yield


async def _relay(request: web.Request) -> web.StreamResponse:
    headers = {name: value for name, value in request.headers.items() if name.lower() not in _OF_ONE_HOP}
    body = await request.read()
    async with request.app[_SESSION].post(request.raw_path, headers=headers, data=body) as reply:
        headers = {name: value for name, value in reply.headers.items() if name.lower() not in _OF_ONE_HOP}
        response = web.StreamResponse(status=reply.status, headers=headers)
        await response.prepare(request)
        while chunk := await reply.content.readany():
            await response.write(chunk)
    await response.write_eof()
    return response


if __name__ == "__main__":
    app = web.Application(client_max_size=256 << 20)
    app.cleanup_ctx.append(_session)
    app.router.add_post("/{path:.*}", _relay)
    loop = uvloop.new_event_loop()
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=4096, access_log=None, loop=loop)
