"""Single sign-on: finds the person whom an issuer's token or an authenticating proxy vouches for."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable, Mapping
from ipaddress import ip_address, ip_network
from typing import TYPE_CHECKING
from urllib.parse import unquote

import pybase64
from aiohttp import web

from fairlead.proxy.audit.access import same
from fairlead.proxy.config.people import AuthProxySettings
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.gateway.callers import IncomingRequest, Person, unauthenticated
from fairlead.proxy.gateway.keys import HEADER
from fairlead.proxy.wire.credentials import presented_keys

if TYPE_CHECKING:
    from fairlead.proxy.gateway.tokens import ClaimedToken, Issuers

_SECRET_HEADER = "x-fairlead-proxy-secret"


class SignOn:
    def __init__(self, fetch: Callable[[str], Awaitable[bytes]]) -> None:
        self._fetch = fetch
        self._issuers: Issuers | None = None

    def configure(self, settings: Settings, proxy_secrets: Mapping[str, str]) -> None:
        if settings.issuers and not self._issuers:
            # Only a gateway with an issuer pays for loading the cryptography.
            from fairlead.proxy.gateway import tokens

            self._issuers = tokens.Issuers(self._fetch, settings.data_dir)
        if self._issuers:
            self._issuers.configure(settings.issuers)
        self._settings, self._proxy_secrets = settings, proxy_secrets

    def close(self) -> None:
        if self._issuers:
            self._issuers.configure({})

    def is_cut_off(self) -> bool:
        return self._issuers is not None and self._issuers.is_cut_off()

    def remove_credentials(self, call: IncomingRequest) -> None:
        """Takes this gateway's tokens and its proxies' secrets out of what goes upstream."""
        call.headers.popall(_SECRET_HEADER, None)
        if any(_basic_password(call.request) == secret for secret in self._proxy_secrets.values()):
            call.headers.popall("authorization", None)
        for token in self._tokens_in(call.request):
            if token.is_for_us or token.text in call.headers.get(HEADER, ""):
                for name in [name for name, value in call.headers.items() if token.text in value]:
                    call.headers.popall(name, None)
                pairs = [pair for pair in call.query.split("&") if token.text not in unquote(pair)]
                call.query = "&".join(pairs)

    async def person_behind(self, request: web.Request) -> Person | None:
        """A token for this gateway counts first, and then a proxy's word. Raises Rejection."""
        token = max(self._tokens_in(request), key=lambda token: token.is_for_us, default=None)
        if not (token and token.is_for_us) and (source := self.vouching_proxy(request)):
            return _person_in_headers(source, self._settings.auth_proxies[source], request)
        return await self._issuers.verify(token) if token and self._issuers else None

    async def holder_of(self, text: str) -> Person | None:
        """Returns None if the text is no configured issuer's token. Raises Rejection."""
        if self._issuers and (tokens := self._issuers.tokens_among([text])):
            return await self._issuers.verify(tokens[0])
        return None

    def vouching_proxy(self, request: web.Request) -> str | None:
        """Returns the name of the authenticating proxy that this request provably comes straight from."""
        for name, proxy in self._settings.auth_proxies.items():
            if not (request.headers.get(proxy.caller_header) and _is_among(request.remote, proxy.addresses)):
                continue
            if secret := self._proxy_secrets.get(name):
                if same(request.headers.get(_SECRET_HEADER) or _basic_password(request), secret):
                    return name
            # Every program on this machine can connect from the address that we listen on.
            elif request.remote != request.get_extra_info("sockname", [None])[0]:
                return name
        return None

    def client_address(self, request: web.Request) -> str | None:
        """Follows X-Forwarded-For back from the connection's own address, as far as our proxies wrote it."""
        hops = ",".join(request.headers.getall("x-forwarded-for", ())).split(",")
        address, is_ours = request.remote, self.vouching_proxy(request) is not None
        while hops and (is_ours or _is_among(address, self._settings.trusted_proxies)):
            try:
                address, is_ours = str(ip_address(hops.pop().strip())), False
            except ValueError:
                break
        return address

    def _tokens_in(self, request: web.Request) -> list["ClaimedToken"]:
        if not self._issuers:
            return []
        names = [HEADER, *(issuer.token_header or HEADER for issuer in self._settings.issuers.values())]
        named = [value.rpartition(" ")[2] for name in names for value in request.headers.getall(name, ())]
        usual = presented_keys(request.headers, request.rel_url.raw_query_string)
        return self._issuers.tokens_among([*named, *usual])


def _is_among(remote: str | None, networks: Iterable[str]) -> bool:
    if not remote:
        return False
    address = ip_address(remote)
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in ip_network(network) for network in networks)


def _basic_password(request: web.Request) -> str:
    """oauth2-proxy sends its secret so. The user's name before it may hold a colon, and a secret does not."""
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return pybase64.b64decode(encoded).rpartition(b":")[2].decode()
    return ""


def _person_in_headers(source: str, proxy: AuthProxySettings, request: web.Request) -> Person:
    def only(header: str) -> str:
        # A second one is the client's own, which the proxy should have removed.
        if len(values := request.headers.getall(header, [""])) > 1:
            raise unauthenticated("identity_invalid", f"The header {header} came more than once.")
        return values[0].strip()

    lines = request.headers.getall(proxy.groups_header, []) if proxy.groups_header else []
    groups = tuple(group.strip() for line in lines for group in line.split(","))
    team = proxy.team_header and (
        groups if proxy.team_header == proxy.groups_header else only(proxy.team_header)
    )
    return Person(source, only(proxy.caller_header), team, groups)
