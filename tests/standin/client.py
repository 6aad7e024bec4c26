"""A plain HTTP client for requests made with `wire`."""

import io
import json
from dataclasses import dataclass

import aiohttp


@dataclass
class Response:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def text(self):
        return self.body.decode(errors="replace")


async def post(origin, wire, body, *, stream=False, path=None, headers=None):
    """Sends a dict or bytes to the dialect's path, with a made-up key, and reads the whole reply."""
    default_path, body = wire.streamed(body) if stream else (wire.path(), body)
    raw = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {"content-type": "application/json", **dict(wire.headers), **(headers or {})}
    async with (
        aiohttp.ClientSession() as session,
        session.post(origin + (path or default_path), data=io.BytesIO(raw), headers=headers) as response,
    ):
        return Response(response.status, response.headers.copy(), await response.read())
