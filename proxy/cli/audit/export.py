"""Streams records out as JSON lines or CSV."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, BinaryIO

import msgspec
from tqdm import tqdm

from fairlead.proxy.audit.db.database import Database
from fairlead.proxy.audit.reading import requests
from fairlead.proxy.audit.reading.filters import Filters
from fairlead.proxy.audit.spreadsheet import write_csv
from fairlead.proxy.audit.stored import FullRecord
from fairlead.proxy.config.errors import UserError
from fairlead.sanitizers.jsonio import encode

_WHOSE = ("request_id", "time", "caller", "team", "route", "model", "conversation", "mode")
_REQUEST_COLUMNS = (
    *_WHOSE,
    *("method", "path", "dialect", "status", "outcome", "attempts"),
    *("bytes_in", "bytes_sent", "bytes_out", "tokens_in", "tokens_sent", "tokens_cut", "budget"),
    *("added_ms", "first_byte_ms", "duration_ms", "change_count", "new_count", "lossy_count", "rules"),
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "notes"),
    *("client", "client_version", "trace_id", "provider_request_id", "stream_error"),
    *("received_sha256", "sent_sha256", "would_try", "reported_lossy_count"),
    *("cost_usd", "cache_miss_cause", "cache_miss_path", "cache_miss_tokens", "cache_miss_usd"),
)
_CHANGE_COLUMNS = (
    *_WHOSE,
    *("rule", "action", "lossy", "path", "reason", "bytes_before", "bytes_after", "original_hash"),
)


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
        if not as_csv:
            file.writelines(encode(row) + b"\n" for row in (_changes(records) if by_change else records))
        elif by_change:
            write_csv(file, _CHANGE_COLUMNS, map(_dated, _changes(records)))
        else:
            write_csv(file, _REQUEST_COLUMNS, map(_dated, map(_flattened, records)))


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
