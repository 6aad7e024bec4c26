"""Gives the agent the recall tool for one run, where that does no harm."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from fairlead.proxy.agents.agent import Agent, Launch, NoRecall, RecallServer
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.mcp.ticket import Ticket
from fairlead.proxy.records.private import write_private

_SESSIONS_KEPT = 2000


@contextlib.contextmanager
def with_recall(
    agent: Agent, launch: Launch, settings: Settings, ticket: Ticket, explain: Callable[[str], None]
) -> Iterator[Launch]:
    """Yields the launch with the tool added, or as it is. `explain` hears why the tool is left off."""
    if not agent.asks_a_model:
        yield launch
        return
    # -P: the user's project may have modules named as ours are.
    command = [sys.executable, "-P", "-m", "fairlead.proxy.cli", "mcp", "--run"]
    ledger = settings.data_dir / "runs/sessions-with-recall"
    with contextlib.ExitStack() as stack:
        try:
            if not settings.keeps_originals:
                raise NoRecall("the audit store keeps no originals")
            if settings.mode == "report":
                raise NoRecall("report mode leaves every request as it is")
            if (resumed := agent.session_bound_to_its_tools()) and resumed not in _read(ledger):
                raise NoRecall("this session ran without it, and a new tool would void its reasoning")
            agent.add_recall(launch, RecallServer(command, ticket.file, stack))
            stack.callback(_note_sessions, agent, ledger, time.time())
        except NoRecall as cause:
            explain(str(cause))
        yield launch


def _read(ledger: Path) -> list[str]:
    try:
        return ledger.read_text(errors="replace").split()
    except OSError:
        return []


def _note_sessions(agent: Agent, ledger: Path, start: float) -> None:
    """The sessions that ran with the tool must have it when they are resumed."""
    if used := [session for session, updated in agent.saved_sessions().items() if updated >= start]:
        known = [session for session in _read(ledger) if session not in used]
        with contextlib.suppress(OSError):
            write_private(ledger, "\n".join([*known, *used][-_SESSIONS_KEPT:]).encode())
