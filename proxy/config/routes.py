"""Routes, ready for use: the settings resolved into an upstream, a policy, a credential and headers."""

import os
import re
import socket
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import urlsplit

from multidict import CIMultiDict
from yarl import URL

from fairlead.proxy.config.errors import UserError, variable_named
from fairlead.proxy.config.files import read_text
from fairlead.proxy.config.people import TeamSettings
from fairlead.proxy.config.secrets import secret_sources
from fairlead.proxy.config.settings import (
    AddedHeader,
    ProfileSettings,
    RouteSettings,
    Settings,
    SharedSettings,
)
from fairlead.proxy.policy import ModelPolicy, Overrides, Policy, SecretSources
from fairlead.sanitizers.apis.anthropic import ANTHROPIC
from fairlead.sanitizers.apis.chat import OPENAI
from fairlead.sanitizers.apis.gemini import GEMINI
from fairlead.sanitizers.apis.responses import CHATGPT
from fairlead.sanitizers.profiles import Provider

_HOSTS: tuple[tuple[str, Provider], ...] = (
    (r"api\.anthropic\.com", "anthropic"),
    (r"(.+\.)?api\.openai\.com|chatgpt\.com", "openai"),
    (r"(generativelanguage|cloudcode-pa)\.googleapis\.com", "gemini"),
    (r"(.+-)?aiplatform\.(.+\.)?googleapis\.com", "vertex"),
    (r".+\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us)", "azure"),
    (r"(.+\.)?bedrock-.+\.(amazonaws\.com(\.cn)?|api\.aws)", "bedrock"),
)
_BY_PATH = (
    ("/v1/messages", ANTHROPIC),
    ("/v1/chat/completions", OPENAI),
    ("/v1/responses", OPENAI),
    ("/backend-api/codex/*", CHATGPT),
    ("/v1beta/models/*", GEMINI),
    ("other paths", "the provider that their headers show"),
)
DEFAULT = "default"
_STRICTNESS = ("off", "report", "mask")
_SHORTEST_SECRET = 16
_REGION = re.compile(r"\.([a-z]{2}(?:-[a-z]+)+-\d+)\.")

