"""Masks a request's secrets before anything else reads it. It is the one step that fails closed."""

from functools import partial

from msgspec.structs import replace

from fairlead.proxy.config.secrets import master_key
from fairlead.proxy.engine.masking import Masking, holds_a_prompts_secret, mask
from fairlead.proxy.engine.pipeline import Pipeline
from fairlead.proxy.masking.withholding import Unscanned, Withholder
from fairlead.proxy.records.record import SECRETS_NOT_MASKED
from fairlead.proxy.server.body import Body
from fairlead.proxy.server.exchange import Exchange
from fairlead.proxy.server.routing import Destination
from fairlead.proxy.server.services import Services
from fairlead.proxy.wire.credentials import is_aws_signed
from fairlead.proxy.wire.endpoints import Endpoint
from fairlead.proxy.wire.errors import Rejection
from fairlead.proxy.wire.stream import OF_THE_BODY
from fairlead.sanitizers.bounds import UnreadableRequest
from fairlead.sanitizers.masking.placeholders import PREFIX, key_for
from fairlead.sanitizers.masking.restoring import Restorer


async def mask_secrets(
    services: Services, exchange: Exchange, to: Destination, endpoint: Endpoint | None, body: Body
) -> tuple[Body, Withholder | None]:
    """Under `mask` the body that comes back is safe to send on any path. Raises Rejection if none is."""
    record, is_masking = exchange.record, to.route.policy.secrets == "mask"
    try:
        masking, pipeline = await _find(services, exchange, to, endpoint, body)
    except Exception as error:
        is_the_requests = isinstance(error, UnreadableRequest)
        why = str(error) if is_the_requests else f"the scanner failed with {type(error).__name__}"
        record.notes.append(f"{'not masked' if is_masking else 'not scanned for secrets'}: {why}")
        if is_masking:
            message = f"Fairlead cannot mask this request's secrets, so it was not sent: {why}."
            if is_the_requests:
                raise Rejection(400, "cannot_mask", message) from None
            raise Rejection(500, "cannot_mask", message, outcome="failed") from None
        return body, Unscanned()
    record.changes, body = masking.changes, body._replace(pipeline=pipeline)
    if not is_masking:
        # Under another id, it is news even where the conversation's earlier requests had it masked.
        record.changes = tuple(replace(change, id=~change.id) for change in masking.changes)
        record.notes += [SECRETS_NOT_MASKED] if masking.edits else []
        # Recall reads the store, so the model may have been given placeholders after all.
        if masking.secrets and PREFIX.encode() in body.plain:
            exchange.observers.append(Restorer(masking.secrets))
        return body, masking.withholder(body.plain, is_applied=False)
    if endpoint:
        exchange.observers.append(Restorer(masking.secrets))
    if not masking.edits:
        return body, None
    for name in OF_THE_BODY:
        exchange.headers.popall(name, None)
    masked = pipeline.edited(masking.edits)
    return Body(masked.body, masked.body, pipeline=masked), masking.withholder(masked.body, is_applied=True)


async def _find(
    services: Services, exchange: Exchange, to: Destination, endpoint: Endpoint | None, body: Body
) -> tuple[Masking, Pipeline]:
    policy, placement, caller = to.route.policy, services.placement, exchange.record.caller
    if body.undecodable:
        raise UnreadableRequest(body.undecodable)
    if not endpoint:
        task = partial(holds_a_prompts_secret, sources=policy.secret_sources)
        if await placement.run(pipeline := placement.engine.pipeline(body.plain, "responses", caller), task):
            raise UnreadableRequest("it holds a secret, on a path whose replies Fairlead cannot restore")
        return Masking(), pipeline
    if policy.secrets == "mask":
        if is_aws_signed(exchange.headers) and not to.route.holds_credential:
            raise UnreadableRequest("the client's SigV4 signature covers the body. Set aws_sign on the route")
        if endpoint.marker not in body.plain:
            raise UnreadableRequest("InvokeModel is read in Anthropic's format only. Use Converse")
    await services.lessons.loaded()  # The store's salt comes with them.
    key = key_for(master_key(services.settings, services.fingerprints.salt), caller)
    pipeline = placement.engine.pipeline(body.plain, endpoint.target.dialect, caller)
    return await placement.run(pipeline, partial(mask, sources=policy.secret_sources, key=key)), pipeline
