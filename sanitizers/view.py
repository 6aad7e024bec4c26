"""A message, as every dialect presents it. Tool results belong to the user's side in all of them."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Literal

from fairlead.sanitizers.jsonio import Json
from fairlead.sanitizers.notes import keep_marks
from fairlead.sanitizers.parts import (
    Attachment,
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


class Message:
    """Never changed once read: an edit makes a new message. That is what lets requests share them."""

    __slots__ = (
        *("attachments", "breadth", "call_ids", "calls", "digest", "foreign", "marks", "memo", "node"),
        *("origin", "parts", "position", "reasoning", "result_ids", "results", "role", "server_tools"),
        *("weight", "wire_size"),
    )

    def __init__(
        self, role: Role, parts: Iterable[Part], origin: Origin, node: Json = None, foreign: bool = False
    ) -> None:
        self.role: Role = role
        self.parts = tuple(parts)
        self.origin = origin
        # Its JSON, or None for a message that we made. A foreign one is written afresh once edited.
        self.node = node
        self.foreign = foreign
        # While it is as the agent sent it: its index there, its length less cache marks, and its hash.
        self.position: int | None = None
        self.wire_size = 0
        self.digest = 0
        # As it was read: how many parts it has at any depth, and how many bytes of memory it takes.
        self.breadth = self.weight = 0
        # What later stages have worked out about it.
        self.memo: dict[Hashable, Any] = {}

        # Indexes, so that a rule skips at a glance the messages that don't concern it.
        calls, results, attachments, reasoning, server_tools, marks = [], [], [], [], [], 0
        call_ids, result_ids = [], []
        for part in self.parts:
            marks += part.mark is not None
            if isinstance(part, Text):
                continue
            if isinstance(part, ToolCall):
                calls.append(part)
                call_ids.append(part.id)
            elif isinstance(part, ToolResult):
                results.append(part)
                result_ids.append(part.call_id)
                for inner in part.parts:
                    marks += inner.mark is not None
                    if isinstance(inner, Attachment):
                        attachments.append(inner)
            elif isinstance(part, Attachment):
                attachments.append(part)
            elif isinstance(part, Reasoning):
                reasoning.append(part)
            elif isinstance(part, ServerTool):
                server_tools.append(part)
        self.calls, self.results, self.marks = tuple(calls), tuple(results), marks
        self.call_ids, self.result_ids = tuple(call_ids), tuple(result_ids)
        self.attachments, self.reasoning = tuple(attachments), tuple(reasoning)
        self.server_tools = tuple(server_tools)

    @property
    def size(self) -> int:
        return self.wire_size or _WRAPPING + sum(part.size for part in self.parts)

    def leaves(self) -> Iterator[Part]:
        """Every part in the order that the model reads them, a result's content before the result."""
        for part in self.parts:
            if isinstance(part, ToolResult):
                yield from part.parts
            yield part

    def with_parts(self, parts: Iterable[Part]) -> "Message":
        return Message(self.role, parts, self.origin, self.node, self.foreign)

    def with_node(self, node: Json) -> "Message":
        return Message(self.role, self.parts, self.origin, node, self.foreign)

    def annotated(self, parts: Iterable[Part]) -> "Message":
        """The same bytes on the wire, with more known about its parts."""
        twin = self.with_parts(parts)
        twin.position, twin.wire_size, twin.digest = self.position, self.wire_size, self.digest
        return twin

    def replacing(self, swaps: dict[Part, Part]) -> "Message":
        """With these parts exchanged, also inside tool results."""

        def swap(part: Part) -> Part:
            new = swaps.get(part, part)
            if isinstance(new, ToolResult) and any(inner in swaps for inner in new.parts):
                return new.edit(parts=tuple(swaps.get(inner, inner) for inner in new.parts))
            return new

        return self.with_parts(map(swap, self.parts))


def exchange(messages: list[Message], swaps: dict[Part, list[Part]]) -> list[Message]:
    """With each of these parts replaced by none, one or several. A message that is left empty goes."""
    if not swaps:
        return messages
    result = []
    for message in messages:
        if not any(part in swaps for part in message.parts):
            result.append(message)
        elif parts := keep_marks(
            message.parts, [new for part in message.parts for new in swaps.get(part, [part])]
        ):
            result.append(message.with_parts(parts))
    return result
