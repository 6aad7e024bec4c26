"""The command line. Each command is a module with `configure(parser)` and `run(args) -> int`."""

import argparse
import difflib
import importlib
import os
import sys
from collections.abc import Container, Sequence

from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.files import config_in_force

# Only the chosen command's module is imported.
COMMANDS = {
    "run": "run an agent, or any program, through a proxy of its own",
    "serve": "start the proxy",
    "audit": "see what was changed in each request, and get the originals back",
    "lessons": "list or forget what providers' refusals have taught",
    "keys": "create, list, change and revoke the keys of a shared gateway",
    "rules": "list the repairs, or find the one for an error",
    "mcp": "serve the recall and view_image tools to an agent",
    "check": "show what would be repaired in a saved request or session",
    "replay": "show what a budget would have saved and hidden in a saved session",
    "convert": "carry a saved session over to another agent",
    "sessions": "list the agents' saved sessions for this folder",
    "status": "say in one line what the current conversation has lost",
    "service": "run the proxy at login",
    "env": "print the settings that point an agent at a running proxy",
    "doctor": "check the config, the port, the upstreams and where each agent points",
    "config": "show the settings in force, check a config file, or print its JSON Schema",
    "completion": "print a script that completes commands and flags in your shell",
}


def build_parser(wanted: Container[str]) -> argparse.ArgumentParser:
    """Returns a parser with the arguments of the wanted commands. If none is wanted, it lists them all."""
    parser = argparse.ArgumentParser(
        prog="fairlead",
        description="A proxy that repairs and fits AI agents' requests, so that no conversation dies.",
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    chosen = {name: summary for name, summary in COMMANDS.items() if name in wanted}
    for name, summary in (chosen or COMMANDS).items():
        subparser = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:])
        if chosen:
            importlib.import_module(f"{__name__}.{name}").configure(subparser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    chosen = words[0] if words else ""
    parser = build_parser({chosen})
    if chosen not in COMMANDS:
        return _without_command(parser, words)
    try:
        args = parser.parse_args(words)
        args.config = config_in_force(getattr(args, "config", None))
        status: int = importlib.import_module(f"{__name__}.{chosen}").run(args)
        sys.stdout.flush()
    except UserError as error:
        print(f"fairlead: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has left, as `head` does. Python flushes once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


def _without_command(parser: argparse.ArgumentParser, words: list[str]) -> int:
    if words and (near := difflib.get_close_matches(words[0], COMMANDS, 1)):
        parser.error(f"no command {words[0]!r}. Did you mean {near[0]!r}?")
    if parser.parse_args(words).version:
        from importlib.metadata import version

        print(f"fairlead {version('fairlead')}")
    else:
        parser.print_help()
    return 0
