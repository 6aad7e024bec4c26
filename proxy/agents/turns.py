"""What a conversion carries: messages of the conversation model that belong to no API.

A turn is a `Message` with only text, attachments, calls and results in it. Its parts keep no JSON, so any
dialect writes them afresh, and its origin is its place in the saved file. Where a reader meets something that
cannot be carried, it puts a `LeftOut`, which the report counts and no writer sees.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.apis.reader import Reader
from fairlead.sanitizers.jsonio import Json, Object, mend_surrogates, text_at
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.message import Message, Role
from fairlead.sanitizers.model.parts import (
    PDF,
    Attachment,
    Origin,
    Part,
    Reasoning,
    ServerTool,
    Text,
    ToolCall,
    ToolResult,
)


class LeftOut(Part, frozen=True):
    what: str

    def at(self, place: str) -> Message:
        """Returns a turn that holds nothing else."""
        return new_turn("user", [self], place)


INJECTED = LeftOut("the agent's own instructions and reminders")
COMMANDS = LeftOut("commands to the agent itself")
REASONING = LeftOut("reasoning, which only its own provider can verify")
SEARCHES = LeftOut("searches that the provider made")
SEALED = LeftOut("summaries that only the provider can read; their turns are carried instead")

# Claude Code's opening, by which the ladder knows a summary.
_SUMMARY_OPENING = "This session is being continued from a previous conversation. Its summary:"
# The Responses API has no flag for it.
_FAILED = notes.note("the call failed")


def unknown(noun: str, kind: str) -> LeftOut:
    return LeftOut(f"{noun} of unknown type {notes.name(kind)}")


def carried(parts: Iterable[Part]) -> list[Part]:
    """Returns the parts without what is left out, also inside results."""
    return [
        with_content(part, carried(part.parts)) if isinstance(part, ToolResult) else part
        for part in parts
        if not isinstance(part, LeftOut)
    ]


def left_out_of(turn: Message) -> list[LeftOut]:
    return [part for part in turn.leaves() if isinstance(part, LeftOut)]


def with_content(result: ToolResult, parts: Iterable[Part]) -> ToolResult:
    return result.edit(parts=tuple(parts))


def new_turn(role: Role, parts: Iterable[Part], place: str = "") -> Message:
    return Message.of(role, parts, Origin(place))


def new_call(id: str, name: str, value: Json) -> ToolCall:
    """Its input becomes an object, which is the one form that every API takes."""
    if not isinstance(value, dict):
        value = {} if value in (None, "") else {"input": value}
    return ToolCall(id, name, value)


def note(words: str) -> Text:
    return Text(notes.note(words))


def quoted(what: str, content: str) -> Text:
    """Fences content that stands in a user's turn, so that it is not taken for the user's words."""
    return Text(notes.fenced(f"{what}; not the user's words", content))


def summary(text: str) -> Text:
    return Text(f"{_SUMMARY_OPENING}\n\n{text}")


def text_of(parts: Iterable[Part]) -> str:
    return "\n".join(part.text for part in parts if isinstance(part, Text))


def attachments_in(parts: Iterable[Part]) -> list[Attachment]:
    return [part for part in parts if isinstance(part, Attachment)]


def is_prompt(turn: Message) -> bool:
    """Tells whether a turn holds something from the user, and no result."""
    if turn.role != "user" or turn.results:
        return False
    return not all(notes.is_ours(text_of([part])) for part in carried(turn.parts))


def first_prompt(turns: Iterable[Message]) -> str:
    texts = (part.text for turn in filter(is_prompt, turns) for part in turn.parts if isinstance(part, Text))
    return next((abridged(text) for text in texts if not notes.is_ours(text)), "")


def abridged(prompt: str) -> str:
    return " ".join(prompt[:400].split())


def joined(turns: Iterable[Message]) -> list[Message]:
    """Makes one turn of the pieces of a reply, and one of its results. Blanks and what is left out go."""
    groups: list[tuple[Role, list[Part], str]] = []
    previous = None
    for turn in turns:
        is_reply = turn.role == "assistant"
        parts = [part for part in carried(turn.parts) if not isinstance(part, Text) or part.text.strip()]
        # Results follow the rest of a reply, and come before the rest of a prompt.
        for part in sorted(parts, key=lambda part: isinstance(part, ToolResult), reverse=not is_reply):
            group = "results" if isinstance(part, ToolResult) else "reply" if is_reply else turn
            if group != previous:
                groups.append(("assistant" if group == "reply" else "user", [], turn.origin.path))
            groups[-1][1].append(part)
            previous = group
    return [new_turn(*group) for group in groups]


def read_turn(dialect: Dialect, node: Object, place: str = "") -> Message:
    try:
        message = Reader(dialect).message(node, place)
    except UnicodeEncodeError:
        # Agents save halves of characters, which the dialects expect to have been mended.
        return read_turn(dialect, json.loads(mend_surrogates(json.dumps(node).encode())), place)
    if message.role == "system":
        return INJECTED.at(place)
    parts: list[Part] = []
    for part in _portable(message.parts):
        match dialect.name, parts[-1:], part:
            # Before Gemini 3, a result's attachments stand after it.
            case "gemini", [ToolResult() as result], Attachment() | LeftOut():
                parts[-1] = with_content(result, [*result.parts, part])
            case _:
                parts.append(part)
    return new_turn("assistant" if message.role == "assistant" else "user", parts, place)


def read_content(content: Json) -> list[Part]:
    """Reads text and attachments in the form of any API or agent, since sessions do hold each other's."""
    return _content_only(
        read_turn(APIS["anthropic"].dialect, {"role": "user", "content": content or []}).parts
    )


