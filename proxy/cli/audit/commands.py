"""What `fairlead audit` and `fairlead lessons` do. They read the database itself, so no proxy need run."""

import contextlib
import json
import math
import os
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from typing import Any, BinaryIO

import msgspec

from fairlead.proxy.audit.db import tables
from fairlead.proxy.audit.db.database import Database, StoreError
from fairlead.proxy.audit.events import add_event, command_line_actor, local_user, recent_events
from fairlead.proxy.audit.lessons import forget_lessons, live_lessons
from fairlead.proxy.audit.reading import requests
from fairlead.proxy.audit.reading.filters import Filters, checked_filters, conversation_id
from fairlead.proxy.audit.reading.originals import read_original, recent_reads
from fairlead.proxy.audit.reading.previews import preview_of
from fairlead.proxy.audit.reading.sent import NotKept, Sent
from fairlead.proxy.audit.reading.stats import BY, breakdown, stats
from fairlead.proxy.audit.service import database_of
from fairlead.proxy.audit.stored import FullRecord, Purge, storable
from fairlead.proxy.audit.wording import counted, write_csv
from fairlead.proxy.audit.writing.purge import check_caller, purge_database
from fairlead.proxy.audit.writing.spool import Spool
from fairlead.proxy.cli.audit import LESSON_FILTERS, printing
from fairlead.proxy.cli.options import given, settings_from
from fairlead.proxy.cli.output import as_json, tell
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.config.people import canonical_name
from fairlead.proxy.config.settings import Settings
from fairlead.proxy.records.readable import printable
from fairlead.sanitizers.jsonio import encode

_TAIL_SECONDS = 0.5
_SPOOL_WAIT_SECONDS = 60
# As the pages show it. A shorter start of an id is too easily a slip to remove anything by.
_SHORT_ID = 8

_WHOSE = ("request_id", "time", "caller", "team", "route", "model", "conversation", "mode")
_REQUEST_COLUMNS = (
    *_WHOSE, "method", "path", "dialect", "status", "outcome", "attempts",
    "bytes_in", "bytes_sent", "bytes_out", "tokens_in", "tokens_sent", "tokens_cut", "budget",
    "added_ms", "first_byte_ms", "duration_ms", "change_count", "new_count", "lossy_count", "rules",
    "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "notes",
    "client", "client_version", "trace_id", "provider_request_id", "stream_error",
    "received_sha256", "sent_sha256", "would_try", "reported_lossy_count",
    "cost_usd", "cache_miss_cause", "cache_miss_path", "cache_miss_tokens", "cache_miss_usd",
)  # fmt: skip
_CHANGE_COLUMNS = (
    *_WHOSE, "rule", "action", "lossy", "path", "reason", "bytes_before", "bytes_after", "original_hash",
)  # fmt: skip


def audit(args: Namespace) -> None:
    settings = settings_from(args)
    with existing_store(settings) as database:
        _BY_NAME[args.command](args, settings, database)


def existing_store(settings: Settings) -> contextlib.closing[Database]:
    database = database_of(settings)
    if database.file and not database.file.exists() and not Spool(settings.data_dir).has_files():
        raise UserError(
            f"there is no store in {settings.data_dir}. "
            "Start `fairlead serve`, or give the --data-dir or --config that it runs with."
        )
    return contextlib.closing(database)


def _emit(args: Namespace, value: Any, as_text: Callable[[Any], str]) -> None:
    print(as_json(value) if args.json else as_text(value))


def _list(args: Namespace, settings: Settings, database: Database) -> None:
    filters = checked_filters(database, settings, vars(args))
    page = requests.newest(database, filters, args.limit)
    _emit(args, page.records, printing.request_list)
    if page.records and not args.json:
        count = counted(requests.count(database, filters), "request")
        tell(
            f"{args.limit:,} of {count}: raise --limit, or narrow the filters."
            if page.cursor
            else f"{count}."
        )


def _show(args: Namespace, _: Settings, database: Database) -> None:
    _emit(args, _find(database, args.id), printing.request)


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
        _emit(args, stats(database, filters), printing.stats)
        return
    by = args.by.strip().lower()
    groups = breakdown(database, filters, by)
    if args.csv:
        write_csv(sys.stdout.buffer, (by, *tables.SUMS), groups)
    else:
        _emit(args, groups, partial(printing.breakdown, by))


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
        with _output_to(path) as file:
            file.write(data)