# What single sign-on and the proxies around it say about a person.
_IDENTITY_HEADERS = (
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


class AwsSigner:
    """Signs Bedrock requests with this machine's own AWS credentials. It needs the `aws` extra."""

    def __init__(self, route: str, host: str, region: str | None) -> None:
        try:
            import botocore.session
        except ImportError:
            raise UserError(
                f"routes.{route}.aws_sign needs botocore: install Fairlead with its `aws` extra."
            ) from None
        self._session = botocore.session.get_session()
        named = _REGION.search(host)
        self._service = "bedrock-mantle" if host.startswith("bedrock-mantle.") else "bedrock"
        self.region = region or (named[1] if named else "")
        if not self.region:
            raise UserError(f"routes.{route}.aws_region is required, since the upstream's host names none.")

    def sign(self, method: str, url: str, headers: dict[str, str], body: bytes) -> dict[str, str]:
        """Returns the headers and their signature. It blocks while credentials are fetched or renewed."""
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import NoCredentialsError

        if (credentials := self._session.get_credentials()) is None:
            raise NoCredentialsError
        request = AWSRequest(method, url, headers, body)
        SigV4Auth(credentials.get_frozen_credentials(), self._service, self.region).add_auth(request)
        return dict(request.headers.items())


@dataclass(frozen=True, slots=True)
class Route:
    name: str
    # None if each request's path picks the provider.
    upstream: URL | None
    provider: Provider | None
    policy: Policy
    relays_responses_websocket: bool
    api_key: str | None = field(repr=False)
    signer: AwsSigner | None
    open_paths: tuple[str, ...]
    headers: HeaderEdits
    # None allows every model.
    allowed_models: tuple[str, ...] | None
    teams: dict[str, TeamSettings] = field(compare=False)

    @property
    def holds_credential(self) -> bool:
        return self.api_key is not None or self.signer is not None

    @property
    def lends_secret(self) -> bool:
        """Whether a request on it goes upstream with a credential or a secret header of the operator's."""
        return self.holds_credential or bool(self.headers.secrets)

    def for_teams(self, names: Sequence[str]) -> "Route":
        """Returns the route with the first team's mode, and the strictest of the teams' ways with secrets."""
        teams = [self.teams[name] for name in names if name in self.teams]
        if not teams:
            return self
        secrets = max((team.secrets or self.policy.secrets for team in teams), key=_STRICTNESS.index)
        return replace(
            self, policy=replace(self.policy, mode=teams[0].mode or self.policy.mode, secrets=secrets)
        )


@dataclass(frozen=True, slots=True)
class Routes:
    default: Route
    named: dict[str, Route]
    serves_default: bool
    # By the name of the authenticating proxy.
    proxy_secrets: dict[str, str] = field(repr=False)


def build_routes(settings: Settings) -> Routes:
    """Also reads the routes' credentials and the proxies' secrets. Raises UserError."""
    sources = secret_sources(settings)
    # The default route is one that sets nothing of its own, and may have no upstream.
    bare = RouteSettings.model_construct(upstream=settings.upstream or "", provider=settings.provider)
    default = _route(DEFAULT, bare, settings, sources)
    named = {name: _route(name, own, settings, sources) for name, own in settings.routes.items()}
    return Routes(default, named, settings.default_route, _proxy_secrets(settings))


def describe_routes(routes: Routes) -> str:
    rows = [(f"/{name}/*", f"{route.upstream}{_traits(route)}") for name, route in routes.named.items()]
    default = routes.default
    if not routes.serves_default:
        rows.append(("other paths", "refused"))
    elif default.upstream:
        rows.append(("other paths" if rows else "every path", f"{default.upstream}{_traits(default)}"))
    else:
        rows += [(path, f"{host}{_traits(default)}") for path, host in _BY_PATH]
    width = max(len(path) for path, _ in rows)
    return "\n".join(f"  {path:{width}}  ->  {goes_to}" for path, goes_to in rows)


def _traits(route: Route) -> str:
    policy = route.policy
    traits = [
        policy.mode != "enforce" and f"{policy.mode} mode",
        policy.budget_tokens and f"budget {policy.budget_tokens:,} tokens",
        route.api_key and "holds the provider's key",
        route.allowed_models is not None and f"only {' '.join(route.allowed_models) or 'no model'}",
        route.signer and f"signs for {route.signer.region}",
    ]
    listed = ", ".join(trait for trait in traits if trait)
    return f"  ({listed})" if listed else ""


def provider_at(host: str) -> Provider | None:
    return next((provider for pattern, provider in _HOSTS if re.fullmatch(pattern, host)), None)


def provider_of(settings: Settings | RouteSettings) -> Provider | None:
    """Returns the provider that a route names, or else the one at its upstream's host."""
    return settings.provider or provider_at(urlsplit(settings.upstream or "").hostname or "")


def _route(name: str, own: RouteSettings, top: Settings, sources: SecretSources) -> Route:
    upstream = _upstream(name, own.upstream, top) if own.upstream else None
    merged = _inherit(own, top)
    api_key = _credential(f"routes.{name}.api_key", own.api_key_env, own.api_key_file)
    signer = AwsSigner(name, urlsplit(own.upstream).hostname or "", own.aws_region) if own.aws_sign else None
    return Route(
        name,
        upstream,
        provider=provider_of(own),
        policy=policy_of(merged, sources),
        relays_responses_websocket=merged.responses_websocket == "relay",
        api_key=api_key,
        signer=signer,
        open_paths=own.open_paths,
        headers=_header_edits(name, merged, own.add_headers, bool(api_key or signer)),
        allowed_models=merged.allowed_models,
        teams=top.teams,
    )


def _upstream(name: str, text: str, top: Settings) -> URL:
    key = "upstream" if name == DEFAULT else f"routes.{name}.upstream"
    try:
        url = URL(text)
    except ValueError:
        raise UserError(f"{key}: it is not a valid URL.") from None
    everywhere = top.host in ("0.0.0.0", "::")
    ours = {top.host.lower()}
    if everywhere or top.host in ("localhost", "127.0.0.1"):
        ours |= {"localhost", "127.0.0.1", "0.0.0.0"}
    if everywhere:
        ours |= {"::1", socket.gethostname().lower()}
    if url.port == top.port and url.host in ours:
        raise UserError(f"{key}: {url} is Fairlead's own address, so requests would go round in a loop.")
    return url


def _inherit(own: SharedSettings, top: Settings) -> Settings:
    """Returns the top level's values, with those that the route sets over them. Tables are merged."""
    values = {key: getattr(own, key) for key in own.model_fields_set & SharedSettings.model_fields.keys()}
    values["remove_headers"] = top.remove_headers + own.remove_headers
    values["rules"] = top.rules | own.rules
    values["profile"] = top.profile.model_copy(update=dict(_overrides(own.profile)))
    values["models"] = own.models | {key: value for key, value in top.models.items() if key not in own.models}
    return top.model_copy(update=values)


def policy_of(settings: SharedSettings, sources: SecretSources) -> Policy:
    return Policy(
        mode=settings.mode,
        budget_tokens=settings.budget_tokens,
        low_water=settings.low_water,
        on_overflow=settings.on_overflow,
        overrides=_overrides(settings.profile),
        rules_on=frozenset(name for name, on in settings.rules.items() if on),
        rules_off=frozenset(name for name, on in settings.rules.items() if not on),
        models=tuple(
            ModelPolicy(pattern, model.budget_tokens, _overrides(model.profile))
            for pattern, model in settings.models.items()
        ),
        secrets=settings.secrets,
        secret_sources=sources,
    )


def _overrides(profile: ProfileSettings) -> Overrides:
    return tuple((key, value) for key, value in profile if value is not None)


def _header_edits(
    route: str, settings: Settings, added: Mapping[str, AddedHeader], holds_credential: bool
) -> HeaderEdits:
    """`settings` has the route's own values merged in. Raises UserError."""
    values = {
        name: _header_value(f"routes.{route}.add_headers.{name}", name, header)
        for name, header in added.items()
    }
    secrets = tuple(value for name, value in values.items() if added[name].env)
    patterns = [_any_of(settings.remove_headers)] if settings.remove_headers else []
    if holds_credential or secrets or settings.has_single_sign_on:
        identity = _any_of([*_IDENTITY_HEADERS, *_sign_on_headers(settings)])
        patterns.append(f"(?!{_any_of(settings.keep_headers)}$){identity}")
    return HeaderEdits(
        re.compile("|".join(patterns), re.IGNORECASE) if patterns else None,
        tuple((name, added[name].prefix + value) for name, value in values.items()),
        secrets,
    )


def _header_value(key: str, name: str, header: AddedHeader) -> str:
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


def _proxy_secrets(settings: Settings) -> dict[str, str]:
    secrets = {}
    for name, proxy in settings.auth_proxies.items():
        if secret := _credential(f"auth_proxies.{name}.secret", proxy.secret_env, proxy.secret_file):
            if len(secret) < _SHORTEST_SECRET or ":" in secret:
                raise UserError(
                    f"auth_proxies.{name}: its secret takes {_SHORTEST_SECRET} or more characters, no colon."
                )
            secrets[name] = secret
    return secrets


def _credential(key: str, variable: str | None, file: Path | None) -> str | None:
    """Reads what the setting KEY_env or KEY_file names."""
    if variable:
        source, text = f"{key}_env: {variable_named(variable)}", os.environ.get(variable, "").strip()
    elif file:
        source, text = f"{key}_file: {file}", read_text(file).strip()
    else:
        return None
    if not re.fullmatch(r"[!-~]+", text):
        fault = "must hold one key and nothing else" if text else "is empty or not set"
        raise UserError(f"{source} {fault}.")
    return text
