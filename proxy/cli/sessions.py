"""`fairlead sessions`, and the one way to name a saved session: a file, an id or --last."""

import os
from argparse import ArgumentParser, Namespace
from datetime import datetime
from pathlib import Path

from fairlead.proxy.agents.files import read_saved
from fairlead.proxy.cli.output import as_json, table
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.records.readable import printable, size
from fairlead.proxy.sessions import Saved, agent_names, find_session, newest_first, recognise

_PROMPT_CHARS = 60


def configure_sessions(parser: ArgumentParser) -> None:
    _add_agent_option(parser)
    parser.add_argument("--json", action="store_true", help="print the list as JSON")


def run_sessions(args: Namespace) -> None:
    listed, rows = [], []
    for store, session in newest_first(args.source):
        agent, prompt = store.agent.name, session.prompt
        updated = datetime.fromtimestamp(session.updated).astimezone()
        listed.append(
            {
                "agent": agent,
                "id": session.id,
                "updated": updated.isoformat(timespec="seconds"),
                "bytes": session.size,
                "prompt": prompt,
                "file": session.file and str(session.file),
            }
        )
        if len(prompt) > _PROMPT_CHARS:
            prompt = prompt[: _PROMPT_CHARS - 1] + "…"
        rows.append((agent, session.id, f"{updated:%Y-%m-%d %H:%M}", size(session.size), prompt))
    if args.json:
        print(as_json(listed))
    elif rows:
        print(table(("AGENT", "ID", "UPDATED", "SIZE", "FIRST PROMPT"), rows))
    else:
        print(printable(f"No saved sessions for {Path.cwd()}."))


def _add_agent_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--from", dest="source", type=str.lower, choices=agent_names(), help="only this agent's sessions"
    )


def add_session_arguments(parser: ArgumentParser, file: str) -> None:
    parser.add_argument(
        "session", nargs="?", metavar="FILE|ID", help=f"{file}, or a session's id; - for standard input"
    )
    _add_agent_option(parser)
    parser.add_argument("--last", action="store_true", help="take the newest session of this folder")


def chosen(args: Namespace) -> Saved | str:
    """Returns the session that the arguments name, or the text of a file that is no session."""
    name = args.session
    if bool(name) == args.last:
        raise UserError("name one session: a file, an id or --last")
    # No id has a dot or a slash in it.
    is_file = name and (name == "-" or {".", "/", os.sep} & set(name) or os.path.exists(name))
    if not is_file:
        return find_session(args.source, name)
    text = read_saved(name)
    saved = recognise(name, text)
    if saved and args.source not in (None, saved.agent.name):
        raise UserError(f"{name} is a session of {saved.agent.title}, not of {args.source}")
    return saved or text
