"""The record of one edit."""

import hashlib
from collections.abc import Sequence
from typing import Literal

import msgspec

from fairlead.sanitizers.jsonio import Json, decode, encode

Action = Literal["repaired", "moved", "inserted", "cleared", "trimmed", "dropped"]
Mode = Literal["enforce", "lossless", "report"]
SecretsMode = Literal["off", "report", "mask"]

# The rules of the changes that mask a secret, and that tell the model so.
SECRET, SECRET_NOTE = "secret", "secret-note"
# How much of an original's hash a placeholder quotes.
REF_LENGTH = 12
# How much of its replacement a change shows.
SHOWN_CHARS = 4000


class Span(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """Some bytes of one of the request's messages, counted from that message's start."""

    message: int
    start: int
    end: int


Piece = bytes | memoryview | Span


class Change(msgspec.Struct, frozen=True, eq=False, gc=False):
    """One edit to a request. Only `original` and `replacement` hold the conversation's content."""

    rule: str
    action: Action
    lossy: bool
    path: str
    reason: str
    bytes_before: int
    bytes_after: int
    original_hash: str | None
    # The original's JSON, in pieces. The engine keeps spans, and fills them in before it hands a change on.
    pieces: tuple[Piece, ...] = ()
    # What the model gets in its place, for display: text, or a description of a converted attachment.
    replacement: str = ""
    # A hash of all the above, which is the same in every process.
    id: int = 0

    @property
    def key(self) -> tuple[str, str, str, str | None]:
        """Names this edit alike in every request of a conversation."""
        return self.rule, self.action, self.path, self.original_hash

    @property
    def has_its_original(self) -> bool:
        return Span not in map(type, self.pieces)

    @property
    def original(self) -> Json:
        """Returns the JSON that the agent sent at `path`, less its cache mark. None for an insertion."""
        if (raw := self.original_bytes()) is None:
            return None
        try:
            return decode(raw)
        except ValueError:  # It holds half of a character.
            return msgspec.Raw(raw)

    def original_bytes(self) -> bytes | None:
        """Returns the bytes whose SHA-256 is `original_hash`."""
        return None if self.original_hash is None else b"".join(self.pieces)  # type: ignore[arg-type]

    def to_dict(self) -> dict[str, str | int | bool | None]:
        """Returns the fields that are safe to log."""
        return {
            "rule": self.rule,
            "action": self.action,
            "lossy": self.lossy,
            "path": self.path,
            "reason": self.reason,
            "bytes_before": self.bytes_before,
            "bytes_after": self.bytes_after,
            "original_hash": self.original_hash,
        }

    def __repr__(self) -> str:
        return f"Change({', '.join(f'{name}={value!r}' for name, value in self.to_dict().items())})"


class Original(msgspec.Struct, frozen=True, gc=False):
    """Some JSON that is about to be edited, measured once for its placeholder and its record."""

    pieces: tuple[Piece, ...]
    size: int
    hash: str | None

    @classmethod
    def of(cls, value: Json) -> "Original":
        if value is None:
            return cls((), 0, None)
        raw = encode(value)
        return cls((raw,), len(raw), hashlib.sha256(raw).hexdigest())

    @classmethod
    def of_messages(cls, messages: Sequence[tuple[int, memoryview, Sequence[tuple[int, int]]]]) -> "Original":
        """Measures a list of messages, each given as its index, its bytes and the stretches that count."""
        digest, size, pieces = hashlib.sha256(), 1, list[Piece]()
        for index, raw, stretches in messages:
            mark = b"," if pieces else b"["
            pieces.append(mark)
            digest.update(mark)
            size += 1
            for start, end in stretches:
                pieces.append(Span(index, start, end))
                digest.update(raw[start:end])
                size += end - start
        digest.update(b"]")
        return cls((*pieces, b"]"), size, digest.hexdigest()) if pieces else cls.of([])

    @property
    def ref(self) -> str:
        return (self.hash or "")[:REF_LENGTH]

    def change(
        self, rule: str, action: Action, lossy: bool, path: str, reason: str, size: int = 0, shown: str = ""
    ) -> Change:
        facts = rule, action, lossy, path, reason, self.size, size, self.hash
        digest = hashlib.sha256(encode([facts, shown.encode(errors="replace")])).digest()
        return Change(*facts, self.pieces, shown, int.from_bytes(digest[:8], signed=True))
