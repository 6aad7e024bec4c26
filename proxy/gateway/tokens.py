"""Finds a configured issuer's JWT in a request, and checks it against the issuer's public keys."""

import asyncio
import contextlib
import hashlib
import re
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jwt
import msgspec

from fairlead.proxy.audit.background import Health, Poller
from fairlead.proxy.config.people import IssuerSettings
from fairlead.proxy.config.values import is_safe_to_fetch
from fairlead.proxy.gateway.callers import Person, unauthenticated
from fairlead.proxy.records.private import write_private
from fairlead.proxy.wire.errors import Rejection

Fetch = Callable[[str], Awaitable[bytes]]
# A key that the issuer withdraws is believed for this long at most, while the issuer answers.
RENEW_SECONDS = 300.0
# However many tokens name an unknown key, the issuer is asked no more often than this.
GAP_SECONDS = 2.0
_PATIENCE_SECONDS = 30.0
_SHAPE = re.compile(r"ey[\w=-]+\.[\w=-]+\.[\w=-]*", re.ASCII)
# How far the issuer's clock may be ahead of ours. An expiry gets no such grace.
_SKEW_SECONDS = 60
# Of the explicit types, those that stand for a login.
_TYPES = ("at+jwt", "id_token+jwt")


class ClaimedToken(NamedTuple):
    """A token that claims to be from a configured issuer. Nothing in it has been checked yet."""

    text: str
    source: str
    # False if its audience is another service, such as a provider that the same issuer guards.
    is_for_us: bool


class Issuers:
    def __init__(self, fetch: Fetch, data_dir: Path) -> None:
        self._fetch, self._data_dir = fetch, data_dir
        self._issuers: Mapping[str, IssuerSettings] = {}
        self._keys: dict[tuple[str, str | None], SigningKeys] = {}

    def configure(self, issuers: Mapping[str, IssuerSettings]) -> None:
        wanted = {_origin(issuer): issuer for issuer in issuers.values()}
        for origin in self._keys.keys() - wanted.keys():
            self._keys.pop(origin).poller.stop()
        for origin in wanted.keys() - self._keys.keys():
            self._keys[origin] = SigningKeys(wanted[origin], self._fetch, self._data_dir)
        self._issuers = issuers

    def is_cut_off(self) -> bool:
        return not all(keys.health.is_up for keys in self._keys.values())

    def tokens_among(self, credentials: Iterable[str]) -> list[ClaimedToken]:
        return [token for text in dict.fromkeys(credentials) if (token := self._recognize(text))]

    async def verify(self, token: ClaimedToken) -> Person:
        """Returns whom the token names, also once it has expired. Raises Rejection."""
        issuer = self._issuers[token.source]
        try:
            claims = await self._claims(token.text, issuer)
            expires_at = float(claims["exp"])
            now = time.time()
            lifetime = expires_at - min(float(claims.get("iat", now)), now)
        except (jwt.PyJWTError, OverflowError, TypeError, ValueError) as error:
            raise unauthenticated("token_invalid", f"The token was refused: {str(error)[:200]}.") from None
        # `not` also refuses an expiry that is NaN.
        if not lifetime <= issuer.max_token_seconds + _SKEW_SECONDS:
            limit = f"{issuer.max_token_seconds:,} seconds (max_token_seconds)"
            raise unauthenticated("token_invalid", f"The token is valid for longer than {limit}.")
        name = _claim(claims, issuer.caller_claim)
        if not isinstance(name, str | int):
            raise unauthenticated("token_invalid", f"The token has no claim {issuer.caller_claim!r}.")
        if issuer.caller_claim == "email" and claims.get("email_verified") in (False, "false"):
            raise unauthenticated("token_invalid", "The token's email address is not verified.")
        team = _claim(claims, issuer.team_claim) if issuer.team_claim else None
        groups = _texts(_claim(claims, issuer.groups_claim))
        return Person(
            token.source, str(name), team if isinstance(team, str) else _texts(team), groups, expires_at
        )

    def _recognize(self, text: str) -> ClaimedToken | None:
        if not _SHAPE.fullmatch(text):
            return None
        try:
            claims = jwt.decode(text, options={"verify_signature": False})
        except (jwt.PyJWTError, RecursionError):
            return None
        audiences = _texts(claims.get("aud"))
        tokens = [
            ClaimedToken(text, source, issuer.audience in audiences)
            for source, issuer in self._issuers.items()
            if issuer.issuer == claims.get("iss")
        ]
        return max(tokens, key=lambda token: token.is_for_us, default=None)

    async def _claims(self, text: str, issuer: IssuerSettings) -> dict[str, Any]:
        header = jwt.get_unverified_header(text)
        if header.get("alg") not in issuer.algorithms:
            raise jwt.InvalidAlgorithmError(f"it is not signed with {' or '.join(issuer.algorithms)}")
        kind = str(header.get("typ", "")).lower().removeprefix("application/")
        for key in await self._keys[_origin(issuer)].named(header.get("kid")):
            if key.algorithm not in (None, header["alg"]):
                continue  # RFC 8725, section 3.1.
            try:
                claims = jwt.decode(
                    text,
                    key.material,
                    issuer.algorithms,
                    {"require": ["exp"], "verify_exp": False},
                    audience=issuer.audience,
                    issuer=issuer.issuer,
                    leeway=_SKEW_SECONDS,
                )
            except (jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError):
                continue  # A key of another type is refused with a TypeError.
            # Logout tokens and other security events have our issuer, our audience and a person's name.
            if isinstance(claims.get("events"), dict) or (kind.endswith("+jwt") and kind not in _TYPES):
                raise jwt.InvalidTokenError("it is not an access token or an ID token")
            return claims
        raise jwt.InvalidSignatureError("none of the issuer's keys signed it")


