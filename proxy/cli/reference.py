"""The commands in which Fairlead describes itself: `config`, `rules` and `completion`."""

import argparse
import json
import shutil
import textwrap
from argparse import ArgumentParser, Namespace

from fairlead.proxy.cli import COMMANDS, build_parser
from fairlead.proxy.cli.options import add_proxy_options, given
from fairlead.proxy.cli.output import as_json, table
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.files import user_config
from fairlead.proxy.records.readable import printable


def configure_config(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    show = actions.add_parser("show", help="print each setting in force, and where it came from")
    add_proxy_options(show)
    show.add_argument("--json", action="store_true", help="print JSON")
    check = actions.add_parser("check", help="load the config as `serve` would, and show its routes")
    check.add_argument("file", nargs="?", metavar="FILE", help="default: the file that `serve` would read")
    check.add_argument("--config", metavar="FILE", help="the same as FILE")
    actions.add_parser("schema", help="print the config file's JSON Schema")


def run_config(args: Namespace) -> None:
    from fairlead.proxy.config.settings import json_schema

    if args.action == "show":
        _show_config(args)
    elif args.action == "check":
        _check_config(args.file or args.config)
    else:
        print(as_json(json_schema()))


def _show_config(args: Namespace) -> None:
    from fairlead.proxy.config.loading import settings_in_force
    from fairlead.proxy.config.settings import Settings

    found = settings_in_force(args.config, given(args, Settings.model_fields))
    if args.json:
        print(as_json({"file": args.config, "settings": [setting._asdict() for setting in found]}))
        return
    rows = [
        (key, source, "-" if value is None else json.dumps(value, ensure_ascii=False))
        for key, value, source in found
    ]
    title = f"The config file is {args.config}." if args.config else _no_file()
    print(printable(title), table(("SETTING", "FROM", "VALUE"), rows), sep="\n\n")


def _check_config(file: str | None) -> None:
    from fairlead.proxy.config.loading import load_settings
    from fairlead.proxy.config.routes import build_routes, describe_routes
    from fairlead.proxy.server.network import trusted_authorities

    if not file:
        raise UserError(f"name the file to check. {_no_file()}")
    settings = load_settings(file)
    routes = build_routes(settings)
    trusted_authorities(settings.ca_bundle)
    print(f"{file} is valid.\n\n{describe_routes(routes)}")


def _no_file() -> str:
    own = user_config()
    return f"There is no config file at {own}." if own else "There is no config file."


def configure_rules(parser: ArgumentParser) -> None:
    parser.add_argument(
        "text", nargs="?", default="", help="only the rules for this name, or this error of a provider's"
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print a JSON list")
    form.add_argument("--markdown", action="store_true", help="print the whole reference page")


def run_rules(args: Namespace) -> None:
    from fairlead.sanitizers.rules import reference

    if args.markdown:
        print(reference.markdown(), end="")
        return
    wanted = args.text.lower()
    entries = [
        entry
        for entry in reference.entries()
        if wanted in "\n".join((entry.name, entry.summary, *entry.errors)).lower()
    ]
    if not entries:
        # A whole error has its own ids and numbers in it.
        quoting = reference.rules_that_quote(args.text)
        entries = [entry for entry in reference.entries() if entry.name in quoting]
    if not entries:
        raise UserError(f"no rule mentions {args.text!r}. Try a few words of the provider's error.")
    if args.json:
        print(as_json([entry._asdict() for entry in entries]))
        return
    width = max(40, min(shutil.get_terminal_size().columns, 110))
    for entry in entries:
        print(f"{entry.name}  ({entry.when}; {', '.join(entry.dialects)})")
        print(textwrap.fill(entry.summary, width, initial_indent="    ", subsequent_indent="    "))
        if wanted:
            for error in entry.errors:
                print(f"    > {error}")


def configure_completion(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell to print a script for")


def run_completion(args: Namespace) -> None:
    """The script is static, so a press of Tab does not wait for Python."""
    import shtab

    parser = build_parser(COMMANDS)
    _describe_values(parser)
    print(shtab.complete(parser, args.shell))


def _describe_values(parser: ArgumentParser) -> None:
    """Tells shtab what each argument takes, which its metavar shows."""
    import shtab

    from fairlead.proxy.agents import AGENTS

    for action in parser._actions:
        metavar = str(action.metavar)
        if isinstance(action, argparse._SubParsersAction):
            for inner in action.choices.values():
                _describe_values(inner)
        elif metavar in ("FILE", "FILE|ID", "PATH", "DIR"):
            action.complete = shtab.DIRECTORY if metavar == "DIR" else shtab.FILE  # type: ignore[attr-defined]
        elif action.nargs == argparse.REMAINDER:
            action.choices, action.nargs = list(AGENTS), None
        elif "|" in metavar:
            action.choices = metavar.split("|")
