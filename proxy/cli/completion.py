"""`fairlead completion`. The script is static, so a press of Tab does not wait for Python."""

import argparse

import shtab

from fairlead.proxy.cli import COMMANDS, build_parser

_PATHS = {"FILE": shtab.FILE, "FILE|ID": shtab.FILE, "PATH": shtab.FILE, "DIR": shtab.DIRECTORY}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell to print a script for")


def run(args: argparse.Namespace) -> int:
    parser = build_parser(COMMANDS)
    _describe_values(parser)
    print(shtab.complete(parser, args.shell))
    return 0


def _describe_values(parser: argparse.ArgumentParser) -> None:
    """Tell shtab what each argument takes, which its metavar shows."""
    from fairlead.proxy.agents.registry import AGENTS

    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for inner in action.choices.values():
                _describe_values(inner)
        elif (metavar := str(action.metavar)) in _PATHS:
            action.complete = _PATHS[metavar]  # type: ignore[attr-defined]
        elif metavar == "AGENT" and action.nargs == argparse.REMAINDER:
            action.choices, action.nargs = list(AGENTS), None
        elif "|" in metavar:
            action.choices = metavar.split("|")
