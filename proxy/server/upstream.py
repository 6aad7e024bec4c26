"""Sends one request to the provider."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from functools import cached_property, partial

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from fairlead.proxy.config.routes import AwsSigner
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.config.values import is_loopback
from fairlead.proxy.records.record import Attempt
from fairlead.proxy.server.body import hashed_on_its_way
from fairlead.proxy.server.exchange import Exchange
from fairlead.proxy.server.headers import METHOD_OVERRIDES, OF_THE_ACCOUNT, spelt_alike
from fairlead.proxy.server.network import CONNECT_SECONDS, OutboundProxies, trusted_authorities, unreachable
from fairlead.proxy.server.pool import HUNG_UP, NeverArrived, Pool, watching_for_a_close
from fairlead.proxy.server.reply import Reply
from fairlead.proxy.server.routing import Destination
from fairlead.proxy.wire.credentials import is_aws_signed, key_header, remove_keys
from fairlead.proxy.wire.errors import Rejection
from fairlead.proxy.wire.stream import OF_THE_BODY

HEADER_BYTES = 1 << 16
_WRITE_BYTES = 1 << 19
_UPLOADS = 3
_FETCH_SECONDS = 5
_FETCH_BYTES = 1 << 20

_Request = Callable[..., Awaitable[aiohttp.ClientResponse]]


class Upstream:
    def __init__(self, settings: Settings) -> None:
        self._silence = settings.upstream_timeout_seconds
        self._proxies = OutboundProxies()
        self._mark = f"fairlead-{secrets.token_hex(6)}"
        self._tls = trusted_authorities(settings.ca_bundle)

    @cached_property
    def _connector(self) -> Pool:
        return Pool(limit=0, ssl=self._tls, keepalive_timeout=30)

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """It sends whole bodies, whose silence `send` and `Reply` watch."""
        return self.new_session(is_watched=True)

    @cached_property
    def _unpooled(self) -> aiohttp.ClientSession:
        """It opens a new connection for each request."""
        return self.new_session(own=aiohttp.TCPConnector(limit=0, ssl=self._tls, force_close=True))

    def new_session(
        self,
        *middlewares: aiohttp.ClientMiddlewareType,
        own: aiohttp.TCPConnector | None = None,
        is_watched: bool = False,
    ) -> aiohttp.ClientSession:
        """It adds nothing to a request, and keeps nothing of a reply. It uses the pool, or its `own`."""
        return aiohttp.ClientSession(
            connector=self._connector if own is None else own,
            connector_owner=own is not None,
            timeout=aiohttp.ClientTimeout(
                sock_connect=CONNECT_SECONDS, sock_read=None if is_watched else self._silence
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
            auto_decompress=False,
            read_bufsize=1 << 16,
            max_field_size=HEADER_BYTES,
            middlewares=middlewares,
        )

    async def close(self) -> None:
        await self._session.close()
        await self._unpooled.close()
        await self._connector.close()

    async def fetch(self, address: str, credentials: Mapping[str, str] | None = None) -> bytes:
        """A small document, such as an issuer's keys. Raises Rejection."""
        url, body = URL(address), b""
        headers = {"accept": "application/json", "user-agent": "fairlead", **(credentials or {})}
        try:
            async with (
                asyncio.timeout(_FETCH_SECONDS),
                self._unpooled.get(
                    url, headers=headers, allow_redirects=False, proxy=self.proxy(url)
                ) as reply,
            ):
                while len(body) <= _FETCH_BYTES and (chunk := await reply.content.readany()):
                    body += chunk
        except TimeoutError:
            raise Rejection(504, "upstream_unreachable", f"{url.origin()} did not answer in time.") from None
        except (aiohttp.ClientError, OSError) as error:
            raise unreachable(error, url) from None
        if reply.status != 200:
            raise Rejection(502, "upstream_unreachable", f"{url.with_query(None)} answered {reply.status}.")
        return body

    def refuse_loop(self, exchange: Exchange) -> None:
        if any(self._mark in value for value in exchange.headers.getall("cdn-loop", ())):
            message = "This request has gone round in a loop: Fairlead's --upstream leads back to Fairlead."
            raise Rejection(508, "loop", message, {"x-should-retry": "false"})

    async def send(
        self, exchange: Exchange, to: Destination, body: bytes | AsyncIterator[bytes], edited: bool = False
    ) -> Reply:
        """Returns once the reply's headers are in. Raises Rejection if they never come."""
        if not isinstance(body, bytes) and 0 < (exchange.request.content_length or 0) <= _WRITE_BYTES:
            body = b"".join([chunk async for chunk in body])  # So that it can be sent again.
        record, whole = exchange.record, isinstance(body, bytes)
        if exchange.hashes_bodies:
            body = await hashed_on_its_way(record, body)
        url, headers = await self.address(exchange, to, body if isinstance(body, bytes) else b"", edited)
        size = len(body) if isinstance(body, bytes) else exchange.request.content_length
        if size:
            headers["content-length"] = str(size)

        began = exchange.elapsed_ms
        if not record.attempts:
            record.added_ms = began
        record.bytes_sent = size or 0
        record.attempts.append(attempt := Attempt(bytes_sent=record.bytes_sent))
        self.trace_send(exchange, to, url, headers)
        try:
            # aiohttp's own clock starts only once the provider has taken the whole body.
            async with asyncio.timeout(self._silence if whole else None):
                response = await self._request(record.method, url, headers, body)
        except (aiohttp.ClientError, OSError) as error:
            # A body that is passed on as it arrives can fail on the client's side.
            cause = error.__cause__
            raise (cause if isinstance(cause, Rejection) else unreachable(error, url)) from None
        finally:
            attempt.duration_ms = round(exchange.elapsed_ms - began, 2)
        attempt.status = response.status
        return Reply(response, self._silence)

    async def _request(
        self, method: str, url: URL, headers: CIMultiDict[str], body: bytes | AsyncIterator[bytes]
    ) -> aiohttp.ClientResponse:
        def through(session: aiohttp.ClientSession) -> _Request:
            return partial(session.request, method, url, headers=headers, allow_redirects=False, proxy=proxy)

        proxy = self.proxy(url)
        if not isinstance(body, bytes):
            # It can be sent only once, so it must not meet a stale connection.
            return await through(self._unpooled)(data=body)
        with contextlib.suppress(NeverArrived), watching_for_a_close():
            return await _upload(through(self._session), body)
        return await _upload(through(self._unpooled), body)

    def trace_send(self, exchange: Exchange, to: Destination, url: URL, headers: CIMultiDict[str]) -> None:
        """Starts the send's span. A known provider hears of it only if the client sent a traceparent."""
        if exchange.trace:
            provider = to.endpoint.target.provider if to.endpoint else to.route.provider
            chained = to.route.upstream and not to.route.provider
            # A client's signature may cover its own traceparent.
            signed = is_aws_signed(headers) and not to.route.signer
            tell = bool(chained or "traceparent" in headers) and not signed
            exchange.trace.send(url, provider, headers if tell else None)

    def proxy(self, url: URL) -> URL | None:
        return self._proxies.proxy_for(url.scheme, url.raw_authority)

    async def address(
        self, exchange: Exchange, to: Destination, body: bytes = b"", edited: bool = False
    ) -> tuple[URL, CIMultiDict[str]]:
        """The URL and the headers that go upstream, with the route's credential if it holds one."""
        route, headers, query = to.route, exchange.headers.copy(), exchange.query
        for name in OF_THE_BODY if edited else ():
            headers.popall(name, None)
        route.headers.remove(headers)
        if route.holds_credential:
            query = remove_keys(headers, query)
            for name in METHOD_OVERRIDES + OF_THE_ACCOUNT:
                headers.popall(name, None)
        elif is_aws_signed(headers) and _may_keep_host(exchange, to):
            headers["host"] = exchange.request.host
        if route.api_key:
            provider = to.endpoint.target.provider if to.endpoint else route.provider
            headers.add(*key_header(route.api_key, provider, exchange.api))
        if route.headers.added:
            headers.update(route.headers.added)
        if route.upstream and not route.provider:
            # RFC 8586. A host that we don't know may be ourselves under another name.
            headers.add("cdn-loop", self._mark)
        url = URL(f"{to.url}?{query}" if query else to.url, encoded=True)
        if route.signer:
            headers.update(await _signature(route.signer, exchange.record.method, url, headers, body))
        if route.lends_secret:
            token = headers.get("x-amz-security-token", "") if route.signer else ""
            exchange.secrets = (route.api_key or token, *route.headers.secrets)
        return url, spelt_alike(headers)


