"""The parts of a message, as every dialect presents them.

A part is a view of the request's own JSON, which stays in `node`: a dialect writes an edited part by
putting the modelled fields back into that node, so keys that we don't know survive. Parts never change;
an edit makes a new one.
"""

import hashlib
from functools import cached_property
from typing import Any, Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from fairlead.sanitizers.jsonio import Json, encode, to_text
from fairlead.sanitizers.media.clips import Clip
from fairlead.sanitizers.model.changes import Original

MediaKind = Literal["image", "document", "file"]
PDF = "application/pdf"
# Allowance for the keys and punctuation around a part's payload.
_WRAPPING = 48


class Origin(Struct, frozen=True, eq=False, dict=True):
    """Where something stood in the request as the agent sent it, and what stood there."""

    path: str
    value: Json = None

    @cached_property
    def original(self) -> Original:
        return Original.of(self.value)


class Part(Struct, frozen=True, eq=False, kw_only=True, dict=True):
    origin: Origin = Origin("")
    # Its JSON, less the cache mark. None for a part that we made.
    node: Json = None
    mark: Json = None
    # `node` is in a shape that the target does not know, so an edit writes it afresh.
    foreign: bool = False
    edited: bool = False

    def edit(self, **fields: Any) -> Self:
        return replace(self, edited=True, **fields)

    def with_node(self, node: Json) -> Self:
        return replace(self, node=node)

    def with_mark(self, mark: Json) -> Self:
        return replace(self, mark=mark)

    def as_text(self, text: str) -> "Text":
        """Makes a text that takes this part's place, and its cache mark."""
        return Text(text=text, origin=self.origin, mark=self.mark, edited=True)

    @property
    def size(self) -> int:
        """Estimates how many bytes it takes on the wire."""
        return len(encode(self.node))

    @cached_property
    def fingerprint(self) -> str:
        """Names its content in a lesson, alike before and after it is written."""
        return hashlib.sha256(self._content()).hexdigest()[:16]

    def _content(self) -> bytes:
        return encode(self.node)


class Text(Part, frozen=True):
    text: str
    # `node` is a tool's own JSON, shown here as text, and no block of the API.
    is_data: bool = False

    @property
    def size(self) -> int:
        return _WRAPPING + utf8_length(self.text)

    def _content(self) -> bytes:
        return encode(self.text)


class Attachment(Part, frozen=True):
    kind: MediaKind
    # By the bytes if they tell, else as declared. `label` is the declaration.
    mime: str = ""
    label: str = ""
    name: str = ""
    # Standard base64.
    data: str | None = None
    url: str | None = None
    # The provider holds it, or it is in a form that we pass on without reading.
    stored: bool = False
    # The content, if it is a text file.
    text: str | None = None
    width: int = 0
    height: int = 0
    pages: int = 0
    # How long it plays, if it is audio or video.
    clip: Clip | None = None
    # How closely the model is asked to look at an image.
    detail: str = ""
    # Why nobody could use it.
    problem: str = ""
    # Its header and trailer hint at damage.
    suspect: bool = False
    # It came encoded as its dialect asks, in the kind of block that its bytes call for.
    tidy: bool = True

    @property
    def noun(self) -> str:
        return "PDF" if self.mime == PDF else self.kind

    @property
    def size(self) -> int:
        return 2 * _WRAPPING + len(self.data or self.url or self.text or "")

    def _content(self) -> bytes:
        return payload.encode() if (payload := self.data or self.url) else encode(self.node)


class ToolCall(Part, frozen=True):
    id: str
    name: str
    # As on the wire: an object, or a string that should hold one.
    input: Json
    # A custom tool takes free text. A built-in one has a result of its own shape. A fragment is a later
    # piece of a call whose arguments were streamed, and has no name.
    kind: Literal["function", "custom", "builtin", "fragment"] = "function"
    # The next call in the reply is a further piece of this one.
    goes_on: bool = False
    # The conversation may go on without its result.
    is_async: bool = False

    @cached_property
    def input_text(self) -> str:
        return self.input if isinstance(self.input, str) else to_text(self.input)

    @property
    def size(self) -> int:
        return 2 * _WRAPPING + len(self.id) + utf8_length(self.input_text)


class ToolResult(Part, frozen=True):
    # None where the API lets a result stand with no call.
    call_id: str | None
    parts: tuple[Part, ...]
    name: str = ""
    is_error: bool = False
    # More results may follow for the same call.
    running: bool = False

    @property
    def size(self) -> int:
        return 2 * _WRAPPING + sum(part.size for part in self.parts)


class Reasoning(Part, frozen=True):
    text: str = ""
    # The signature or encrypted content.
    seal: str = ""
    # `node` holds keys of the message itself, not a block of its content.
    is_field: bool = False


class Compaction(Part, frozen=True):
    """Stands for history that a provider or an agent has summarised."""

    summary: str = ""
    seal: str = ""
    # The provider ignores whatever precedes it.
    resets: bool = False


class ServerTool(Part, frozen=True):
    """The call or the result of a tool that the provider runs itself."""

    id: str
    is_result: bool


class Opaque(Part, frozen=True):
    """Anything that we don't know. It is forwarded."""


def utf8_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode())
