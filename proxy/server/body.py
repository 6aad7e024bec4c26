"""Reads a request's body within the limits on size, memory and time, and hashes it for the record."""

import asyncio
import hashlib
import io
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.http import HttpProcessingError

from fairlead.proxy.compression import Decompressor, Undecodable
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.records.record import RequestRecord
from fairlead.proxy.server.exchange import Body, Exchange
from fairlead.proxy.wire.errors import Rejection

# Large bodies leave an eighth of the room free, so that ordinary requests pass a burst of them.
_LARGE = 4 << 20
# They are also read no faster than this, so that the loop has time for other requests.
_FASTEST_RATE = 256 << 20

# A sender that averages fewer bytes a second than this runs out of time, even if it is never silent.
_SLOWEST_RATE = 4096
# Up to this size, a hop to a thread costs more than hashing or decompressing a piece.
_SMALL = 1 << 18


class Capacity:
    """Counts bytes as they arrive, so a sender cannot reserve room just by announcing a length.

    The oldest holder never waits. Half-read bodies can therefore not block each other for good, and the
    limit is passed by one request at most.
    """

    def __init__(self, limit: int, patience: float) -> None:
        self.limit, self.patience = limit, patience
        self.used = 0
        self._held: dict[object, int] = {}
        self._freed = asyncio.Event()

    async def take(self, holder: object, size: int) -> None:
        if not self._has_room(holder, size):
            await self._wait(holder, size)
        self._held[holder] = self._held.get(holder, 0) + size
        self.used += size

    def release(self, holder: object) -> None:
        if (size := self._held.pop(holder, None)) is not None:
            self.used -= size
            self._freed.set()

    def _has_room(self, holder: object, size: int) -> bool:
        large = self._held.get(holder, 0) + size > _LARGE
        limit = self.limit * 7 // 8 if large else self.limit
        return self.used + size <= limit or next(iter(self._held), holder) is holder

    async def _wait(self, holder: object, size: int) -> None:
        try:
            async with asyncio.timeout(self.patience):
                while not self._has_room(holder, size):
                    self._freed.clear()
                    await self._freed.wait()
        except TimeoutError:
            message = "Fairlead holds as many request bytes as it may (max_bytes_in_flight). Try again."
            raise Rejection(503, "over_capacity", message, {"retry-after": "5"}) from None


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


async def sha256_of(body: bytes) -> str | None:
    if len(body) <= _SMALL:
        return hashlib.sha256(body).hexdigest() if body else None
    return (await asyncio.to_thread(hashlib.sha256, body)).hexdigest()


async def hashed_on_its_way(
    record: RequestRecord, body: bytes | AsyncIterator[bytes]
) -> bytes | AsyncIterator[bytes]:
    """Returns the body to send, and notes its hash. A streamed body is hashed as it passes."""
    if not isinstance(body, bytes):
        return _passing(record, body)
    record.sent_sha256 = await sha256_of(body)
    record.received_sha256 = record.received_sha256 or record.sent_sha256
    return body


async def _passing(record: RequestRecord, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    digest = hashlib.sha256()
    async for chunk in chunks:
        digest.update(chunk)
        yield chunk
    record.received_sha256 = record.sent_sha256 = digest.hexdigest()