@contextlib.contextmanager
def _output_to(path: str | None) -> Iterator[BinaryIO]:
    if path is None or path == "-":
        yield sys.stdout.buffer
        return
    try:
        with open(path, "wb", opener=partial(os.open, mode=0o600)) as file:
            yield file
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def _export(args: Namespace, settings: Settings, database: Database) -> None:
    from tqdm import tqdm

    as_csv = args.format == "csv" if args.format else (args.output or "").lower().endswith(".csv")
    filters = checked_filters(database, settings, vars(args))
    asked = {name: value for name, value in asdict(filters).items() if value is not None}
    # This comes first, so that a database that is down does not cost the user the file that was there.
    with database.write() as connection:
        add_event(connection, command_line_actor(), "exported", args.output or "stdout", asked)
    with _output_to(args.output) as file:
        records: Iterable[FullRecord] = requests.oldest_first(database, filters)
        # A bar between lines on the same screen would only garble them.
        if sys.stderr.isatty() and not file.isatty():
            records = tqdm(records, total=requests.count(database, filters), unit=" requests")
        if not as_csv:
            file.writelines(encode(row) + b"\n" for row in (_changes(records) if args.changes else records))
        elif args.changes:
            write_csv(file, _CHANGE_COLUMNS, map(_dated, _changes(records)))
        else:
            write_csv(file, _REQUEST_COLUMNS, map(_dated, map(_flattened, records)))


def _changes(records: Iterable[FullRecord]) -> Iterator[dict[str, Any]]:
    for record in records:
        for change in record.changes:
            yield {name: getattr(record if name in _WHOSE else change, name) for name in _CHANGE_COLUMNS}


def _flattened(record: FullRecord) -> dict[str, Any]:
    row: dict[str, Any] = msgspec.to_builtins(record)
    return {
        **row,
        **(row["usage"] or {}),
        **{f"cache_miss_{name}": value for name, value in (row["cache_miss"] or {}).items()},
        "attempts": len(record.attempts),
        "tokens_cut": record.tokens_cut,
        "would_try": record.would_try and record.would_try.remedy,
        "rules": " ".join(f"{rule}:{count}" for rule, count in record.rules.items()),
        "notes": " | ".join(record.notes),
    }


def _dated(row: dict[str, Any]) -> dict[str, Any]:
    return row | {"time": datetime.fromtimestamp(row["time"], UTC).isoformat(timespec="milliseconds")}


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
    _emit(args, recent_events(database, vars(args), args.limit), printing.events)


def _reads(args: Namespace, _: Settings, database: Database) -> None:
    _emit(args, recent_reads(database, Filters.parse(vars(args)), args.limit), printing.reads)


def _purge(args: Namespace, settings: Settings, database: Database) -> None:
    whose = {name: storable(value.strip()) for name, value in given(args, ("conversation", "caller")).items()}
    if bool(whose) == args.all or not all(whose.values()):
        raise UserError(
            "say whose data to remove: --conversation ID, --caller NAME or both, and not empty; or --all."
        )
    if not args.yes and sys.stdin.isatty():
        named = " of ".join(f"{name} {printable(value)}" for name, value in whose.items()) or "every caller"
        print(f"Remove all data of {named}, for good? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise UserError("nothing was removed.")
    elif not args.yes and args.all:
        raise UserError(
            "--all removes every caller's data for good. Add --yes, since there is no terminal to ask on."
        )
    if len(whose.get("conversation", "")) >= _SHORT_ID:
        # A spool is purged even while the database is down.
        with contextlib.suppress(StoreError):
            whose["conversation"] = conversation_id(database, Filters.parse(whose)) or whose["conversation"]
    if "caller" in whose:
        whose["caller"] = canonical_name(whose["caller"])
    purge = Purge(time.time(), **whose)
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
    _emit(args, removed | {"spooled_requests": spooled}, printing.purged)


_BY_NAME: dict[str, Callable[[Namespace, Settings, Database], None]] = {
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


def lessons(args: Namespace) -> None:
    filters = given(args, LESSON_FILTERS)
    wanted = [tables.lessons.c[name] == storable(value) for name, value in filters.items()]
    if args.command == "forget" and not (args.ids or wanted or args.all):
        raise UserError("say which lessons to forget: their ids, a filter such as --model, or --all.")
    with existing_store(settings_from(args)) as database:
        with database.read() as connection:
            found = live_lessons(connection, *wanted)
        if args.command == "list":
            _emit(args, found, printing.lessons)
            return
        if args.ids:
            wanted.append(tables.lessons.c.id.in_([_whole_id(start, found) for start in args.ids]))
        with database.write() as connection:
            count = forget_lessons(connection, *wanted)
            told = {**filters, "ids": args.ids, "count": count}
            add_event(connection, command_line_actor(), "lessons_forgotten", details=told)
    print(as_json({"forgotten": count}) if args.json else f"Forgot {counted(count, 'lesson')}.")


def _whole_id(start: str, found: list[dict[str, Any]]) -> str:
    matches: list[str] = [lesson["id"] for lesson in found if start and lesson["id"].startswith(start)]
    if len(matches) != 1:
        raise UserError(
            f"{'several lessons start' if matches else 'no lesson starts'} with the id {start!r}."
        )
    return matches[0]
