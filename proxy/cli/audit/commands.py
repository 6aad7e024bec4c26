"""What each `fairlead audit` command does. They read the database itself, so no proxy need be running."""

import contextlib
import json
import math
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import msgspec

from fairlead.proxy.audit.db.database import Database, StoreError
from fairlead.proxy.audit.db.tables import SUMS
from fairlead.proxy.audit.entries import Purge, storable
from fairlead.proxy.audit.events import add_event, command_line_actor, local_user, recent_events
from fairlead.proxy.audit.reading import requests
from fairlead.proxy.audit.reading.filters import Filters, checked_filters, conversation_id
from fairlead.proxy.audit.reading.originals import read_original, recent_reads
from fairlead.proxy.audit.reading.previews import preview_of
from fairlead.proxy.audit.reading.sent import NotKept, Sent
from fairlead.proxy.audit.reading.stats import BY, breakdown, stats
from fairlead.proxy.audit.service import database_of
from fairlead.proxy.audit.spreadsheet import write_csv
from fairlead.proxy.audit.stored import FullRecord
from fairlead.proxy.audit.wording import counted
from fairlead.proxy.audit.writing.purge import check_caller, purge_database
from fairlead.proxy.audit.writing.spool import Spool
from fairlead.proxy.cli.audit import printing
from fairlead.proxy.cli.audit.export import export, output_to
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.people import canonical_name
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.records.readable import printable

_TAIL_SECONDS = 0.5
_SPOOL_WAIT_SECONDS = 60
# As the pages show it. A shorter start of an id is too easily a slip to remove anything by.
_SHORT_ID = 8


@contextlib.contextmanager
def existing_store(settings: Settings) -> Iterator[Database]:
    database = database_of(settings)
    try:
        if database.file and not database.file.exists() and not Spool(settings.data_dir).has_files():
            raise UserError(
                f"there is no store in {settings.data_dir}. "
                "Start `fairlead serve`, or give the --data-dir or --config that it runs with."
            )
        yield database
    except StoreError as error:
        raise UserError(str(error)) from None
    finally:
        database.close()


def emit(args: Namespace, value: Any, as_text: Callable[[Any], str]) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2) if args.json else as_text(value))


def _list(args: Namespace, settings: Settings, database: Database) -> None:
    filters = checked_filters(database, settings, vars(args))
    page = requests.newest(database, filters, args.limit)
    emit(args, page.records, printing.request_list)
    if page.records and not args.json:
        count = counted(requests.count(database, filters), "request")
        more = f"{args.limit:,} of {count}: raise --limit, or narrow the filters."
        print(more if page.cursor else f"{count}.", file=sys.stderr)


def _show(args: Namespace, _: Settings, database: Database) -> None:
    emit(args, _find(database, args.id), printing.request)


def _find(database: Database, request_id: str) -> FullRecord:
    if (record := requests.one(database, request_id.strip())) is None:
        raise UserError(f"there is no request {request_id!r}. `fairlead audit list` shows the latest.")
    return record


def _tail(args: Namespace, settings: Settings, database: Database) -> None:
    for records in requests.follow(database, checked_filters(database, settings, vars(args)), args.limit):
        for record in records:
            print(
                json.dumps(msgspec.to_builtins(record)) if args.json else printing.tail_lines(record),
                flush=True,
            )
        time.sleep(_TAIL_SECONDS)


def _stats(args: Namespace, settings: Settings, database: Database) -> None:
    filters = checked_filters(database, settings, vars(args))
    if args.csv and (args.json or not args.by):
        raise UserError(f"--csv needs --by {'|'.join(BY)}, and does not go with --json.")
    if not args.by:
        emit(args, stats(database, filters), printing.stats)
        return
    by = args.by.strip().lower()
    groups = breakdown(database, filters, by)
    if args.csv:
        write_csv(sys.stdout.buffer, (by, *SUMS), groups)
    else:
        emit(args, groups, partial(printing.breakdown, by))


