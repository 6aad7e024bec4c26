"""A message, as every dialect presents it. Tool results belong to the user's side in all of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from fairlead.sanitizers.jsonio import Json, text_at
from fairlead.sanitizers.model.changes import Change
from fairlead.sanitizers.model.notes import keep_marks
from fairlead.sanitizers.model.parts import (
    Attachment,
    Compaction,
    Opaque,
    Origin,
    Part,
    Reasoning,
    ServerTool,
    Text,
    ToolCall,
    ToolResult,
)

Role = Literal["system", "user", "assistant", "other"]

_WRAPPING = 32


class Has:
    """The bits of `Facts.kinds`. They are plain numbers, since every request tests them for every message."""

    SYSTEM_ROLE = 1 << 0
    MARK = 1 << 1
    # A cache mark that says how long it lasts.
    TIMED_MARK = 1 << 2
    ATTACHMENT = 1 << 3
    DOCUMENT = 1 << 4
    ATTACHMENT_IN_RESULT = 1 << 5
    ATTACHMENT_IN_ERROR = 1 << 6
    REASONING = 1 << 7
    UNSEALED_REASONING = 1 << 8
    REASONING_LAST = 1 << 9
    SERVER_TOOL = 1 << 10
    UNNAMED_RESULT = 1 << 11
    # Some other part stands before one of its results.
    LATE_RESULT = 1 << 12
    # It is an item that we don't read, such as a reference.
    UNREAD_ITEM = 1 << 13
    # It opens with a compaction block, before which the provider ignores everything.
    RESET = 1 << 14


class Facts(Struct, frozen=True, gc=False):
    """A message in a few numbers. A sound history passes the rules on these alone."""

    role: Role
    path: str
    # Whether it stands for a message that the agent sent, and is not one that we made.
    is_the_agents: bool
    parts: int
    kinds: int
    marks: int = 0
    call_ids: tuple[str, ...] = ()
    result_ids: tuple[str | None, ...] = ()
    # The calls that the conversation may go on without.
    async_ids: tuple[str, ...] = ()
    item_id: str = ""
    images: int = 0
    longest_side: int = 0


class Content(Struct, frozen=True):
    """A message, decoded."""

    parts: tuple[Part, ...]
    origin: Origin
    # Its JSON, or None for a message that we made. A foreign one is written afresh once edited.
    node: Json
    foreign: bool
    # Its length in the request, less cache marks, while it is as the agent sent it.
    size: int = 0


# It decodes a closed message. The flag says whether the content is likely to be wanted on later requests.
Opener = Callable[["Message", bool], Content]


class Message(Struct, eq=False):
    """One message of a history. An edit never changes it, but makes a new one with `of`.

    A message that was read before starts closed, with only its `facts`. Whatever asks for its parts opens it.
    """

    role: Role
    facts: Facts
    # A hash of all that it is made of, or 0 if none has been needed yet.
    key: int = 0
    # How it is sent: as the request's own message of this index, or else as `wire`.
    position: int | None = None
    opener: Opener | None = None
    wire: bytes | None = None
    _content: Content | None = None

    @classmethod
    def of(
        cls, role: Role, parts: Iterable[Part], origin: Origin, node: Json = None, foreign: bool = False
    ) -> "Message":
        content = Content(tuple(parts), origin, node, foreign)
        return cls(role, _facts_of(role, content), _content=content)

    def close(self) -> None:
        """Lets go of its content, if that can be had again."""
        if self.opener:
            self._content = None

    def as_sent(self, position: int, key: int, size: int, opener: Opener) -> None:
        """Notes where a message that has just been read stands in the request."""
        self.position, self.key, self.opener = position, key, opener
        self._content = replace(self.content, size=size)

    def opened_once(self) -> "Message":
        """Returns this message with its content at hand, for work whose result is remembered in its place."""
        if self._content or not self.opener:
            return self
        return replace(self, _content=self.opener(self, False))

    @property
    def content(self) -> Content:
        if self._content is None:
            assert self.opener
            self._content = self.opener(self, True)
        return self._content

    @property
    def parts(self) -> tuple[Part, ...]:
        return (self._content or self.content).parts

    @property
    def origin(self) -> Origin:
        return self.content.origin

    @property
    def node(self) -> Json:
        return (self._content or self.content).node

    @property
    def foreign(self) -> bool:
        return (self._content or self.content).foreign

    # None of these opens a message that has no such part.

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return (
            tuple([part for part in self.parts if isinstance(part, ToolCall)]) if self.facts.call_ids else ()
        )

    @property
    def results(self) -> tuple[ToolResult, ...]:
        return (
            tuple([part for part in self.parts if isinstance(part, ToolResult)])
            if self.facts.result_ids
            else ()
        )

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        """Returns its attachments, those inside results too."""
        held = self.leaves() if self.facts.kinds & Has.ATTACHMENT else ()
        return tuple([part for part in held if isinstance(part, Attachment)])

    @property
    def reasoning(self) -> tuple[Reasoning, ...]:
        held = self.parts if self.facts.kinds & Has.REASONING else ()
        return tuple([part for part in held if isinstance(part, Reasoning)])

    @property
    def size(self) -> int:
        return self.content.size or _WRAPPING + sum(part.size for part in self.parts)

    def leaves(self) -> list[Part]:
        """Lists every part in the order that the model reads them, a result's content before the result."""
        leaves: list[Part] = []
        for part in self.parts:
            if type(part) is ToolResult:
                leaves += part.parts
            leaves.append(part)
        return leaves

    def with_parts(self, parts: Iterable[Part]) -> "Message":
        return Message.of(self.role, parts, self.origin, self.node, self.foreign)

    def with_node(self, node: Json) -> "Message":
        return Message.of(self.role, self.parts, self.origin, node, self.foreign)

    def annotated(self, parts: Iterable[Part]) -> "Message":
        """Returns a twin with the same bytes on the wire, and more known about its parts."""
        twin = self.with_parts(parts)
        twin.position, twin._content = self.position, replace(twin.content, size=self.content.size)
        return twin

    def replacing(self, swaps: dict[Part, Part]) -> "Message":
        """Returns a copy with these parts exchanged, also inside tool results."""

        def swap(part: Part) -> Part:
            new = swaps.get(part, part)
            if isinstance(new, ToolResult) and not swaps.keys().isdisjoint(new.parts):
                return new.edit(parts=tuple(swaps.get(inner, inner) for inner in new.parts))
            return new

        return self.with_parts(map(swap, self.parts))


