"""A gateway key: how its secret looks, what it entitles its holder to, and how it is found in a request."""

import hashlib
import re
import secrets
from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import unquote

from multidict import CIMultiDict

from fairlead.proxy.wire.credentials import KEY_HEADERS, KEY_PARAMETERS

PREFIX = "flk_"
# Fixed length and alphabet, so that a secret scanner can find one.
SHAPE = re.compile(PREFIX + "[0-9a-f]{48}")
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}")
HEADER = "x-fairlead-key"
_PROTOCOLS = "sec-websocket-protocol"
# Where a credential belongs, a damaged key is ours too. It may be a SigV4 signature's access key id.
_AS_CREDENTIAL = re.compile(rf"(?:^|[\s=\"'])({PREFIX}[^\s/,\"']*)")
# A blocked person is a row of the keys table, and so reaches every replica as a revocation does.
# Its digest is this and the caller's name, which no secret hashes to.
BLOCKED = "blocked:"

KeyState = Literal["active", "expired", "revoked", "blocked"]


@dataclass(frozen=True, slots=True)
class Key:
    """Times are seconds since the epoch. A limit of None leaves it to the settings, and 0 lifts it."""

    name: str
    digest: str
    created_at: float
    team: str | None = None
    # None allows every route.
    routes: tuple[str, ...] | None = None
    expires_at: float | None = None
    revoked_at: float | None = None
    requests_per_minute: int | None = None
    concurrent_streams: int | None = None
    # Shell-style patterns. None allows every model.
    models: tuple[str, ...] | None = None
    # The secret from before the last rotation, and until when it works.
    previous_digest: str | None = None
    previous_until: float | None = None
    last_used_at: float | None = None

    def state(self, now: float) -> KeyState:
        if self.digest.startswith(BLOCKED):
            return "blocked"
        if self.revoked_at is not None:
            return "revoked"
        return "expired" if self.expires_at is not None and self.expires_at <= now else "active"

    def by_digest(self) -> dict[str, "Key"]:
        """Lists the key under each of its secrets. Under the previous one, it expires with the overlap."""
        if self.previous_digest is None or self.previous_until is None:
            return {self.digest: self}
        until = min(self.previous_until, self.expires_at or self.previous_until)
        return {self.digest: self, self.previous_digest: replace(self, expires_at=until)}


def new_secret() -> str:
    return PREFIX + secrets.token_hex(24)


def digest_of(secret: str) -> str:
    """A secret is 192 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def take_key(headers: CIMultiDict[str], query: str) -> tuple[str | None, str]:
    """Returns the key and the query without it. Whatever holds a key of ours is removed from `headers`."""
    found = [value for value in headers.popall(HEADER, ()) if value]
    if PREFIX in "".join(headers.values()):
        found += _take_from_headers(headers)
    if query and PREFIX in unquote(query):
        pairs = [(pair, _key_in(unquote(pair))) for pair in query.split("&")]
        found += [key for _, key in pairs if key]
        query = "&".join(pair for pair, key in pairs if not key)
    return next(iter(found), None), query


def _take_from_headers(headers: CIMultiDict[str]) -> list[str]:
    found: list[str] = []
    for name in dict.fromkeys(name.lower() for name, value in headers.items() if PREFIX in value):
        for value in headers.popall(name):
            keys = (name in KEY_HEADERS and _AS_CREDENTIAL.findall(value)) or SHAPE.findall(value)
            found += keys
            if not keys:
                headers.add(name, value)
            elif name == _PROTOCOLS:
                # A browser can't set headers on a WebSocket, so it lists its key among the protocols.
                others = [protocol for protocol in value.split(",") if PREFIX not in protocol]
                if others:
                    headers.add(name, ",".join(others).strip())
    return found


def _key_in(pair: str) -> str | None:
    name, _, value = pair.partition("=")
    if whole := SHAPE.search(pair):
        return whole[0]
    return value if name in KEY_PARAMETERS and value.startswith(PREFIX) else None
