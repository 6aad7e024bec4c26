"""Entries on disk, on their way to the database. The workers of one data directory share it.

Everyone appends lines to one open file. Whoever delivers seals that file under a name that sorts by
age, and deletes it once the database has it. The system frees the locks of a process that dies.

An entry with much content is a sealed file of its own: a line with the sizes, and then the bytes as they are.
"""

import binascii
import contextlib
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import msgspec
import structlog

from fairlead.proxy.audit.stored import Blob, Entry, FileBlob, Purge
from fairlead.proxy.records.private import private_dir, write_private

if TYPE_CHECKING:
    from filelock import BaseFileLock

SEAL_BYTES = 4 << 20
# An entry with more content than this gets a file of its own.
BULK_BYTES = 256 << 10
_APPEND_WAIT_SECONDS = 5
_ABANDONED_SECONDS = 600
_REPORT_SECONDS = 10
_LINES, _BULK = ".jsonl", ".bulk"
_encode = msgspec.json.Encoder(enc_hook=bytes).encode
_encode_sizes = msgspec.json.Encoder(enc_hook=attrgetter("size")).encode
_decode = msgspec.json.Decoder(Entry, dec_hook=lambda _, text: Blob([binascii.a2b_base64(text)])).decode


log = structlog.get_logger()


class Losses:
    """Counts what never reached the store."""

    def __init__(self) -> None:
        self.records = 0
        self.originals = 0
        self._unreported: dict[str, Counter[str]] = {}
        self._report_at = 0.0
        self._lock = threading.Lock()

    def add(self, cause: str, records: int = 0, originals: int = 0) -> None:
        if records or originals:
            with self._lock:
                self.records += records
                self.originals += originals
                self._unreported.setdefault(cause, Counter()).update(records=records, originals=originals)

    def report(self, now: bool = False) -> None:
        """Log one line for each cause, but not too often."""
        if self._unreported and (now or time.monotonic() >= self._report_at):
            with self._lock:
                unreported, self._unreported = self._unreported, {}
            self._report_at = time.monotonic() + _REPORT_SECONDS
            for cause, counts in unreported.items():
                log.error("audit_lost", cause=cause, **counts)


def line_of(entry: Entry) -> bytes:
    # The break comes first, so that a line which a crash left unfinished cannot spoil the next one.
    return b"\n" + _encode(entry)


@contextlib.contextmanager
def entries_of(path: Path) -> Iterator[tuple[list[Entry], int]]:
    """The entries of a sealed file, which can be used inside the block, and the number of damaged ones."""
    with path.open("rb") as file:
        yield _bulk_entry(file) if path.suffix == _BULK else entries_in(file.read())


def _bulk_entry(file: BinaryIO) -> tuple[list[Entry], int]:
    line = file.readline()
    end = len(line)

    def next_blob(_: type, size: int) -> Blob:
        nonlocal end
        end += size
        return FileBlob(file, end - size, size)

    try:
        entry = msgspec.json.decode(line, type=Entry, dec_hook=next_blob)
    except ValueError:
        return [], 1
    return ([entry], 0) if end == file.seek(0, os.SEEK_END) else ([], 1)


def entries_in(data: bytes | bytearray) -> tuple[list[Entry], int]:
    """The entries, and the number of damaged lines. A line may be very long, so none is copied."""
    entries, damaged = [], 0
    for line in re.finditer(rb".+", data):
        try:
            entries.append(_decode(memoryview(data)[line.start() : line.end()]))
        except ValueError:
            damaged += 1
    return entries, damaged


class Spool:
    """Its methods block, and raise OSError if the disk refuses or a lock is not freed in time."""

    def __init__(self, data_dir: Path) -> None:
        self.folder = data_dir / "spool"
        self._open = self.folder / "open.jsonl"
        self._locks: dict[str, BaseFileLock] = {}

    def size(self) -> int:
        total = 0
        for file in self._all():
            with contextlib.suppress(FileNotFoundError):
                total += file.stat().st_size
        return total

    def has_files(self) -> bool:
        return bool(self._all())

    def append(self, lines: bytes | bytearray) -> None:
        with self._locked("append", _APPEND_WAIT_SECONDS):
            with open(self._open, "ab", 0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                start, rest = file.tell(), memoryview(lines)
                try:
                    while rest:
                        rest = rest[file.write(rest) :]
                except OSError:
                    file.truncate(start)
                    raise
            if start + len(lines) > SEAL_BYTES:
                self._seal()

    def add_bulk(self, entry: Entry) -> None:
        contents = chain.from_iterable(blob.chunks() for blob in entry.blobs)
        write_private(self._new_name(_BULK), chain([_encode_sizes(entry), b"\n"], contents))

    def remove_abandoned(self) -> None:
        """A process that was killed in mid-write leaves a draft."""
        for draft in self.folder.glob(".*.tmp"):
            with contextlib.suppress(FileNotFoundError):
                if draft.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                    draft.unlink()

    def delivering(self, wait: float) -> AbstractContextManager[object]:
        """Hold this while working through `files`."""
        return self._locked("deliver", wait)

    def files(self) -> Iterator[Path]:
        """Oldest first. The open file is sealed last, so that an outage does not leave many small ones."""
        yield from self._sealed()
        with self._locked("append", _APPEND_WAIT_SECONDS):
            self._seal()
        yield from self._sealed()

    def purge(self, purge: Purge, wait: float) -> int:
        """Remove the entries that it covers, and return their number."""
        if not self.folder.exists():
            return 0
        removed = 0
        with self.delivering(wait):
            for file in self.files():
                with entries_of(file) as (entries, damaged):
                    kept = [entry for entry in entries if not purge.covers(entry.record)]
                removed += sum(entry.is_a_request and purge.covers(entry.record) for entry in entries)
                if not kept:
                    file.unlink()
                elif damaged or len(kept) < len(entries):
                    write_private(file, b"".join(map(line_of, kept)))
        return removed

    def _all(self) -> list[Path]:
        try:
            return [self.folder / name for name in os.listdir(self.folder) if name.endswith((_LINES, _BULK))]
        except OSError:
            return []

    def _sealed(self) -> list[Path]:
        return sorted(file for file in self._all() if file != self._open)

    def _new_name(self, suffix: str) -> Path:
        return self.folder / f"{time.time_ns():020}-{os.urandom(4).hex()}{suffix}"

    def _seal(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._open.rename(self._new_name(_LINES))

    def _locked(self, name: str, wait: float) -> AbstractContextManager[object]:
        from filelock import FileLock

        private_dir(self.folder)
        # Making a lock takes longer than taking it. Threads that share one still shut each other out.
        if name not in self._locks:
            self._locks[name] = FileLock(self.folder / f"{name}.lock", mode=0o600)
        return self._locks[name].acquire(wait)