class Rewritten(Struct, frozen=True):
    """What takes one message's place, and the record of that."""

    messages: Sequence[Message]
    changes: Sequence[Change] = ()
    # One line for each rule that raised.
    failures: Sequence[str] = ()


def exchange(messages: list[Message], swaps: Mapping[Any, Sequence[Any]]) -> list[Message]:
    """Replaces these messages and parts, each by none, one or several. A message that is left empty goes."""

    def exchanged(part: Part) -> Sequence[Part]:
        if isinstance(part, ToolResult) and not swaps.keys().isdisjoint(part.parts):
            return [part.edit(parts=tuple(new for inner in part.parts for new in exchanged(inner)))]
        return swaps.get(part, [part])

    if not swaps:
        return messages
    result: list[Message] = []
    for message in messages:
        # A closed message cannot hold a part that somebody has in hand.
        if message._content is None or swaps.keys().isdisjoint(message.leaves()):
            result += swaps.get(message, [message])
        elif parts := keep_marks(message.parts, [new for part in message.parts for new in exchanged(part)]):
            result.append(message.with_parts(parts))
    return result


def _facts_of(role: Role, content: Content) -> Facts:
    parts, origin = content.parts, content.origin
    kinds = Has.SYSTEM_ROLE if role == "system" else 0
    calls: list[ToolCall] = []
    result_ids: list[str | None] = []
    leaves = list(parts)
    for index, part in enumerate(parts):
        if type(part) is Text:
            continue
        if type(part) is ToolCall:
            calls.append(part)
        elif type(part) is ToolResult:
            if index > len(result_ids):
                kinds |= Has.LATE_RESULT
            if not part.name:
                kinds |= Has.UNNAMED_RESULT
            result_ids.append(part.call_id)
            leaves += part.parts
            if Attachment in map(type, part.parts):
                kinds |= Has.ATTACHMENT_IN_RESULT | (Has.ATTACHMENT_IN_ERROR if part.is_error else 0)
        elif isinstance(part, Reasoning):
            kinds |= Has.REASONING
            if not part.seal:
                kinds |= Has.UNSEALED_REASONING
            if part is parts[-1]:
                kinds |= Has.REASONING_LAST
        elif isinstance(part, ServerTool):
            kinds |= Has.SERVER_TOOL
        elif isinstance(part, Opaque) and not index and part.origin is origin:
            kinds |= Has.UNREAD_ITEM
        elif isinstance(part, Compaction) and not index and part.resets and not part.foreign:
            kinds |= Has.RESET
    marks = images = longest_side = 0
    for part in leaves:
        if part.mark is not None:
            marks += 1
            kinds |= Has.MARK | (Has.TIMED_MARK if text_at(part.mark, "ttl") else 0)
        if type(part) is Attachment:
            kinds |= Has.ATTACHMENT | (0 if part.kind == "image" else Has.DOCUMENT)
            images += part.kind == "image"
            longest_side = max(longest_side, part.width, part.height)
    return Facts(
        role,
        origin.path,
        origin.value is not None,
        len(parts),
        kinds,
        marks,
        tuple([call.id for call in calls]) if calls else (),
        tuple(result_ids),
        tuple([call.id for call in calls if call.is_async]) if calls else (),
        "" if content.foreign else text_at(content.node, "id"),
        images,
        longest_side,
    )