def _content_only(parts: Iterable[Part]) -> list[Part]:
    return [part for part in parts if isinstance(part, Text | Attachment | LeftOut)]


def _portable(parts: Iterable[Part]) -> Iterator[Part]:
    for part in parts:
        match part:
            case Text(text=""):
                pass
            case Text(text=text):
                yield Text(text)
            case Attachment(text=str(text)):
                # Not every agent sends a text file that its session holds, but all of them send text.
                yield quoted("an attached file", text)
            case Attachment() if part.data or part.problem or (part.url or "").startswith("http"):
                # A wrong label or broken data stays as it is, for the rules to mend and report.
                mime = part.label or part.mime or ("image/png" if part.kind == "image" else PDF)
                yield Attachment(part.kind, mime, name=part.name, data=part.data or "", url=part.url)
            case Attachment():
                yield LeftOut("attachments whose data is not in the file")
            case ToolCall():
                name = part.name.removesuffix("_call") if part.kind == "builtin" else part.name
                yield new_call(part.id, name, _input_of(part))
            case ToolResult():
                content, failed = _content_only(_portable(part.parts)), part.is_error
                if text_of(content[:1]) == _FAILED:
                    content, failed = content[1:], True
                yield ToolResult(part.call_id or "", tuple(content), part.name, failed)
            case Reasoning():
                yield REASONING
            case ServerTool():
                yield SEARCHES
            case Part(node={"refusal": str(refusal)}) if refusal:
                yield Text(refusal)
            case Part(node={"tool_name": str(tool)}) if tool:
                yield note(f"the search found the tool {notes.name(tool)}")
            case _:
                yield unknown("parts", kind_of(part.node))


def kind_of(node: Json) -> str:
    """Names something unknown by its type, or else by its first key."""
    keys = node if isinstance(node, dict) else ()
    return text_at(node, "type") or next(iter(keys), "")


def _input_of(call: ToolCall) -> Json:
    if isinstance(call.input, str) and call.kind == "function":
        with suppress(ValueError, RecursionError):
            return json.loads(call.input)
    return call.input


def write_turn(dialect: Dialect, turn: Message, model: str = "") -> list[Object]:
    parts: list[Part] = []
    for part in carried(turn.parts):
        if isinstance(part, ToolResult) and dialect.name == "gemini" and "gemini-2" in model:
            parts += [with_content(part, [Text(text_of(part.parts))]), *attachments_in(part.parts)]
        else:
            parts.append(part)
    return dialect.write_message(turn.with_parts(_writable(part, dialect) for part in parts))


def _writable(part: Part, dialect: Dialect) -> Part:
    """A dialect adds no optional key to a part, so each starts from a node with those that we need."""
    match dialect.name, part:
        case "anthropic", Attachment() if part.name:
            return part.edit(node={"type": "document", "title": part.name})
        case "responses", Attachment():
            return part.edit(node={"type": "input_image"})
        case "responses", ToolCall():
            return part.edit(input=json.dumps(part.input, ensure_ascii=False))
        case "gemini", Attachment() if part.url:
            return part.with_node({"fileData": {"mimeType": part.mime, "fileUri": part.url}})
        case "gemini", ToolCall():
            return part.edit(node={"functionCall": {"id": ""}})
        case name, ToolResult():
            content = part.parts if attachments_in(part.parts) else (Text(text_of(part.parts)),)
            if part.is_error and name == "responses":
                content = (Text(_FAILED), *part.parts)
            node = {"functionResponse": {"id": ""}} if name == "gemini" else None
            return part.edit(parts=tuple(_writable(inner, dialect) for inner in content), node=node)
    return part.edit()