async def _upload(request: _Request, body: bytes) -> aiohttp.ClientResponse:
    if len(body) <= _WRITE_BYTES:
        return await request(data=body or None)
    # A front end may answer 413 and hang up, and our next write then destroys its answer. Sending
    # again is safe while the last slice has not left, since nobody acts on half a request.
    for _ in range(_UPLOADS - 1):
        starts = iter(range(0, len(body), _WRITE_BYTES))
        try:
            return await request(data=_slices(body, starts))
        except HUNG_UP:
            if next(starts, None) in (0, None):
                raise
    return await request(data=_slices(body, iter(range(0, len(body), _WRITE_BYTES))))


def _may_keep_host(exchange: Exchange, to: Destination) -> bool:
    """The client's signature covers Host. Elsewhere, keeping it could pick another site at that address."""
    return to.route.provider == "bedrock" or is_loopback(exchange.request.url.host or "")


async def _signature(
    signer: AwsSigner, method: str, url: URL, headers: CIMultiDict[str], body: bytes
) -> dict[str, str]:
    signed = {
        name.lower(): value
        for name, value in headers.items()
        if name.lower().startswith(("x-amz", "content-type"))
    }
    try:
        return await asyncio.to_thread(signer.sign, method, str(url), signed, body)
    except Exception as error:
        message = f"Fairlead has no usable AWS credentials to sign with ({type(error).__name__})."
        raise Rejection(502, "aws_credentials", message, outcome="failed") from None


async def _slices(body: bytes, starts: Iterator[int]) -> AsyncIterator[memoryview]:
    """Written whole, a large body would be copied into the socket's buffer."""
    for start in starts:
        yield memoryview(body)[start : start + _WRITE_BYTES]
