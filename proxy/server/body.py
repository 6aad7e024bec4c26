"""Reads a request's body, within the limits on size, memory and time."""

import asyncio
import io
from collections.abc import AsyncIterator
from typing import NamedTuple

from aiohttp import web
from aiohttp.http import HttpProcessingError

from fairlead.proxy.compression import Decompressor, Undecodable
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.engine.pipeline import Pipeline
from fairlead.proxy.server.capacity import Capacity
from fairlead.proxy.server.exchange import Exchange
from fairlead.proxy.wire.errors import Rejection

# A sender that averages fewer bytes a second than this runs out of time, even if it is never silent.
_SLOWEST_RATE = 4096
# Past this size a body is read no faster than this, so that the loop has time for other requests.
_LARGE, _FASTEST_RATE = 4 << 20, 256 << 20
# Up to this size, a hop to a thread costs more than decompressing a piece.
_SMALL = 1 << 18


class Body(NamedTuple):
    raw: bytes
    # Decompressed, unless `undecodable` says why that failed.
    plain: bytes
    undecodable: str = ""
    # That of `plain`, if masking has begun to read it.
    pipeline: Pipeline | None = None


async def read_body(exchange: Exchange, settings: Settings, capacity: Capacity) -> Body:
    if early := _take_early_body(exchange):
        return early
    limit = settings.max_body_bytes
    _check_size(exchange.request.content_length or 0, limit)
    # It grows in place and gives its bytes away, so a large body is never copied in one go.
    buffer = io.BytesIO()
    async for chunk in arriving(exchange, settings.client_timeout_seconds):
        _check_size(exchange.record.bytes_in, limit)
        await capacity.take(exchange, len(chunk))
        buffer.write(chunk)
        if buffer.tell() > _LARGE:
            await asyncio.sleep(len(chunk) / _FASTEST_RATE)
    raw = buffer.getvalue()
    if not (encoding := exchange.headers.get("content-encoding")):
        return Body(raw, raw)
    try:
        return Body(raw, await _decompress(exchange, raw, encoding, limit, capacity))
    except Undecodable as error:
        return Body(raw, b"", str(error))


async def arriving(exchange: Exchange, patience: float) -> AsyncIterator[bytes]:
    """Yields the body's chunks. Only time spent waiting for the client counts against its `patience`."""
    if early := _take_early_body(exchange):
        yield early.raw
    content, clock = exchange.request.content, asyncio.get_running_loop().time
    allowance = patience
    while not content.at_eof():
        try:
            chunk = content.read_nowait()
            if not chunk:
                began = clock()
                async with asyncio.timeout(allowance):
                    chunk = await content.readany()
                allowance -= clock() - began
        except TimeoutError:
            raise Rejection(408, "slow_request", "The request's body arrived too slowly.") from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise Rejection(400, "broken_request", "The request's body is cut off or badly framed.") from None
        allowance = min(patience, allowance + len(chunk) / _SLOWEST_RATE)
        exchange.record.bytes_in += len(chunk)
        if chunk:
            yield chunk


def _take_early_body(exchange: Exchange) -> Body | None:
    body, exchange.early_body = exchange.early_body, None
    return body


async def _decompress(exchange: Exchange, raw: bytes, encoding: str, limit: int, capacity: Capacity) -> bytes:
    decompressor = Decompressor(encoding)
    source, plain, size = decompressor.feed(raw), io.BytesIO(), 0
    while True:
        small = len(raw) < _SMALL and size < _SMALL
        piece = next(source, None) if small else await asyncio.to_thread(next, source, None)
        if piece is None:
            break
        size += len(piece)
        _check_size(size, limit)
        await capacity.take(exchange, len(piece))
        plain.write(piece)
    if not decompressor.finished:
        raise Undecodable("the compressed body is cut off")
    return plain.getvalue()


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        message = f"Request exceeds the maximum size that Fairlead reads: {limit} bytes (max_body_bytes)."
        raise Rejection(413, "request_too_large", message)
