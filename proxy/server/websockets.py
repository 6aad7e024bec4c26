"""Relays a WebSocket's messages untouched. Over a socket there is no history to repair."""

import asyncio
import contextlib

import aiohttp
from aiohttp import WSCloseCode, WSMsgType, web
from multidict import CIMultiDict

from fairlead.proxy.records.record import Attempt, RequestRecord
from fairlead.proxy.server.exchange import Exchange
from fairlead.proxy.server.headers import reply_headers
from fairlead.proxy.server.network import unreachable
from fairlead.proxy.server.relay import break_off, relay
from fairlead.proxy.server.reply import BROKEN, Reply
from fairlead.proxy.server.routing import Destination
from fairlead.proxy.server.services import Services
from fairlead.proxy.wire.concealing import Concealer
from fairlead.proxy.wire.errors import Rejection

Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse
_RELAYED = (WSMsgType.TEXT, WSMsgType.BINARY, WSMsgType.PING, WSMsgType.PONG)


class _Declined(Exception):
    def __init__(self, reply: Reply) -> None:
        self.reply = reply


async def relay_websocket(services: Services, exchange: Exchange, to: Destination) -> web.StreamResponse:
    is_masking = to.route.policy.secrets == "mask"
    may_relay = to.route.relays_responses_websocket and not is_masking
    if to.endpoint and to.endpoint.target.dialect == "responses" and not may_relay:
        # Of all answers, only 426 sends Codex straight to HTTP.
        raise Rejection(426, "use_http", "Fairlead repairs Responses requests over HTTP only. Send a POST.")
    if is_masking:
        raise Rejection(400, "cannot_mask", "Fairlead cannot mask the secrets in a WebSocket's messages.")
    if not web.WebSocketResponse().can_prepare(exchange.request):
        raise Rejection(400, "bad_handshake", "This is not a valid WebSocket handshake.")
    url, headers = await services.upstream.address(exchange, to)
    offered = [
        name.strip() for line in headers.getall("sec-websocket-protocol", ()) for name in line.split(",")
    ]
    limit, attempt, answered = services.settings.max_body_bytes, Attempt(), CIMultiDict[str]()
    exchange.record.attempts.append(attempt)
    services.upstream.trace_send(exchange, to, url, headers)

    async def watch(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Left alone, aiohttp would follow a redirect, and throw a refusal's body away."""
        response = await send(request)
        attempt.status = response.status
        if response.status != 101:
            raise _Declined(Reply(response, services.settings.upstream_timeout_seconds))
        answered.extend(reply_headers(response.headers))
        return response

    async with services.upstream.new_session(watch) as session:
        try:
            provider = await session.ws_connect(
                url,
                headers=_less_handshake(headers),
                protocols=offered,
                proxy=services.upstream.proxy(url),
                autoping=False,
                autoclose=False,
                max_msg_size=limit,
            )
        except _Declined as declined:
            return await relay(exchange, declined.reply)
        except BROKEN as error:
            raise unreachable(error, url) from None
        async with provider:
            chosen = [provider.protocol] if provider.protocol else []
            client = web.WebSocketResponse(
                protocols=chosen, autoping=False, autoclose=False, compress=False, max_msg_size=limit
            )
            client.headers.extend(_less_handshake(Concealer(exchange.secrets).over_headers(answered)))
            exchange.stamp(client)
            exchange.response = client
            await client.prepare(exchange.request)
            await _couple(exchange, client, provider)
            return client


def _less_handshake(headers: CIMultiDict[str]) -> CIMultiDict[str]:
    return CIMultiDict(pair for pair in headers.items() if not pair[0].lower().startswith("sec-websocket-"))


async def _couple(exchange: Exchange, client: Socket, provider: Socket) -> None:
    """Runs until either side ends, and ends the other in the same way."""
    concealer = Concealer(exchange.secrets)
    up = asyncio.create_task(_pump(exchange.record, "bytes_in", client, provider, Concealer(())))
    down = asyncio.create_task(_pump(exchange.record, "bytes_out", provider, client, concealer))
    try:
        done, _ = await asyncio.wait((up, down), return_when=asyncio.FIRST_COMPLETED)
        ended, other = (down, client) if down in done else (up, provider)
        if goodbye := ended.result():
            reason = concealer.over((goodbye.extra or "").encode())
            for side in (other, client, provider):
                await side.close(code=goodbye.data or WSCloseCode.OK, message=reason)
        elif ended is down:
            exchange.record.outcome = "upstream_broke"
            break_off(exchange.request)
        else:
            exchange.record.outcome = "client_left"
    finally:
        up.cancel()
        down.cancel()


async def _pump(
    record: RequestRecord, counter: str, source: Socket, sink: Socket, concealer: Concealer
) -> aiohttp.WSMessage | None:
    """Returns the source's closing message, or None if it went without one."""
    while (message := await source.receive()).type in _RELAYED:
        data = message.data.encode() if message.type is WSMsgType.TEXT else message.data
        setattr(record, counter, getattr(record, counter) + len(data))
        # If the sink is gone, the pump that reads from it says how.
        with contextlib.suppress(ConnectionError):
            await sink.send_frame(concealer.over(data), message.type)
    return message if message.type is WSMsgType.CLOSE else None
