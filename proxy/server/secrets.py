"""The masking stage. It comes before anything else reads a request, and is the one step that fails closed."""

import json
import re
from functools import partial
from urllib.parse import parse_qsl

from fairlead.proxy.masking.known import key_for
from fairlead.proxy.masking.masker import first_secret, mask
from fairlead.proxy.masking.restoring import Restorer
from fairlead.proxy.masking.vault import Owner, login_of
from fairlead.proxy.records.record import SECRETS_NOT_LOADED
from fairlead.proxy.server.exchange import Body, Exchange
from fairlead.proxy.server.routing import Destination
from fairlead.proxy.server.services import Services
from fairlead.proxy.wire.credentials import caller_credential, is_aws_signed
from fairlead.proxy.wire.endpoints import Endpoint
from fairlead.proxy.wire.errors import Rejection
from fairlead.proxy.wire.stream import OF_THE_BODY
from fairlead.sanitizers.bounds import UnreadableRequest

# A response that ran in the background, or that the provider has kept, is fetched here.
_STORED_RESPONSE = re.compile(r"/responses/[^/]+/?$")


def is_scanned(exchange: Exchange, to: Destination, endpoint: Endpoint | None) -> bool:
    mode = to.route.policy.secrets
    if endpoint:
        return mode != "off"
    return mode == "mask" and bool(exchange.request.body_exists or _STORED_RESPONSE.search(exchange.path))


async def mask_secrets(
    services: Services, exchange: Exchange, to: Destination, endpoint: Endpoint | None, body: Body
) -> Body:
    """Under `mask` the body that comes back is safe to send on any path. Raises Rejection if none is."""
    try:
        return await _masked(services, exchange, to, endpoint, body)
    except Exception as error:
        is_the_requests = isinstance(error, UnreadableRequest)
        why = str(error) if is_the_requests else f"the scanner failed with {type(error).__name__}"
    if to.route.policy.secrets == "report":
        exchange.record.notes.append(f"not scanned for secrets: {why}")
        exchange.masking.holds_secrets = True
        return body
    exchange.record.notes.append(f"not masked: {why}")
    message = f"Fairlead cannot mask this request's secrets, so it was not sent: {why}."
    if is_the_requests:
        raise Rejection(400, "cannot_mask", message)
    raise Rejection(500, "cannot_mask", message, outcome="failed")


async def _masked(
    services: Services, exchange: Exchange, to: Destination, endpoint: Endpoint | None, body: Body
) -> Body:
    policy, placement, record = to.route.policy, services.placement, exchange.record
    is_masking, sources = policy.secrets == "mask", policy.secret_sources
    if body.undecodable:
        raise UnreadableRequest(body.undecodable)
    owner = _owner(services, exchange, to, body.plain)
    known = await services.vault.known(owner)
    if services.vault.is_down:
        record.notes.append(SECRETS_NOT_LOADED)

    if not endpoint or (is_masking and endpoint.marker not in body.plain):
        pipeline = placement.engine.pipeline(_as_scanned(exchange, body.plain), "responses", record.caller)
        if kind := await placement.run(pipeline, partial(first_secret, sources=sources, known=known)):
            raise UnreadableRequest(f"it holds a secret ({kind}), in a format that Fairlead does not edit")
        if _STORED_RESPONSE.search(exchange.path):
            exchange.masking.restorer = Restorer(known, (), "responses")
        return body

    if is_masking and is_aws_signed(exchange.headers) and not to.route.holds_credential:
        raise UnreadableRequest("the client's SigV4 signature covers the body. Set aws_sign on the route")
    await services.lessons.loaded()  # The store's salt comes with them.
    key = key_for(services.vault.placeholder_key(services.fingerprints.salt), record.caller)
    pipeline = placement.engine.pipeline(body.plain, endpoint.target.dialect, record.caller)
    masked = await placement.run(pipeline, partial(mask, sources=sources, known=known, key=key))
    pipeline = exchange.masking.apply(pipeline, masked, known, is_masking)
    exchange.masking.note_in(record, services.vault, owner)
    if pipeline.body is body.plain:
        return body._replace(pipeline=pipeline)
    for name in OF_THE_BODY:
        exchange.headers.popall(name, None)
    return Body(pipeline.body, pipeline.body, pipeline=pipeline)


def _owner(services: Services, exchange: Exchange, to: Destination, body: bytes) -> Owner:
    """A caller with a Fairlead key or single sign-on keeps its name, and needs no login to stand for it."""
    request, caller = exchange.request, exchange.record.caller
    login = login_of(request.headers, body, to.url.split("/")[2], request.remote or "")
    if login and caller != services.fingerprints.of(caller_credential(request.headers, exchange.query)):
        return Owner(caller)
    return Owner(caller, login)


def _as_scanned(exchange: Exchange, body: bytes) -> bytes:
    """Reads a form as the object that it stands for, so that a login's refresh token passes as in JSON."""
    if exchange.request.content_type == "application/x-www-form-urlencoded" and body.startswith(
        b"grant_type="
    ):
        return json.dumps(dict(parse_qsl(body.decode(errors="replace")))).encode()
    return body
