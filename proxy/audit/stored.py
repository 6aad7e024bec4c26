"""What the store keeps of a request: its record, and the entry that brings it.

As JSON, an `Entry` is one line of the spool. A release must read the spool that the one before it left, so a
new field needs a default.
"""

import hashlib
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import msgspec
from msgspec import Struct, field

from fairlead.proxy.records.record import EDIT_REFUSED, WOULD_NOT_FIT, RecordFields
from fairlead.sanitizers.apis.api import Usage
from fairlead.sanitizers.model.changes import SECRET, SECRET_NOTE

HOUR = 3600
DAY = 24 * HOUR
_COUNTING = re.compile(r"(?i)(count[-_]?tokens|input_tokens)(:rawPredict|%3ArawPredict)?/?$")
CHUNK_BYTES = 1 << 20
# PostgreSQL can index about 2,700 bytes.
_MAX_TEXT = 500


class StoredRecord(RecordFields):
    # Empty in an entry that only brings content.
    request_id: str = ""
    time: float = 0
    method: str = ""
    path: str = ""
    change_count: int = 0
    lossy_count: int = 0
    # The changes that would have lost something, had the mode not been `report`.
    reported_lossy_count: int = 0
    # The number of changes by rule, and of lossy changes by "rule:action".
    rules: dict[str, int] = field(default_factory=dict)
    losses: dict[str, int] = field(default_factory=dict)
    # Estimates at list prices. None if there is no usage or no price.
    cost_usd: float | None = None
    cache_miss_usd: float | None = None
    shrink_saving_usd: float | None = None

    @property
    def accepted(self) -> bool:
        """Whether a model took the request, even if its reply then broke off."""
        return 0 < (self.status or 0) < 400 and not _COUNTING.search(self.path)

    @property
    def answered(self) -> bool:
        return self.accepted and not self.got_an_error

    @property
    def was_retried(self) -> bool:
        """Whether it was sent again after a refusal. A second try at another path does not count."""
        return any(attempt.refusal for attempt in self.attempts[:-1])

    @property
    def recovered(self) -> bool:
        return self.was_retried and not self.got_an_error

    @property
    def rungs(self) -> list[str]:
        return [report.rung for report in self.ladder.rungs] if self.ladder else []

    @property
    def rescued(self) -> bool:
        """Whether it was accepted after a refusal, or with a repair. Masking and shrinking are no repairs."""
        repaired = not self.reported and bool(self.rules.keys() - {SECRET, SECRET_NOTE, *self.rungs})
        return self.accepted and (repaired or self.was_retried) and EDIT_REFUSED not in self.notes

    @property
    def reported(self) -> bool:
        """Whether its repairs and cuts were only recorded."""
        return self.mode == "report"

    @property
    def shrunk(self) -> bool:
        """Whether it was shrunk or, in report mode, would have been."""
        return bool(self.ladder and self.change_count)

    @property
    def tokens_over(self) -> int:
        """The tokens that the ladder cut or, in report mode, would have cut."""
        return max(self.ladder.tokens_before - self.ladder.tokens_after, 0) if self.ladder else 0

    @property
    def tokens_cut(self) -> int:
        return self.tokens_over if self.shrunk and not self.reported else 0

    @property
    def usages(self) -> list[Usage]:
        """The usage of every send that has one, whether its reply was relayed or discarded."""
        discarded = [attempt.usage for attempt in self.attempts]
        return [usage for usage in (*discarded, self.usage) if usage]


# The choices of the filter `only`. In report mode, `lossy` and `shrunk` find what would have been.
KINDS: dict[str, Callable[[StoredRecord], object]] = {
    "changed": lambda record: record.change_count,
    "lossy": lambda record: (
        record.lossy_count or record.reported_lossy_count or WOULD_NOT_FIT in record.notes
    ),
    "failed": lambda record: record.failed,
    "recovered": lambda record: record.recovered,
    "rescued": lambda record: record.rescued,
    "shrunk": lambda record: record.shrunk,
    "cache_miss": lambda record: record.cache_miss,
    "reported": lambda record: record.reported and record.change_count,
    "recoverable": lambda record: record.would_try,
}


