"""The way of a request."""

import asyncio
import traceback

import structlog
from aiohttp import web

from fairlead.proxy.gateway.callers import Caller
from fairlead.proxy.gateway.permissions import check_models, is_restricted, models_named
from fairlead.proxy.server.attempts import obtain_reply
from fairlead.proxy.server.body import read_body
from fairlead.proxy.server.exchange import Exchange
from fairlead.proxy.server.relay import break_off, relay
from fairlead.proxy.server.routing import Destination, find_destination
from fairlead.proxy.server.services import Services
from fairlead.proxy.server.websockets import relay_websocket
from fairlead.proxy.wire.errors import Rejection, as_rejection, error_response

log = structlog.get_logger()

_LARGE_BODY = 256 << 10


async def handle(services: Services, request: web.Request) -> web.StreamResponse:
    exchange = services.begin(request)
    try:
        caller = await services.gate.authenticate(exchange)
        to = _route(services, exchange)
        await _admit(services, exchange, to, caller)
        if exchange.wants_websocket:
            return await relay_websocket(services, exchange, to)
        reply = await obtain_reply(services, exchange, to)  # read, project and fit, send, recover
        return await relay(exchange, reply)
    except asyncio.CancelledError:
        exchange.record.outcome = "client_left"
        raise
    except Exception as error:
        return _answer(exchange, error)
    finally:
        services.finish(exchange)  # record


def _route(services: Services, exchange: Exchange) -> Destination:
    services.upstream.refuse_loop(exchange)
    to = find_destination(services.routes, exchange.path, exchange.query, exchange.headers)
    record = exchange.record
    if record.teams:
        to = to._replace(route=to.route.for_teams(record.teams))
    record.route, record.mode = to.route.name, to.route.policy.mode
    record.secrets = to.route.policy.secrets
    if to.endpoint:
        record.dialect, record.model = to.endpoint.target.dialect, to.endpoint.target.model
    return to


def _answer(exchange: Exchange, error: Exception) -> web.StreamResponse:
    record, api = exchange.record, exchange.api
    rejection = as_rejection(error, api)
    record.outcome = rejection.outcome
    record.notes.append(rejection.code)
    if rejection.outcome == "upstream_unreachable":
        record.notes.append(rejection.message)
    elif rejection.code == "internal_error":
        # Not the error's own text, which may quote the request.
        trace = "".join(traceback.format_tb(error.__traceback__))
        log.error("request_failed", request_id=record.request_id, error=type(error).__name__, exception=trace)
    if exchange.response is not None:
        break_off(exchange.request)
        return exchange.response
    response = error_response(rejection, api)
    exchange.stamp(response)
    return response


async def _admit(services: Services, exchange: Exchange, to: Destination, caller: Caller | None) -> None:
    """Asks the gate about the route, the path and the models, and only then counts against the limits."""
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
