"""The record of one edit."""

import hashlib
from typing import Literal

import msgspec

from fairlead.sanitizers.effort import give_way
from fairlead.sanitizers.jsonio import Json, encode

Action = Literal["repaired", "moved", "inserted", "cleared", "trimmed", "dropped"]
Mode = Literal["enforce", "lossless", "report"]

# How much of an original's hash a placeholder quotes.
REF_LENGTH = 12
# How much of its replacement a change shows.
SHOWN_CHARS = 4000


class Change(msgspec.Struct, frozen=True, eq=False):
    """One edit to a request. Only `original` and `replacement` hold the conversation's content."""

    rule: str
    action: Action
    lossy: bool
    path: str
    reason: str
    bytes_before: int
    bytes_after: int
    original_hash: str | None
    # The JSON that the agent sent at `path`, less its cache mark. None for an insertion.
    original: Json = None
    # What the model gets in its place, for display: text, or a description of a converted attachment.
    replacement: str = ""

    @property
    def key(self) -> tuple[str, str, str, str | None]:
        """The same for this edit in every request of a conversation."""
        return self.rule, self.action, self.path, self.original_hash

    def original_bytes(self) -> bytes | None:
        """The bytes whose SHA-256 is `original_hash`."""
        return None if self.original_hash is None else encode(self.original)

    def to_dict(self) -> dict[str, str | int | bool | None]:
        """The fields that are safe to log."""
        return {name: getattr(self, name) for name in _LOGGED}

    def __repr__(self) -> str:
        return f"Change({', '.join(f'{name}={value!r}' for name, value in self.to_dict().items())})"


_LOGGED = ("rule", "action", "lossy", "path", "reason", "bytes_before", "bytes_after", "original_hash")


class Original(msgspec.Struct, frozen=True):
    """Some JSON that is about to be edited, measured once for its placeholder and its record."""

    value: Json
    size: int
    hash: str | None

    @classmethod
    def of(cls, value: Json) -> "Original":
        if value is None:
            return cls(None, 0, None)
        raw = encode(value)
        return cls(value, len(raw), hashlib.sha256(raw).hexdigest())

    @property
    def ref(self) -> str:
        return (self.hash or "")[:REF_LENGTH]

    def change(
        self, rule: str, action: Action, lossy: bool, path: str, reason: str, size: int = 0, shown: str = ""
    ) -> Change:
        give_way()
        return Change(rule, action, lossy, path, reason, self.size, size, self.hash, self.value, shown)
