"""The flags of `fairlead audit` and `fairlead lessons`, which work on the audit store."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from fairlead.proxy.cli import add_command
from fairlead.proxy.cli.options import add_config_options

LESSON_FILTERS = ("route", "model", "caller", "conversation", "kind")


def configure_audit(parser: ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *, filters: bool = False, json: bool = True) -> ArgumentParser:
        subparser = add_command(commands, name, summary)
        if filters:
            _add_filters(subparser)
        if json:
            subparser.add_argument("--json", action="store_true", help="print JSON")
        add_config_options(subparser)
        return subparser

    _add_limit(command("list", "list requests, newest first", filters=True), 20)

    show = command("show", "show one request, and every change made to it")
    show.add_argument("id", metavar="ID", help="its id, or the start of it")

    _add_limit(command("tail", "print requests as they are stored", filters=True), 10)

    stats = command("stats", "add up conversations, costs, cache misses and changes", filters=True)
    stats.add_argument(
        "--by",
        metavar="team|caller|model|route|day|conversation",
        help="a row for each, the most costly first",
    )
    stats.add_argument("--csv", action="store_true", help="with --by, print CSV")

    export = command("export", "write records as JSON lines or CSV, oldest first", filters=True, json=False)
    export.add_argument("--format", choices=("jsonl", "csv"), help="default: by FILE's ending, or jsonl")
    export.add_argument(
        "--json", dest="format", action="store_const", const="jsonl", help="same as --format jsonl"
    )
    export.add_argument("--changes", action="store_true", help="a row for each new change, not each request")
    export.add_argument("--output", "-o", metavar="FILE", help="default: stdout")

    original = command("original", "print what stood in a change's place, byte for byte", json=False)
    original.add_argument("hash", metavar="HASH", help="its hash, or the 12 digits that a placeholder quotes")
    original.add_argument("--caller", help="look only among this caller's")
    original.add_argument("--file", action="store_true", help="decode the first image or document in it")
    original.add_argument("--output", "-o", metavar="FILE", help="default: stdout")

    sent = command("sent", "print the body that the provider got, byte for byte", json=False)
    sent.add_argument("id", metavar="ID", help="the request's id, or the start of it")
    sent.add_argument("--patch", action="store_true", help="print a JSON Patch on the agent's body instead")
    sent.add_argument("--output", "-o", metavar="FILE", help="default: stdout")

    reads = command("reads", "list who has read which original")
    _add_times(reads)
    reads.add_argument("--caller", help="reads of this caller's originals")
    _add_limit(reads, 50)

    events = command("events", "list who made or changed keys, purged, exported, logged in or reloaded")
    _add_times(events)
    events.add_argument("--actor", help="who did it")
    events.add_argument("--action", help="what was done, such as key_revoked")
    events.add_argument("--subject", help="what it was done to, such as a key's name")
    _add_limit(events, 50)

    purge = command("purge", "remove a conversation's, a caller's or everyone's data")
    purge.add_argument("--conversation", metavar="ID")
    purge.add_argument("--caller")
    purge.add_argument("--all", action="store_true", help="every caller's; keys and events stay")
    purge.add_argument("--yes", "-y", action="store_true", help="don't ask first")

    opener = command("open", "open the pages in a browser, logged in", json=False)
    opener.add_argument(
        "--url", help="where the proxy is (default: where it last listened, or else serve the pages)"
    )
    opener.add_argument("--no-browser", action="store_true", help="only print the link")


def run_audit(args: Namespace) -> None:
    if args.command == "open":
        from fairlead.proxy.cli.audit.viewing import open_pages

        open_pages(args)
    else:
        from fairlead.proxy.cli.audit import commands

        commands.audit(args)


def configure_lessons(parser: ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    listing = commands.add_parser("list", help="show what providers' refusals have taught")
    forget = commands.add_parser("forget", help="forget lessons, in running proxies too")
    forget.add_argument("ids", nargs="*", metavar="ID", help="as `fairlead lessons list` shows it")
    forget.add_argument("--all", action="store_true", help="forget every lesson")
    for command in (listing, forget):
        for name in LESSON_FILTERS:
            command.add_argument(f"--{name}", help=f"only those of this {name}")
        command.add_argument("--json", action="store_true", help="print JSON")
        add_config_options(command)


def run_lessons(args: Namespace) -> None:
    from fairlead.proxy.cli.audit import commands

    commands.lessons(args)


def _add_times(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--since",
        metavar="TIME",
        help="such as today, yesterday, 30m, 2h, 7d, 2026-03-01 or 2026-03-01T14:30Z",
    )
    parser.add_argument("--until", metavar="TIME", help="before this time")


def _add_filters(parser: ArgumentParser) -> None:
    _add_times(parser)
    parser.add_argument("--caller", help="a key's name, or a credential's fingerprint")
    parser.add_argument("--team", metavar="NAME")
    parser.add_argument("--conversation", metavar="ID", help="its id, or the start of it")
    parser.add_argument("--route", metavar="NAME")
    parser.add_argument("--model", help="a * stands for any text")
    parser.add_argument("--rule", help="requests that this rule changed")
    parser.add_argument("--action", help="repaired, moved, inserted, cleared, trimmed or dropped")
    parser.add_argument(
        "--only",
        metavar="KIND",
        help="changed, lossy, failed, recovered, rescued, shrunk, cache_miss, reported or recoverable",
    )
    parser.add_argument("--cause", help="cache misses of this cause, such as tools or idle")


def _add_limit(parser: ArgumentParser, default: int) -> None:
    def limit(text: str) -> int:
        if not re.fullmatch("[0-9]{1,5}", text) or not 1 <= int(text) <= 10_000:
            raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to 10000")
        return int(text)

    parser.add_argument("--limit", "-n", type=limit, default=default, metavar="N", help=f"default: {default}")