def _origin(issuer: IssuerSettings) -> tuple[str, str | None]:
    return issuer.issuer, issuer.jwks_url


def _claim(claims: Any, name: str) -> Any:
    """Returns the claim of this name or, failing that, at this dotted path, such as realm_access.roles."""
    if name in claims:
        return claims[name]
    for step in name.split("."):
        claims = claims.get(step) if isinstance(claims, dict) else None
    return claims


def _texts(value: object) -> tuple[str, ...]:
    return tuple(item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str))


class _KeySet(msgspec.Struct):
    keys: list[dict[str, Any]]


class _Discovery(msgspec.Struct):
    issuer: str
    jwks_uri: str


class _PublicKey(NamedTuple):
    key_id: str | None
    # The only one that the key may be used with, if it names one.
    algorithm: str | None
    material: Any


class SigningKeys:
    """One issuer's public keys. They are renewed in the background, and outlast an outage of the issuer.

    PyJWT's own client blocks while it fetches, and forgets its keys when a fetch fails.
    """

    def __init__(self, issuer: IssuerSettings, fetch: Fetch, data_dir: Path) -> None:
        self._issuer, self._fetch = issuer, fetch
        origin = hashlib.sha256(f"{issuer.issuer} {issuer.jwks_url}".encode()).hexdigest()
        self._snapshot = data_dir / f"jwks-{origin[:16]}.json"
        self._keys: list[_PublicKey] = []
        with contextlib.suppress(OSError, ValueError):
            self._keys = _usable(self._snapshot.read_bytes())
        self.health = Health("issuer_lost", "issuer_back", issuer=issuer.issuer)
        self.poller = Poller(self._renew, GAP_SECONDS)
        self.poller.start()

    async def named(self, key_id: object) -> list[_PublicKey]:
        """Returns the keys with this id, or all if there is none. An unknown id may be a new key's."""
        if found := self._known(key_id):
            return found
        # An issuer that is down is asked again too, but nobody waits for it.
        was_asked = await self.poller.refresh(_PATIENCE_SECONDS if self.health.is_up else 0)
        found = self._known(key_id)
        if not (found or (was_asked and self.health.is_up)):
            message = (
                "Fairlead does not know this token's signing key, and cannot reach its issuer. Try again."
            )
            raise Rejection(503, "issuer_unavailable", message, {"retry-after": "5"})
        return found

    def _known(self, key_id: object) -> list[_PublicKey]:
        return [key for key in self._keys if key_id in (None, key.key_id)]

    async def _renew(self) -> float:
        try:
            document = await self._fetch(self._issuer.jwks_url or await self._discover())
            self._keys = _usable(document)
        except Exception as error:  # If the polling ended, no new key would ever arrive.
            self.health.failed(str(error))
            return 5 * GAP_SECONDS
        self.health.answered()
        with contextlib.suppress(OSError):
            await asyncio.to_thread(write_private, self._snapshot, document)
        return RENEW_SECONDS

    async def _discover(self) -> str:
        document = await self._fetch(f"{self._issuer.issuer.rstrip('/')}/.well-known/openid-configuration")
        found = msgspec.json.decode(document, type=_Discovery)
        if found.issuer != self._issuer.issuer:
            raise ValueError(f"it calls itself {found.issuer!r}, which is what `issuer` must be")
        if not is_safe_to_fetch(found.jwks_uri):
            raise ValueError("its jwks_uri is not an https:// URL")
        return found.jwks_uri


def _usable(document: bytes) -> list[_PublicKey]:
    """Returns the keys that check signatures. Raises ValueError."""
    keys = []
    for entry in msgspec.json.decode(document, type=_KeySet).keys:
        if entry.get("kty") != "oct" and entry.get("use") in (None, "sig"):
            with contextlib.suppress(jwt.PyJWTError):
                keys.append(_PublicKey(entry.get("kid"), entry.get("alg"), jwt.PyJWK(entry).key))
    if not keys:
        raise ValueError("it lists no public key for signatures")
    return keys
