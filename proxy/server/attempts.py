"""Gets the reply that the agent is to see, mending and resending the request while that may help."""

from dataclasses import dataclass, field, replace
from functools import partial

from fairlead.budget.report import Unfittable
from fairlead.proxy.config.routes import provider_at
from fairlead.proxy.lessons.outgoing import Outgoing, Version
from fairlead.proxy.local import Fetch, OutputObserver, WindowWatch
from fairlead.proxy.policy import Target
from fairlead.proxy.records.record import API_NOT_SERVED, TOOLS_LEFT_OUT
from fairlead.proxy.recovery.drivers import recover
from fairlead.proxy.recovery.refusal import Refusal
from fairlead.proxy.server.body import arriving, read_body, sha256_of
from fairlead.proxy.server.exchange import Body, Exchange
from fairlead.proxy.server.network import unreachable
from fairlead.proxy.server.reply import BROKEN, Reply
from fairlead.proxy.server.routing import Destination
from fairlead.proxy.server.secrets import is_scanned, mask_secrets
from fairlead.proxy.server.services import Services
from fairlead.proxy.server.versions import guessed
from fairlead.proxy.wire.credentials import is_aws_signed, presented_keys
from fairlead.proxy.wire.endpoints import Endpoint
from fairlead.proxy.wire.errors import Rejection
from fairlead.sanitizers.bounds import UnreadableRequest
from fairlead.sanitizers.rules.aliases import AliasRestorer
from fairlead.sanitizers.rules.tools import names_left_out

_ABOUT_A_MISSING_OBJECT = r"model|\bitem|file[_-]|response with id"


async def obtain_reply(services: Services, exchange: Exchange, to: Destination) -> Reply:
    """The request's body lives only as long as this call, so an open stream does not hold it."""
    settings, request = services.settings, exchange.request
    endpoint = to.endpoint if request.method == "POST" else None
    scans = is_scanned(exchange, to, endpoint)
    if not endpoint and not to.route.signer and not scans:
        passing = arriving(exchange, settings.client_timeout_seconds) if request.body_exists else b""
        return await services.upstream.send(exchange, to, passing)
    try:
        body = await read_body(exchange, settings, services.capacity)
        if settings.hash_bodies:
            exchange.record.received_sha256 = await sha256_of(body.raw)
        if scans:
            body = await mask_secrets(services, exchange, to, endpoint, body)
        if endpoint and (first := await _first_version(services, exchange, to, endpoint, body)):
            outgoing, version = first
            return await _Sender(services, exchange, to, body, outgoing).best_reply(version)
        if endpoint and not exchange.masking.holds_secrets and not body.undecodable:
            services.audit.writer.bodies.keep(exchange.record, body.plain)
        return await services.upstream.send(exchange, to, body.raw)
    finally:
        services.capacity.release(exchange)
        exchange.masking.finish(exchange.record)


async def _first_version(
    services: Services, exchange: Exchange, to: Destination, endpoint: Endpoint, body: Body
) -> tuple[Outgoing, Version] | None:
    """Reads, repairs and fits the request. Returns None, with a note of why, if it must go as it came."""
    record, target, placement = exchange.record, _target(to, endpoint), services.placement
    if is_aws_signed(exchange.headers) and not to.route.holds_credential:
        why = "the client's SigV4 signature covers the body, and the route has no credential to sign it again"
    elif body.undecodable:
        why = body.undecodable
    elif endpoint.marker not in body.plain:
        why = "the body is not in Anthropic's format"
    else:
        try:
            await services.lessons.loaded()
            pipeline = body.pipeline or placement.engine.pipeline(body.plain, target.dialect, record.caller)
            outgoing = Outgoing(placement, pipeline, target, to.route.policy, exchange.headers, record)
            return outgoing, await outgoing.read(services.lessons)
        except Unfittable:
            raise
        except UnreadableRequest as error:
            why = str(error)
        except Exception as error:
            why = f"the pipeline failed with {type(error).__name__}"
    record.notes.append(f"forwarded unchanged: {why}")
    return None


