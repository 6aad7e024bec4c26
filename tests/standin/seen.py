"""What the model saw of an accepted request, in the same form for every API."""

import hashlib
import json
import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Piece:
    # "system", "user", "assistant", or "tool" for a result and all that is inside it.
    role: str
    # "tools", "text", "image", "document", "url", "call", "result", "reasoning" or "other".
    kind: str
    text: str = ""
    data: bytes = b""
    # Of the call, on a call, on its result and on the result's content.
    id: str = ""
    name: str = ""
    tokens: int = 0

    def __repr__(self):
        return f"<{self.role} {self.kind} {self.id} {self.text[:60]!r} {len(self.data) or ''}>"


class Seen:
    def __init__(self, bytes_per_token=4):
        self.pieces = []
        # For each piece, a hash of it and all before it.
        self.prefixes = []
        # How many pieces each cache mark covers.
        self.marks = []
        # A hash of everything so far but reasoning: what a thinking block is bound to.
        self.fingerprint = ""
        self._bytes_per_token = bytes_per_token

    def add(self, role, kind, text="", *, data=b"", id="", name="", tokens=None):
        if not isinstance(text, str):
            text = json.dumps(text, sort_keys=True, ensure_ascii=False)
        raw = text.encode()
        if tokens is None:
            tokens = 1 + math.ceil(len(raw) / self._bytes_per_token)
        self.pieces.append(Piece(role, kind, text, data, id, name, tokens))
        digest = _hash(f"{role} {kind} {id} {name}".encode(), raw, data).encode()
        self.prefixes.append(_hash(self.prefixes[-1].encode() if self.prefixes else b"", digest))
        if kind != "reasoning":
            self.fingerprint = _hash(self.fingerprint.encode(), digest)

    def mark(self):
        self.marks.append(len(self.pieces))

    def of(self, kind, role=None):
        return [piece for piece in self.pieces if piece.kind == kind and role in (None, piece.role)]

    def said(self, role=None):
        """All the text of this role."""
        return "\n".join(piece.text for piece in self.of("text", role))

    @property
    def text(self):
        return self.said()

    @property
    def tokens(self):
        return sum(piece.tokens for piece in self.pieces)

    @property
    def images(self):
        return [piece.data for piece in self.of("image")]

    @property
    def documents(self):
        return [piece.data for piece in self.of("document")]

    @property
    def urls(self):
        return [piece.text for piece in self.of("url")]

    @property
    def calls(self):
        return self.of("call")

    @property
    def reasoning(self):
        return [piece.text for piece in self.of("reasoning")]

    @property
    def results(self):
        """The text of each tool result, in order."""
        results = []
        for piece in self.pieces:
            if piece.kind == "result":
                results.append([])
            elif piece.role == "tool" and piece.kind == "text":
                results[-1].append(piece.text)
        return ["\n".join(texts) for texts in results]

    def __repr__(self):
        return f"Seen({self.pieces})"


def _hash(*parts):
    return hashlib.blake2b(b"\0".join(parts), digest_size=8).hexdigest()
