"""The one way to name a saved session on a command line: a file, an id or --last."""

import argparse
import os

from fairlead.proxy.agents.files import read_saved
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.sessions.finding import Saved, agent_names, find_session, not_a_session, recognise


def add_agent_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--from", dest="source", type=str.lower, choices=agent_names(), help="only this agent's sessions"
    )


def add_session_arguments(parser: argparse.ArgumentParser, file: str = "a saved session") -> None:
    parser.add_argument(
        "session", nargs="?", metavar="FILE|ID", help=f"{file}, or a session's id; - for standard input"
    )
    add_agent_option(parser)
    parser.add_argument("--last", action="store_true", help="take the newest session of this folder")


def chosen(args: argparse.Namespace) -> Saved | str:
    """Returns the session that the arguments name, or the text of a file that is no session."""
    name = args.session
    if bool(name) == args.last:
        raise UserError("name one session: a file, an id or --last")
    # No id has a dot or a slash in it.
    if not name or not (name == "-" or {".", "/", os.sep} & set(name) or os.path.exists(name)):
        return find_session(args.source, name)
    text = read_saved(name)
    saved = recognise(name, text)
    if saved and args.source not in (None, saved.agent.name):
        raise UserError(f"{name} is a session of {saved.agent.title}, not of {args.source}")
    return saved or text


def chosen_session(args: argparse.Namespace) -> Saved:
    saved = chosen(args)
    if isinstance(saved, str):
        raise UserError(f"{args.session}: {not_a_session(saved)}")
    return saved
