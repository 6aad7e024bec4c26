"""Who is calling: what a source of single sign-on says of a person, and what the config makes of that."""

from dataclasses import dataclass
from typing import Protocol

from aiohttp import web
from multidict import CIMultiDict

from fairlead.proxy.config.people import canonical_name
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.records.record import RequestRecord
from fairlead.proxy.wire.errors import Rejection

# Well under what the store cuts a name to, so that two people never share a stored name.
_LONGEST_NAME = 256


class IncomingRequest(Protocol):
    """What the gate needs to know of a request. The server's `Exchange` provides it."""

    request: web.Request
    record: RequestRecord
    path: str
    # `query` and `headers` go upstream as the gate leaves them.
    query: str
    headers: CIMultiDict[str]
    # Whether it carries the key of another Fairlead gateway.
    has_foreign_key: bool


@dataclass(frozen=True, slots=True)
class Caller:
    """Someone whom the gateway knows, by a key or through single sign-on."""

    # A key's name has no colon. Everyone else is called SOURCE:NAME, so nobody can pass for another.
    name: str
    # The first is the one whose limits apply, and that records name.
    teams: tuple[str, ...] = ()
    # None allows every route, or every model.
    routes: tuple[str, ...] | None = None
    models: tuple[str, ...] | None = None
    # None leaves a limit to the settings, and 0 lifts it.
    requests_per_minute: int | None = None
    concurrent_streams: int | None = None
    # Whose records it may read, besides its own.
    reads_teams: tuple[str, ...] = ()
    reads_all: bool = False

    @property
    def team(self) -> str | None:
        return self.teams[0] if self.teams else None

    def __str__(self) -> str:
        return f"The caller {self.name!r}" if ":" in self.name else f"The Fairlead key {self.name!r}"


@dataclass(frozen=True, slots=True)
class Person:
    """What a source has vouched for. It may have expired."""

    source: str
    name: str
    # The team's name, or a list in which the configured teams count.
    team: str | tuple[str, ...] | None = None
    groups: tuple[str, ...] = ()
    expires_at: float | None = None


def caller_of(person: Person, settings: Settings) -> Caller:
    """Names the person and their rights. `Gate.check_person` says whether they come in. Raises Rejection."""
    source = settings.sources.get(person.source)
    if source is None or not _is_name(person.name):
        rule = f"1 to {_LONGEST_NAME} printable characters"
        raise unauthenticated("identity_invalid", f"{person.source!r} gave no usable name: it takes {rule}.")
    if isinstance(person.team, tuple):
        teams = tuple(team for team in settings.teams if team in person.team)
    else:
        teams = (person.team,) if person.team and _is_name(person.team) else ()
    groups, readers = set(person.groups), source.team_reader_groups
    if not isinstance(readers, dict):
        # A plain list grants "their own team", which names none for someone who is in several.
        readers = {teams[0]: readers} if len(teams) == 1 else {}
    return Caller(
        canonical_name(f"{person.source}:{person.name}"),
        teams,
        source.allowed_routes,
        reads_teams=tuple(team for team, granted in readers.items() if groups.intersection(granted)),
        reads_all=not groups.isdisjoint(source.admin_groups),
    )


def unauthenticated(code: str, message: str) -> Rejection:
    return Rejection(401, code, message, {"www-authenticate": 'Bearer realm="Fairlead"'})


def _is_name(text: str) -> bool:
    return 0 < len(text) <= _LONGEST_NAME and text.isprintable() and text == text.strip()
