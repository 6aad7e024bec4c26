"""An original, in whichever dialect it was sent, as a row of texts and attachments."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.apis.reader import Reader
from fairlead.sanitizers.jsonio import Json, decode, to_text
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.notes import name
from fairlead.sanitizers.model.parts import (
    Attachment,
    Compaction,
    Opaque,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)


class Piece(NamedTuple):
    # Who said it, if the original is a run of messages. Otherwise "".
    source: str
    content: str | Attachment


def pieces_of(original: bytes) -> list[Piece]:
    """An original is a string, a block, a message or a list of them. It does not say in which dialect."""
    value = decode(original)
    if isinstance(value, list) and all(isinstance(each, dict) for each in value):
        messages = list(map(_message, value))
        if any(message.role != "other" for message in messages):
            return list(_transcript(messages))
    return [Piece("", content) for content in _contents(_parts(value))]


def _message(node: Json) -> Message:
    """A dialect overlooks the keys that only another one has, so the reading that finds most is right."""
    readings = (Reader(api.dialect).message(node, "") for api in APIS.values())
    return max(readings, key=lambda message: sum(map(_substance, message.parts)))


def _substance(part: Part) -> int:
    return 2 if isinstance(part, ToolCall | ToolResult) else 0 if isinstance(part, Opaque) else 1


def _parts(value: Json) -> list[Part]:
    if isinstance(value, list) and all(isinstance(each, dict) for each in value):
        parts = [part for each in value for part in _parts(each)]
    else:
        # Each reader knows the others' blocks too.
        parts = [Reader(APIS["anthropic"].dialect).part(value, "")]
        if isinstance(parts[0], Opaque):
            parts = list(_message(value).parts)
    return [Opaque(node=value)] if all(isinstance(part, Opaque) for part in parts) else parts


def _transcript(messages: Iterable[Message]) -> Iterator[Piece]:
    tools: dict[str | None, str] = {}
    for message in messages:
        for part in message.parts:
            match part:
                case ToolCall():
                    tools[part.id] = part.name
                    yield Piece(f"the assistant called {name(part.name)}", part.input_text)
                case ToolResult():
                    tool = name(part.name or tools.get(part.call_id, "a-tool"))
                    source = f"{tool} {'failed' if part.is_error else 'returned'}"
                    yield from (Piece(source, content) for content in _contents(part.parts))
                case Reasoning():
                    yield Piece("the assistant thought", part.text)
                case Compaction():
                    yield Piece("a summary", part.summary)
                case _:
                    source = "an item" if message.role == "other" else f"the {message.role} said"
                    yield from (Piece(source, content) for content in _contents([part]))


def _contents(parts: Iterable[Part]) -> Iterator[str | Attachment]:
    for part in parts:
        match part:
            case Text():
                yield part.text
            case ToolResult():
                yield from _contents(part.parts)
            case ToolCall():
                yield f"{part.name} {part.input_text}"
            case Attachment():
                yield part
            case _:
                yield to_text(part.node)