@dataclass(slots=True)
class _Sender:
    """Sends the versions of one request."""

    services: Services
    exchange: Exchange
    to: Destination
    body: Body
    outgoing: Outgoing
    # The first reply is kept, since its error is the one that speaks of the request as the agent knows it.
    replies: list[Reply] = field(default_factory=list)

    async def best_reply(self, version: Version) -> Reply:
        """Returns the reply to this version, or to a later one if this is refused and recovery succeeds."""
        try:
            version, refusal = await self._send_first(version)
            if refusal is None:
                if self.replies[0].response.status < 300:
                    self.outgoing.note_accepted(version)
            elif await self._recovers(version, refusal):
                return self.replies.pop()
            elif refusal.status in (404, 405) and not refusal.search(_ABOUT_A_MISSING_OBJECT):
                self.exchange.record.notes.append(API_NOT_SERVED)
            return self.replies.pop(0)
        finally:
            self._note_what_was_sent()
            for reply in self.replies:
                reply.close()

    def _note_what_was_sent(self) -> None:
        """Gives the store the last version's body and originals, and sets the reply's observers."""
        exchange, record, outgoing = self.exchange, self.exchange.record, self.outgoing
        outcome = outgoing.sent.outcome
        if not exchange.masking.holds_secrets:
            self.services.audit.writer.bodies.keep(record, outgoing.sent.body, outgoing.sent.edits)
        self.services.recorder.novelty.hold_originals(record, outgoing.with_originals)
        if outcome.aliases:
            exchange.observers.append(AliasRestorer(outcome.aliases))
        if not outgoing.target.counting:
            exchange.prompt = outgoing.summary.prompt
            exchange.observers.append(OutputObserver(record))
        if record.mode == "enforce" and (names := names_left_out(outcome.changes)):
            record.notes.append(f"{TOOLS_LEFT_OUT}: {', '.join(names)}")

    async def _send_first(self, version: Version) -> tuple[Version, Refusal | None]:
        """Sends the request, fitted to the model's window if the upstream will say what that is."""
        route, outgoing = self.to.route, self.outgoing
        outgoing.note_sending(version)
        if not route.upstream or route.provider or route.signer or outgoing.target.counting:
            return version, await self.send(version.body)
        fetch = await self._fetch_as_the_caller()
        watch = WindowWatch(self.services.windows, route.upstream, outgoing, fetch)
        self.exchange.observers.append(watch)
        version = await watch.fitted(outgoing, version)
        outgoing.note_sending(version)
        refusal = await self.send(version.body)
        reply = self.replies[0]
        better = await watch.refitted(
            outgoing, version, reply.response.headers, reply.start(), refusal is not None
        )
        if better is None:
            return version, refusal
        self.replies.pop().close()
        outgoing.record.attempts[-1].refusal = "window"
        outgoing.note_sending(better)
        return better, await self.send(better.body)

    async def _fetch_as_the_caller(self) -> Fetch:
        _, headers = await self.services.upstream.address(self.exchange, self.to)
        of_the_request = ("content-", "accept", "expect", "user-agent")
        kept = {name: value for name, value in headers.items() if not name.lower().startswith(of_the_request)}
        return partial(self.services.upstream.fetch, credentials=kept)

    async def send(self, plain: bytes, is_probe: bool = False) -> Refusal | None:
        exchange, record, dialect = self.exchange, self.exchange.record, self.outgoing.target.dialect
        if len(self.replies) > 1:
            self.replies.pop().close()
        edited = plain is not self.body.plain
        reply = await self.services.upstream.send(
            exchange, self.to, plain if edited else self.body.raw, edited
        )
        self.replies.append(reply)
        try:
            if is_probe:
                error = await reply.probe_error(dialect)
            else:
                error = await reply.error(dialect, self.services.settings.hold_seconds)
        except BROKEN as failure:
            raise unreachable(failure, reply.response.url) from None
        if error is None:
            if is_probe:
                record.attempts[-1].usage = await reply.discard()
            return None
        refusal = Refusal(reply.response.status, error, "retry-after" in reply.response.headers)
        if len(record.attempts) == 1 and (url := _other_address(self.to, refusal)):
            record.notes.append(
                "the upstream has no such path, so it was tried under the API's usual version"
            )
            self.to = self.to._replace(url=url)
            self.replies.pop().close()
            return await self.send(plain)
        return refusal

    async def _recovers(self, version: Version, refusal: Refusal) -> bool:
        exchange = self.exchange
        credentials = [*exchange.secrets, *presented_keys(exchange.request.headers, exchange.query)]
        credentials += exchange.masking.values
        try:
            return await recover(self.outgoing, version, refusal, self.send, credentials)
        except Rejection:
            raise
        except Exception as error:
            exchange.record.notes.append(f"recovery failed with {type(error).__name__}")
            return False


def _other_address(to: Destination, refusal: Refusal) -> str | None:
    """A client's base URL may have lacked the version, unless the 404 is about the model."""
    if refusal.status != 404 or not to.route.upstream or refusal.search(r"\bmodel\b|model_"):
        return None
    return guessed(str(to.route.upstream).rstrip("/"), to.path)


def _target(to: Destination, endpoint: Endpoint) -> Target:
    """With no upstream set, the request goes to its API's own host."""
    if to.route.upstream or endpoint.target.vouched:
        return endpoint.target
    return replace(endpoint.target, provider=provider_at(to.url.split("/")[2]), vouched=True)
