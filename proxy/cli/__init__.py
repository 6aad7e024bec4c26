"""The command line. A command is two functions, `configure_NAME(parser)` and `run_NAME(args)`.

The second may return an exit status. Only the chosen command's module is imported.
"""

import difflib
import importlib
import os
import sys
from argparse import ArgumentParser
from collections.abc import Container, Sequence
from typing import Any

from fairlead.proxy.audit.db.database import StoreError
from fairlead.proxy.children import start_quickly
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.files import config_in_force

# Each command's module and summary.
COMMANDS = {
    "run": ("run", "run an agent, or any program, through a proxy of its own"),
    "serve": ("serving", "start the proxy"),
    "audit": ("audit", "see what was changed in each request, and get the originals back"),
    "lessons": ("audit", "list or forget what providers' refusals have taught"),
    "keys": ("keys", "create, list, change and revoke the keys of a shared gateway"),
    "rules": ("reference", "list the repairs, or find the one for an error"),
    "mcp": ("mcp", "serve the recall and view_image tools to an agent"),
    "check": ("repairing", "show what would be repaired in a saved request or session"),
    "replay": ("replay", "show what a budget would have saved and hidden in a saved session"),
    "convert": ("repairing", "carry a saved session over to another agent"),
    "sessions": ("sessions", "list the agents' saved sessions for this folder"),
    "status": ("status", "say in one line what the current conversation has lost"),
    "service": ("service", "run the proxy at login"),
    "env": ("serving", "print the settings that point an agent at a running proxy"),
    "doctor": ("serving", "check the config, the port, the upstreams and where each agent points"),
    "config": ("reference", "show the settings in force, check a config file, or print its JSON Schema"),
    "completion": ("reference", "print a script that completes commands and flags in your shell"),
}


def build_parser(wanted: Container[str]) -> ArgumentParser:
    """Returns a parser that lists every command, and has the arguments of the wanted ones."""
    parser = ArgumentParser(
        prog="fairlead",
        description="A proxy that repairs and fits AI agents' requests, so that no conversation dies.",
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, (module_name, summary) in COMMANDS.items():
        subparser = add_command(commands, name, summary)
        if name in wanted:
            module = importlib.import_module(f"{__name__}.{module_name}")
            getattr(module, f"configure_{name}")(subparser)
            subparser.set_defaults(handler=getattr(module, f"run_{name}"), config=None)
    return parser


def add_command(commands: Any, name: str, summary: str) -> ArgumentParser:
    """Adds a command whose summary is both its line in the list and the top of its own help."""
    parser: ArgumentParser = commands.add_parser(
        name, help=summary, description=summary[0].upper() + summary[1:]
    )
    return parser


def main(words: Sequence[str] | None = None) -> int:
    """Runs a command. Without `words`, it is this process's own."""
    if words is None:
        words = sys.argv[1:]
        start_quickly()
    chosen = words[0] if words else ""
    parser = build_parser({chosen})
    if chosen not in COMMANDS and (near := difflib.get_close_matches(chosen, COMMANDS, 1)):
        parser.error(f"no command {chosen!r}. Did you mean {near[0]!r}?")
    try:
        args = parser.parse_args(words)
        if chosen not in COMMANDS:
            print(_version() if args.version else parser.format_help().rstrip())
            return 0
        args.config = config_in_force(args.config)
        status = args.handler(args)
        sys.stdout.flush()
    except (UserError, StoreError) as error:
        print(f"fairlead: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has left, as `head` does. Python flushes once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status or 0


def _version() -> str:
    from importlib.metadata import version

    return f"fairlead {version('fairlead')}"
