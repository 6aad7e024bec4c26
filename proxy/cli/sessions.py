"""`fairlead sessions`: the agents' saved sessions for this folder."""

import argparse
import json
from datetime import datetime
from pathlib import Path

from fairlead.proxy.agents.saved import Listed
from fairlead.proxy.cli.choosing import add_agent_option
from fairlead.proxy.cli.report import printable, table
from fairlead.proxy.records.readable import size
from fairlead.proxy.sessions.finding import newest_first

_PROMPT_CHARS = 60


def configure(parser: argparse.ArgumentParser) -> None:
    add_agent_option(parser)
    parser.add_argument("--json", action="store_true", help="print the list as JSON")


def run(args: argparse.Namespace) -> int:
    sessions = [(store.agent.name, session) for store, session in newest_first(args.source)]
    if args.json:
        print(json.dumps([_as_json(*session) for session in sessions], indent=2))
    elif sessions:
        print(
            table(
                ("AGENT", "ID", "UPDATED", "SIZE", "FIRST PROMPT"),
                [_as_row(*session) for session in sessions],
            )
        )
    else:
        print(printable(f"No saved sessions for {Path.cwd()}."))
    return 0


def _as_json(agent: str, session: Listed) -> dict[str, str | int | None]:
    return {
        "agent": agent,
        "id": session.id,
        "updated": datetime.fromtimestamp(session.updated).astimezone().isoformat(timespec="seconds"),
        "bytes": session.size,
        "prompt": session.prompt,
        "file": str(session.file) if session.file else None,
    }


def _as_row(agent: str, session: Listed) -> tuple[str, ...]:
    prompt = (
        session.prompt if len(session.prompt) <= _PROMPT_CHARS else session.prompt[: _PROMPT_CHARS - 1] + "…"
    )
    return (
        agent,
        session.id,
        f"{datetime.fromtimestamp(session.updated):%Y-%m-%d %H:%M}",
        size(session.size),
        prompt,
    )
