"""Who may look at the records, and the admin's token and login links."""

import contextlib
import hmac
import secrets
import sys
import time
from typing import TYPE_CHECKING, Any, NamedTuple

from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.records.private import secret_in, write_private

if TYPE_CHECKING:
    from aiohttp import web

ROOT = "/_fairlead"
SESSION_SECONDS = 7 * 86_400
_ORIGIN_FILE = "origin"


class Viewer(NamedTuple):
    """Someone who may read their own records and those of these teams, or else everyone's."""

    name: str
    teams: tuple[str, ...] = ()
    sees_all: bool = False

    @property
    def caller(self) -> str | None:
        """The only caller whose records they may read, if there is just one."""
        return None if self.sees_all or self.teams else self.name


ADMIN = Viewer("admin", sees_all=True)


class Login(NamedTuple):
    viewer: Viewer
    # What a session keeps, as JSON, to ask at each visit whether it still holds. It is no credential.
    proof: dict[str, Any]


class Visitors:
    """Knows everyone but the admin. Each call gives None for someone who is not let in, as all do here."""

    async def log_in(self, secret: str) -> Login | None:
        return None

    async def resume(self, proof: dict[str, Any]) -> Viewer | None:
        return None

    async def vouched_for(self, request: "web.Request") -> Viewer | None:
        """Returns the person whom single sign-on names in the request's headers."""
        return None

    def address_of(self, request: "web.Request") -> str | None:
        """Returns the client's address, also behind a configured proxy."""
        return request.remote


def admin_token(settings: Settings) -> str:
    if settings.admin_token and (token := settings.admin_token.get_secret_value().strip()):
        return token
    try:
        return secret_in(settings.data_dir / "admin-token")
    except OSError as error:
        raise UserError(f"cannot keep an admin token in {settings.data_dir}: {error.strerror}") from None


def login_link(settings: Settings, origin: str, seconds: int) -> str:
    """It holds a pass that expires and works once, since URLs end up in histories and access logs."""
    body = f"{int(time.time()) + seconds:x}.{secrets.token_hex(8)}"
    signed = signature(admin_token(settings), f"link {body}")
    return f"{origin.rstrip('/')}{ROOT}/?token={body}.{signed}"


def announce(settings: Settings, origin: str) -> str:
    """Returns what `serve` says about the pages. Only a terminal gets the link that logs in."""
    with contextlib.suppress(OSError):
        write_private(settings.data_dir / _ORIGIN_FILE, origin.encode())
    if sys.stderr.isatty():
        with contextlib.suppress(UserError):
            return f"See what was changed:\n  {login_link(settings, origin, SESSION_SECONDS)}\n"
    return f"See what was changed at {origin}{ROOT}/ (`fairlead audit open` logs you in)\n"


def last_origin(settings: Settings) -> str | None:
    try:
        return (settings.data_dir / _ORIGIN_FILE).read_text()
    except OSError:
        return None


def expiry_of_pass(offered: str, token: str) -> int | None:
    """Returns None unless this token made the pass and it is live. Only the store knows if it was used."""
    body, _, signed = offered.rpartition(".")
    if "." not in body or not same(signed, signature(token, f"link {body}")):
        return None
    expiry = int(body.partition(".")[0], 16)
    return expiry if expiry > time.time() else None


def signature(token: str, text: str) -> str:
    return hmac.digest(_bytes(token), _bytes(text), "sha256")[:16].hex()


def same(one: str, other: str) -> bool:
    return hmac.compare_digest(_bytes(one), _bytes(other))


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
