"""Streams records out as JSON lines or CSV."""

import codecs
import contextlib
import csv
import os
import re
import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, BinaryIO

from tqdm import tqdm

from fairlead.proxy.audit.counters import tokens_cut
from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.entries import Record
from fairlead.proxy.audit.reading import requests
from fairlead.proxy.audit.reading.filters import Filters
from fairlead.proxy.config.errors import UserError
from fairlead.proxy.records.readable import printable
from fairlead.sanitizers.jsonio import encode

_WHOSE = ("request_id", "time", "caller", "team", "route", "model", "conversation", "mode")
_REQUEST_COLUMNS = (
    *_WHOSE,
    *("method", "path", "dialect", "status", "outcome", "attempts"),
    *("bytes_in", "bytes_sent", "bytes_out", "tokens_in", "tokens_sent", "tokens_cut", "budget"),
    *("added_ms", "first_byte_ms", "duration_ms", "change_count", "new_count", "lossy_count", "rules"),
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "notes"),
)
_CHANGE_COLUMNS = (
    *_WHOSE,
    *("rule", "action", "lossy", "path", "reason", "bytes_before", "bytes_after", "original_hash"),
)
# Where a formula could start. Some spreadsheets split at semicolons, and some take the full-width signs.
_FORMULA = re.compile(r"""(?:^|(?<=;))(?=[\s"]*[-=+@＝＋－＠])""")


def export(database: Database, filters: Filters, path: str | None, *, as_csv: bool, by_change: bool) -> None:
    # A bar between lines on the same screen would only garble them.
    bar = sys.stderr.isatty() and (path is not None or not sys.stdout.isatty())
    with database.read():
        pass  # A database that is down must not cost the user the file that was there.
    total = requests.count(database, filters) if bar else None
    with output_to(path) as file:
        records = tqdm(
            requests.oldest_first(database, filters), total=total, unit=" requests", disable=not bar
        )
        rows = _changes(records) if by_change else records
        if not as_csv:
            file.writelines(encode(row) + b"\n" for row in rows)
        elif by_change:
            _write_csv(file, _CHANGE_COLUMNS, rows)
        else:
            _write_csv(file, _REQUEST_COLUMNS, map(_flattened, rows))


@contextlib.contextmanager
def output_to(path: str | None) -> Iterator[BinaryIO]:
    if path in (None, "-"):
        yield sys.stdout.buffer
        return
    try:
        with open(str(path), "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def _changes(records: Iterable[Record]) -> Iterator[Record]:
    for record in records:
        for change in record["changes"]:
            yield {name: (record if name in _WHOSE else change)[name] for name in _CHANGE_COLUMNS}


def _flattened(record: Record) -> Record:
    return (record | (record["usage"] or {})) | {
        "attempts": len(record["attempts"]),
        "tokens_cut": tokens_cut(record),
        "rules": " ".join(f"{rule}:{count}" for rule, count in record["rules"].items()),
        "notes": " | ".join(record["notes"]),
    }


def _write_csv(file: BinaryIO, columns: tuple[str, ...], rows: Iterable[Record]) -> None:
    writer = csv.writer(codecs.getwriter("utf-8")(file))
    writer.writerow(columns)
    for row in rows:
        row["time"] = datetime.fromtimestamp(row["time"], UTC).isoformat(timespec="milliseconds")
        writer.writerow([_cell(row.get(name)) for name in columns])


def _cell(value: Any) -> Any:
    return _FORMULA.sub("'", printable(value)) if isinstance(value, str) else value
