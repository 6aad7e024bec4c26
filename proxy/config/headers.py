"""The headers that a route removes from a request, and those that it adds."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from multidict import CIMultiDict

from fairlead.proxy.config.errors import UserError, variable_named
from fairlead.proxy.config.settings import AddedHeader, Settings

# What single sign-on and the proxies around it say about a person.
IDENTITY_HEADERS = (
    "cookie", "cookie2", "x-real-ip", "true-client-ip", "x-original-forwarded-for",
    "x-forwarded-*", "x-auth-request-*", "gap-auth", "gap-signature",  # oauth2-proxy, Envoy, Traefik
    "x-user", "x-email", "x-envoy-external-address",  # The same, behind nginx's auth_request or Envoy
    "x-auth-user*", "x-auth-groups", "x-auth-roles", "x-auth-subject",  # Keycloak's Gatekeeper
    "cf-access-*", "cf-connecting-ip",  # Cloudflare Access
    "x-amzn-oidc-*", "x-amzn-ava-*", "x-amzn-mtls-*",  # AWS load balancers and Verified Access
    "x-goog-iap-*", "x-goog-authenticated-user-*", "x-serverless-authorization",  # Google
    "x-ms-client-principal*", "x-ms-token-*",  # Azure App Service
    "remote-user", "remote-email", "remote-name", "remote-groups", "x-remote-*",  # Authelia, Apache
    "x-authentik-*", "x-pomerium-*", "x-vouch-*", "x-webauth-*", "tailscale-user-*", "teleport-jwt-assertion",
    "oidc-claim-*", "oidc-access-token*", "oidc-id-token*", "x-userinfo", "x-id-token", "x-access-token",
    "x-jwt-*", "x-consumer-*", "x-credential-identifier", "x-authenticated-*",  # Envoy, Kong
    "ssl-client-*", "x-ssl-client-*", "x-client-cert*", "client-cert*",
)  # fmt: skip
_FRAMING = ("content-length", "content-encoding", "transfer-encoding", "connection", "upgrade")


@dataclass(frozen=True, slots=True)
class HeaderEdits:
    removed: re.Pattern[str] | None
    added: tuple[tuple[str, str], ...] = field(repr=False)
    # The added values that came from variables.
    secrets: tuple[str, ...] = field(repr=False)

    def remove(self, headers: CIMultiDict[str]) -> None:
        if self.removed:
            for name in list(filter(self.removed.fullmatch, headers)):
                headers.popall(name, None)


def header_edits(
    route: str, settings: Settings, added: Mapping[str, AddedHeader], holds_credential: bool
) -> HeaderEdits:
    """`settings` has the route's own values merged in. Raises UserError."""
    values = {
        name: _value(f"routes.{route}.add_headers.{name}", name, header) for name, header in added.items()
    }
    secrets = tuple(value for name, value in values.items() if added[name].env)
    patterns = [_any_of(settings.remove_headers)] if settings.remove_headers else []
    if holds_credential or secrets or settings.has_single_sign_on:
        identity = _any_of([*IDENTITY_HEADERS, *_sign_on_headers(settings)])
        patterns.append(f"(?!{_any_of(settings.keep_headers)}$){identity}")
    return HeaderEdits(
        re.compile("|".join(patterns), re.IGNORECASE) if patterns else None,
        tuple((name, added[name].prefix + value) for name, value in values.items()),
        secrets,
    )


def _value(key: str, name: str, header: AddedHeader) -> str:
    value = (os.environ.get(header.env, "") if header.env else header.value or "").strip()
    if name in _FRAMING:
        raise UserError(f"{key}: Fairlead sets this header itself.")
    if header.env and not value:
        raise UserError(f"{key}: {variable_named(header.env)} is empty or not set.")
    if not re.fullmatch("[ -~]*", header.prefix + value):
        raise UserError(f"{key}: its value must be one line of ASCII.")
    return value


def _sign_on_headers(settings: Settings) -> list[str]:
    names = [issuer.token_header for issuer in settings.issuers.values()]
    for proxy in settings.auth_proxies.values():
        names += [proxy.caller_header, proxy.team_header, proxy.groups_header]
    return [name for name in names if name]


def _any_of(patterns: Iterable[str]) -> str:
    """Many servers take "_" and "-" in a header's name for the same."""
    spelt = (re.sub("[-_]", "[-_]", name.replace(".", r"\.").replace("*", ".*")) for name in patterns)
    return f"(?:{'|'.join(spelt)})"
