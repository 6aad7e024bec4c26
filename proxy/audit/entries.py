"""What one request adds to the store. As JSON, an `Entry` is one line of the spool.

A release must read the spool that the one before it left, so a new field needs a default.
"""

import hashlib
import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import msgspec

from fairlead.proxy.audit.stored import ChangeFields, StoredRecord

CHUNK_BYTES = 1 << 20
# PostgreSQL can index about 2,700 bytes.
_MAX_TEXT = 500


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
