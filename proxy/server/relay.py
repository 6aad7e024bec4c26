"""Passes the provider's reply on, chunk by chunk, as fast as the client takes it."""

import contextlib
import socket
import struct

from aiohttp import HttpVersion11, hdrs, web
from aiohttp.http import SERVER_SOFTWARE

from fairlead.proxy.server.exchange import Exchange
from fairlead.proxy.server.headers import provider_request_id, reply_headers
from fairlead.proxy.server.reply import BROKEN, Reply
from fairlead.proxy.wire.concealing import Concealer
from fairlead.proxy.wire.observers import ErrorObserver, UsageObserver, is_billed
from fairlead.proxy.wire.stream import UNREADABLE, ReplyStream
from fairlead.sanitizers.framing import Observer

_UNTYPED = web.ResponseKey("untyped", bool)


async def relay(exchange: Exchange, reply: Reply) -> web.StreamResponse:
    source, record = reply.response, exchange.record
    headers, reason = reply_headers(source.headers), source.reason
    concealer = Concealer(exchange.secrets) or None
    if concealer:
        headers, reason = concealer.over_headers(headers), reason and concealer.over_text(reason)
    usage, errors = UsageObserver(), ErrorObserver()
    observers: list[Observer] = []
    if source.status < 300:
        observers = [usage, errors] if is_billed(record) else []
        observers += filter(None, [*exchange.observers, exchange.masking.restorer])
    stream = ReplyStream(headers, observers, concealer)
    record.provider_request_id = provider_request_id(headers)
    response = web.StreamResponse(status=source.status, reason=reason, headers=headers)
    response[_UNTYPED] = hdrs.CONTENT_TYPE not in headers
    exchange.stamp(response)
    try:
        await exchange.masking.remembered()
        # The restorer may yet put an error, with its status, in the place of a whole reply.
        if exchange.masking.restorer not in observers or "json" not in headers.get("content-type", ""):
            await _begin(exchange, response)
        if fault := await _pump(exchange, reply, stream, response):
            record.outcome = "upstream_broke"
            record.notes.append(fault)
            break_off(exchange.request)
    except ConnectionError:
        record.outcome = "client_left"
    finally:
        reply.close()
        record.usage, record.stream_error = usage.usage(), errors.code
        exchange.usage_counts_cache = usage.counts_cache()
        record.model = record.model or usage.model()
        for observer in observers:
            record.notes += observer.notes()
    return response


async def _begin(exchange: Exchange, response: web.StreamResponse) -> None:
    exchange.response = response
    exchange.record.first_byte_ms = exchange.elapsed_ms
    await response.prepare(exchange.request)


async def _pump(
    exchange: Exchange, reply: Reply, stream: ReplyStream, response: web.StreamResponse
) -> str | None:
    """Relays the body. Returns the note for the record if it could not be relayed to its end."""
    record, chunk, reply.held = exchange.record, reply.held, b""
    try:
        while True:
            for piece in stream.feed(chunk):
                if piece:
                    if exchange.response is None:
                        await _begin(exchange, response)
                    record.bytes_out += len(piece)
                    await response.write(piece)
            try:
                chunk = await reply.read()
            except BROKEN as error:
                return "upstream_silent" if isinstance(error, TimeoutError) else "upstream_cut"
            if not chunk:
                break
        rest = stream.end()
    except UNREADABLE:
        # What cannot be searched for the route's credential, or for placeholders, is not passed on.
        return "upstream_undecodable"
    if exchange.response is None:
        await _begin(exchange, response)
    record.bytes_out += len(rest)
    await response.write_eof(rest)
    return None


async def drop_default_headers(_: web.Request, response: web.StreamResponse) -> None:
    """aiohttp gives a reply its own name and a content type, where the provider gave none."""
    if response.headers.get(hdrs.SERVER) == SERVER_SOFTWARE:
        del response.headers[hdrs.SERVER]
    if response.get(_UNTYPED):
        response.headers.popall(hdrs.CONTENT_TYPE, None)


def break_off(request: web.Request) -> None:
    """End a reply so that the client cannot take it for whole: close without the last chunk."""
    if (transport := request.transport) is None:
        return
    if request.version < HttpVersion11:
        # Here a close is how a whole reply ends, and only a reset says otherwise.
        with contextlib.suppress(OSError):
            linger = struct.pack("ii", 1, 0)
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    transport.close()
