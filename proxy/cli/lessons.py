"""`fairlead lessons`."""

import argparse
from collections.abc import Sequence
from typing import Any

from fairlead.proxy.cli.options import add_config_options, settings_from
from fairlead.proxy.config.errors import UserError

_FILTERS = ("route", "model", "caller", "conversation", "kind")
_SHOWN_ID = 8


def configure(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    listing = commands.add_parser("list", help="show what providers' refusals have taught")
    forget = commands.add_parser("forget", help="forget lessons, in running proxies too")
    forget.add_argument("ids", nargs="*", metavar="ID", help="as `fairlead lessons list` shows it")
    forget.add_argument("--all", action="store_true", help="forget every lesson")
    for command in (listing, forget):
        for name in _FILTERS:
            command.add_argument(f"--{name}", help=f"only those of this {name}")
        command.add_argument("--json", action="store_true", help="print JSON")
        add_config_options(command)


def run(args: argparse.Namespace) -> int:
    from fairlead.proxy.audit.db.tables import lessons
    from fairlead.proxy.audit.entries import storable
    from fairlead.proxy.audit.events import add_event, command_line_actor
    from fairlead.proxy.audit.lessons.table import forget_lessons, live_lessons
    from fairlead.proxy.cli.audit.commands import emit, existing_store

    given = {name: value for name in _FILTERS if (value := getattr(args, name)) is not None}
    wanted = [lessons.c[name] == storable(value) for name, value in given.items()]
    if args.command == "forget" and not (args.ids or wanted or args.all):
        raise UserError("say which lessons to forget: their ids, a filter such as --model, or --all.")
    with existing_store(settings_from(args)) as database:
        with database.read() as connection:
            found = live_lessons(connection, *wanted)
        if args.command == "list":
            emit(args, found, _as_table)
            return 0
        if args.ids:
            wanted.append(lessons.c.id.in_([_whole_id(start, found) for start in args.ids]))
        with database.write() as connection:
            count = forget_lessons(connection, *wanted)
            told = {**given, "ids": args.ids, "count": count}
            add_event(connection, command_line_actor(), "lessons_forgotten", details=told)
    emit(args, {"forgotten": count}, lambda _: f"Forgot {count:,} lesson{'s' * (count != 1)}.")
    return 0


def _whole_id(start: str, found: Sequence[dict[str, Any]]) -> str:
    matches: list[str] = [lesson["id"] for lesson in found if start and lesson["id"].startswith(start)]
    if len(matches) != 1:
        raise UserError(
            f"{'several lessons start' if matches else 'no lesson starts'} with the id {start!r}."
        )
    return matches[0]


def _as_table(found: Sequence[dict[str, Any]]) -> str:
    from fairlead.proxy.cli.audit.printing import when
    from fairlead.proxy.cli.report import table

    rows = [
        (
            lesson["id"][:_SHOWN_ID],
            f"{lesson['kind']}:{lesson['name']}={lesson['value']}".removesuffix("=")[:60],
            *(lesson[name] or "-" for name in ("route", "model", "caller", "conversation")),
            _history(lesson["history"]),
            when(lesson["expires_at"]),
        )
        for lesson in found
    ]
    heads = ("ID", "LESSON", "ROUTE", "MODEL", "CALLER", "CONVERSATION", "APPLIES TO", "EXPIRES")
    return table(heads, rows) if rows else "No lessons."


def _history(history: str) -> str:
    length = history.partition(":")[0]
    if length == "0":
        return "the whole conversation"
    return f"a history of {length} message{'s' * (length != '1')}" if history else "the order of searches"
