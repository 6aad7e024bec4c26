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
    # Whether the viewer has a session to log out of.
    in_session: bool = False
    # Whether the viewer could not be looked up.
    store_down: bool = False
    # False where a command serves the pages alone.
    is_a_proxy: bool = True

    @property
    def scoped(self) -> Mapping[str, str]:
        """Returns the query, which may ask only for a caller and a team that the viewer may read."""
        if self.viewer is None:
            raise PermissionError
        own, teams = self.viewer.caller, self.viewer.teams
        if own and self.query.get("caller", "").strip() not in ("", own):
            raise NotFound(f"you may see only the records of {own}")
        if teams and self.query.get("team", "").strip() not in ("", *teams):
            raise NotFound(f"you may see only the records of {', '.join(teams)}")
        return {**self.query, "caller": own} if own else self.query

    @property
    def caller(self) -> str | None:
        return self.scoped.get("caller", "").strip() or None

    @property
    def team(self) -> str | None:
        return self.scoped.get("team", "").strip() or None

    @property
    def reader(self) -> str:
        return self.viewer.name if self.viewer else ""

    def number(self, name: str, default: int, least: int, most: int) -> int:
        text = self.query.get(name) or str(default)
        if not (text.isascii() and text.isdigit() and len(text) < 10 and least <= int(text) <= most):
            raise UserError(f"{name} must be a whole number from {least} to {most}")
        return int(text)
