"""A gateway key: how its secret looks, and what it entitles its holder to."""

import hashlib
import re
import secrets
from dataclasses import dataclass
from typing import Literal

PREFIX = "flk_"
# Fixed length and alphabet, so that a secret scanner can find one.
SHAPE = re.compile(PREFIX + "[0-9a-f]{48}")
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}")

State = Literal["active", "expired", "revoked"]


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

    def state(self, now: float) -> State:
        if self.revoked_at is not None:
            return "revoked"
        return "expired" if self.expires_at is not None and self.expires_at <= now else "active"

    def allows(self, route: str) -> bool:
        return self.routes is None or route in self.routes


def new_secret() -> str:
    return PREFIX + secrets.token_hex(24)


def digest_of(secret: str) -> str:
    """A secret is 192 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
