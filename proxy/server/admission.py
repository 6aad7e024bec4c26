"""Puts to the gate what a routed request asks for: its route, its path and its models."""

import asyncio

from fairlead.proxy.gateway.callers import Caller
from fairlead.proxy.gateway.permissions import check_models, is_restricted, models_named
from fairlead.proxy.server.body import read_body
from fairlead.proxy.server.exchange import Exchange
from fairlead.proxy.server.routing import Destination
from fairlead.proxy.server.services import Services
from fairlead.proxy.wire.errors import Rejection

_LARGE_BODY = 256 << 10


async def admit(services: Services, exchange: Exchange, to: Destination, caller: Caller | None) -> None:
    """Raises Rejection. A request that is refused for another reason counts against no limit."""
    is_responses_socket = (
        exchange.wants_websocket and to.endpoint and to.endpoint.target.dialect == "responses"
    )
    # Such a socket is inference, while a plain GET of its path would list stored replies.
    method = "POST" if is_responses_socket else exchange.record.method
    services.gate.authorize(exchange, caller, to.route, method, to.path)
    if is_restricted(to.route, caller) and _may_run_a_model(exchange):
        if is_responses_socket:
            # Each of its messages names a model. Of all answers, only 426 sends Codex straight to HTTP.
            raise Rejection(426, "use_http", "Fairlead can check the model over HTTP only. Send a POST.")
        body = b""
        if exchange.request.body_exists:
            exchange.early_body = await read_body(exchange, services.settings, services.capacity)
            body = exchange.early_body.plain
        if len(body) > _LARGE_BODY:
            models = await asyncio.to_thread(models_named, to.path, exchange.query, body)
        else:
            models = models_named(to.path, exchange.query, body)
        exchange.record.model = models[0][:200] if models else None
        check_models(models, to.route, caller)
    if caller:
        await services.gate.limit(exchange, caller)


def _may_run_a_model(exchange: Exchange) -> bool:
    return exchange.record.method == "POST" or exchange.request.body_exists or exchange.wants_websocket
