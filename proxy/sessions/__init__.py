"""Finds agents' saved sessions by their file, id or age. `copying` repairs and converts them.

Each agent's own format is in its package under `agents`.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from fairlead.proxy.agents import AGENTS, installed
from fairlead.proxy.agents.files import read_rows, read_saved, syntax_error
from fairlead.proxy.agents.program import Program
from fairlead.proxy.agents.saved import Listed, SavedSessions, Session
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.records.readable import printable
from fairlead.sanitizers.bounds import UnreadableRequest


@dataclass(frozen=True, slots=True)
class Saved:
    # Its file, or its id if it has none.
    name: str
    store: SavedSessions
    session: Session
    # The numbers of the lines that are no JSON object.
    skipped: tuple[int, ...]

    @property
    def agent(self) -> Program:
        return self.store.agent


def agent_names() -> list[str]:
    """Names the agents whose sessions Fairlead can read."""
    return [name for name, kind in AGENTS.items() if kind.store]


def known_agents() -> str:
    *others, last = (AGENTS[name].title for name in agent_names())
    return f"{', '.join(others)} or {last}"


def stores(name: str | None = None) -> list[SavedSessions]:
    """Returns this agent's store, or every agent's."""
    agents = map(installed, [name] if name else AGENTS)
    return [agent.store(agent) for agent in agents if agent.store]


def recognise(name: str, text: str) -> Saved | None:
    rows = read_rows(text)
    for store in stores():
        try:
            session = store.open(rows)
        except (UserError, UnreadableRequest) as error:
            raise UserError(f"{name}: {error}") from None
        if session and not session.entries:
            raise UserError(f"{name}: the session has no messages")
        if session:
            return Saved(name, store, session, tuple(row.number for row in rows if not row.fields))
    return None


def not_a_session(text: str) -> str:
    return syntax_error(text) or f"this is not a session of {known_agents()}"


def newest_first(agent: str | None, prefix: str = "") -> Iterator[tuple[SavedSessions, Listed]]:
    """Yields this folder's sessions whose ids start so, with their first prompts."""
    found = []
    for store in stores(agent):
        try:
            found += [(store, session) for session in store.sessions() if session.id.startswith(prefix)]
        except (UserError, OSError) as error:
            warning = f"fairlead: some of {store.agent.name}'s sessions are not listed: {error}"
            print(*map(printable, warning.splitlines()), sep="\n", file=sys.stderr)
    # An agent may go on with a session in a new file, and then resumes the newest.
    seen = set()
    for store, session in sorted(found, key=lambda pair: pair[1].updated, reverse=True):
        if (store, session.id) not in seen and (prompt := store.first_prompt(session)) is not None:
            seen.add((store, session.id))
            yield store, replace(session, prompt=prompt)


def find_session(agent: str | None, id: str | None) -> Saved:
    """Finds the session with this id, or with the start of it, or else this folder's newest."""
    nobody_has = f"{AGENTS[agent].title} has no" if agent else "no agent has a"
    matches = newest_first(agent, id or "")
    if newest := next(matches, None):
        if id and (others := len(list(matches))):
            raise UserError(f"{others + 1} sessions start with {id}. Give more of the id.")
        store, session = newest
        return _opened(store, session.id, session.file or store.find(session.id) or "")
    if not id:
        raise UserError(f"{nobody_has} session for {Path.cwd()}")
    for store in stores(agent):
        if source := store.find(id):
            return _opened(store, id, source)
    raise UserError(
        f"cannot read {id}: there is no such file, and {nobody_has} session {id}. "
        "`fairlead sessions` lists this folder's."
    )


def _opened(store: SavedSessions, id: str, source: Path | str) -> Saved:
    name, text = (str(source), read_saved(source)) if isinstance(source, Path) else (id, source)
    try:
        if saved := recognise(name, text):
            return saved
    except UserError as error:
        raise store.agent.error(str(error)) from None
    raise store.agent.error(f"{name}: {not_a_session(text)}")