class ChangeFields(Struct):
    """What the store keeps of a change."""

    rule: str
    action: str
    lossy: bool
    path: str
    reason: str
    bytes_before: int
    bytes_after: int
    original_hash: str | None
    replacement_hash: str | None


class ListedChange(ChangeFields):
    first_request_id: str
    new: bool


class ListedRecord(StoredRecord):
    """A record as a list gives it."""

    new_count: int = 0


class FullRecord(ListedRecord):
    """A record with all its changes or, in an export, with its new ones."""

    changes: list[ListedChange] = field(default_factory=list)


class Blob:
    """Content in any number of parts. It is never copied whole, since it may be most of a request."""

    __slots__ = ("_parts", "size")

    def __init__(self, parts: Sequence[bytes | memoryview]) -> None:
        self._parts, self.size = parts, sum(map(len, parts))

    def chunks(self) -> Iterator[bytes | memoryview]:
        return iter(self._parts)

    def __bytes__(self) -> bytes:
        return b"".join(self.chunks())


class FileBlob(Blob):
    """A stretch of a file, which must stay open while this is used."""

    __slots__ = ("_file", "_start")

    def __init__(self, file: BinaryIO, start: int, size: int) -> None:
        self._file, self._start, self.size = file, start, size

    def chunks(self) -> Iterator[bytes]:
        for at in range(0, self.size, CHUNK_BYTES):
            self._file.seek(self._start + at)
            yield self._file.read(min(CHUNK_BYTES, self.size - at))


class StoredChange(ChangeFields):
    id: int


class Entry(msgspec.Struct, omit_defaults=True):
    """Changes, lists and originals are left out once an earlier entry of the conversation has had them.

    A sent body's pieces go ahead in an entry of their own, whose record says only whose they are and when.
    """

    record: StoredRecord
    edits: str = ""
    change_list: int | None = None
    changes: list[StoredChange] = []
    lists: dict[int, bytes] = {}
    patch: str | None = None
    whole_body: str | None = None
    originals: dict[str, Blob] = {}
    # Pieces that took the place of something, and pieces of whole bodies.
    edited: dict[str, Blob] = {}
    whole: dict[str, Blob] = {}

    @property
    def is_a_request(self) -> bool:
        return bool(self.record.request_id)

    @property
    def blobs(self) -> list[Blob]:
        return [*self.originals.values(), *self.edited.values(), *self.whole.values()]

    @property
    def content_bytes(self) -> int:
        return sum([blob.size for blob in self.blobs])


class Purge(msgspec.Struct, frozen=True):
    """The data of a caller, a conversation or both, up to a time. With neither, everyone's."""

    time: float
    caller: str | None = None
    conversation: str | None = None

    def covers(self, record: StoredRecord) -> bool:
        return (
            record.time <= self.time
            and self.caller in (None, record.caller)
            and self.conversation in (None, record.conversation)
        )


def stable_id(*parts: object) -> int:
    """The id is the same in every process, so replicas store a thing once without asking each other."""
    digest = hashlib.blake2b(msgspec.json.encode(parts), digest_size=8).digest()
    return int.from_bytes(digest, "big", signed=True)


def pack_ids(ids: Sequence[int]) -> bytes:
    return struct.pack(f">{len(ids)}q", *ids)


def unpack_ids(data: bytes) -> tuple[int, ...]:
    return struct.unpack(f">{len(data) // 8}q", data)


def storable(text: str, limit: int = _MAX_TEXT) -> str:
    """A client chooses some of our strings, and no database takes a NUL or half a surrogate pair."""
    if len(text) <= limit and text.isprintable():
        return text
    return text[:limit].replace("\0", "\ufffd").encode(errors="replace").decode()
