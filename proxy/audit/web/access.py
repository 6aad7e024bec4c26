"""Who may look: the holder of the admin token, and the holder of a key at its own records."""

import contextlib
import hmac
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.records.private import secret_in, write_private

ROOT = "/_fairlead"
SESSION_SECONDS = 7 * 86_400
_ORIGIN_FILE = "origin"

# The caller that a credential names, or None if it is no live key.
KeyHolder = Callable[[str], Awaitable[str | None]]
Purpose = Literal["link", "session"]


@dataclass(frozen=True, slots=True)
class Viewer:
    # None for the admin, who sees every caller's records.
    caller: str | None = None

    @property
    def name(self) -> str:
        return self.caller or "admin"


def admin_token(settings: Settings) -> str:
    if settings.admin_token and (token := settings.admin_token.get_secret_value().strip()):
        return token
    try:
        return secret_in(settings.data_dir / "admin-token")
    except OSError as error:
        raise UserError(f"cannot keep an admin token in {settings.data_dir}: {error.strerror}") from None


def login_link(settings: Settings, origin: str, seconds: int) -> str:
    """It holds a pass that expires, since URLs end up in histories and access logs."""
    return f"{origin.rstrip('/')}{ROOT}/?token={make_pass(admin_token(settings), 'link', seconds)}"


def announce(settings: Settings, origin: str) -> str:
    """What `serve` says about the pages. Only a terminal gets the link that logs in, never a log."""
    with contextlib.suppress(OSError):
        write_private(settings.data_dir / _ORIGIN_FILE, origin.encode())
    if sys.stderr.isatty():
        with contextlib.suppress(UserError):
            return f"See what was changed:\n  {login_link(settings, origin, SESSION_SECONDS)}\n"
    return f"See what was changed at {origin}{ROOT}/ (`fairlead audit open` logs you in)\n"


def last_origin(settings: Settings) -> str:
    try:
        return (settings.data_dir / _ORIGIN_FILE).read_text()
    except OSError:
        raise UserError(f"no proxy has run in {settings.data_dir}. Give its --data-dir, or --url.") from None


def make_pass(token: str, purpose: Purpose, seconds: int) -> str:
    return _signed(token, purpose, f"{int(time.time()) + seconds:x}")


def is_admin(offered: str, token: str, purpose: Purpose) -> bool:
    """True for the token itself, and for a live pass that was made from it for this purpose."""
    expiry = offered.partition(".")[0]
    return _same(offered, token) or (
        _same(offered, _signed(token, purpose, expiry)) and int(expiry, 16) > time.time()
    )


def _signed(token: str, purpose: Purpose, expiry: str) -> str:
    return f"{expiry}.{hmac.digest(_bytes(token), _bytes(f'{purpose} {expiry}'), 'sha256')[:16].hex()}"


def _same(one: str, other: str) -> bool:
    return hmac.compare_digest(_bytes(one), _bytes(other))


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
