"""One look at a page or at the API."""

from collections.abc import Mapping
from dataclasses import dataclass

from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.web.access import Viewer
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.settings import Settings


class NotFound(Exception):
    """Also what a viewer is told about another caller's record."""


@dataclass(frozen=True, slots=True)
class Visit:
    database: Database
    settings: Settings
    # None until someone has logged in.
    viewer: Viewer | None
    method: str
    # Below the root.
    path: str
    query: Mapping[str, str]
    origin: str
    # Where to come back to after logging in.
    here: str
    login_refused: bool = False

    @property
    def scoped(self) -> Mapping[str, str]:
        """The query, with a key's holder bound to its own records."""
        if self.viewer is None:
            raise PermissionError
        own = self.viewer.caller
        if own and self.query.get("caller", "").strip() not in ("", own):
            raise NotFound("a key sees only its own records")
        return {**self.query, "caller": own} if own else self.query

    @property
    def caller(self) -> str | None:
        return self.scoped.get("caller", "").strip() or None

    @property
    def reader(self) -> str:
        return self.viewer.name if self.viewer else ""

    def number(self, name: str, default: int, least: int, most: int) -> int:
        text = self.query.get(name) or str(default)
        if not (text.isascii() and text.isdigit() and len(text) < 10 and least <= int(text) <= most):
            raise UserError(f"{name} must be a whole number from {least} to {most}")
        return int(text)