def _sent(args: Namespace, settings: Settings, database: Database) -> None:
    sent = Sent(database, _find(database, args.id), f"cli:{local_user()}")
    try:
        # The proxy's own setting decides when a body goes, and this command may not have been given it.
        _write(
            sent.json_patch() if args.patch else sent.body(settings.sent_bodies_days or math.inf), args.output
        )
    except NotKept:
        setting = "keep_originals" if args.patch else "sent_bodies_days"
        raise UserError(
            f"its sent body was not kept (see {setting}), held a secret, has expired or was purged."
        ) from None


def _write(data: bytes, path: str | None) -> None:
    if not path and sys.stdout.isatty():
        print(printable(data.decode(errors="replace")))
    else:
        with output_to(path) as file:
            file.write(data)


def _export(args: Namespace, settings: Settings, database: Database) -> None:
    as_csv = args.format == "csv" if args.format else (args.output or "").lower().endswith(".csv")
    filters = checked_filters(database, settings, vars(args))
    asked = {name: value for name, value in asdict(filters).items() if value is not None}
    with database.write() as connection:
        add_event(connection, command_line_actor(), "exported", args.output or "stdout", asked)
    export(database, filters, args.output, as_csv=as_csv, by_change=args.changes)


def _original(args: Namespace, settings: Settings, database: Database) -> None:
    found = read_original(database, args.hash, caller=args.caller, reader=f"cli:{local_user()}")
    if found is None:
        why = "It may have expired, or been purged." if settings.keeps_originals else "keep_originals is off."
        raise UserError(f"no original with the hash {args.hash.strip()} is kept. {why}")
    data, on_screen = found.body, not args.output and sys.stdout.isatty()
    if args.file:
        if not (files := preview_of(data).files):
            raise UserError("this original holds no image or document.")
        if on_screen:
            raise UserError(f"this is a file ({printable(files[0].label)}). Add --output FILE.")
        data = files[0].data
    _write(data, args.output)


def _events(args: Namespace, _: Settings, database: Database) -> None:
    emit(args, recent_events(database, vars(args), args.limit), printing.events)


def _reads(args: Namespace, _: Settings, database: Database) -> None:
    emit(args, recent_reads(database, Filters.parse(vars(args)), args.limit), printing.reads)


def _purge(args: Namespace, settings: Settings, database: Database) -> None:
    given = {name: value for name in ("conversation", "caller") if (value := getattr(args, name)) is not None}
    if bool(given) == args.all or not all(map(str.strip, given.values())):
        raise UserError(
            "say whose data to remove: --conversation ID, --caller NAME or both, and not empty; or --all."
        )
    if args.all and not args.yes and not sys.stdin.isatty():
        raise UserError(
            "--all removes every caller's data for good. Add --yes, since there is no terminal to ask on."
        )
    if not args.yes and sys.stdin.isatty():
        whose = " of ".join(f"{name} {printable(value)}" for name, value in given.items()) or "every caller"
        print(f"Remove all data of {whose}, for good? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise UserError("nothing was removed.")
    if len(given.get("conversation", "")) >= _SHORT_ID:
        # A spool is purged even while the database is down.
        with contextlib.suppress(StoreError):
            given["conversation"] = conversation_id(database, Filters.parse(given)) or given["conversation"]
    if "caller" in given:
        given["caller"] = canonical_name(given["caller"].strip())
    purge = Purge(time.time(), **{name: storable(value.strip()) for name, value in given.items()})
    try:
        spooled = Spool(settings.data_dir).purge(purge, _SPOOL_WAIT_SECONDS)
    except OSError as error:
        raise UserError(f"the spool could not be purged, and the database was left alone: {error}") from None
    try:
        if purge.caller and not spooled:
            check_caller(database, purge.caller)
        removed = purge_database(database, purge, command_line_actor(), args.all)
    except StoreError as error:
        done = f"{spooled} records were removed from the spool, but the database is not purged"
        raise UserError(f"{done}. Run this again when it is back. {error}") from None
    emit(args, removed | {"spooled_requests": spooled}, printing.purged)


BY_NAME: dict[str, Callable[[Namespace, Settings, Database], None]] = {
    "list": _list,
    "show": _show,
    "tail": _tail,
    "stats": _stats,
    "export": _export,
    "original": _original,
    "sent": _sent,
    "reads": _reads,
    "events": _events,
    "purge": _purge,
}
