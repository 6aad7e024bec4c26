"""What a conversion carries: messages of the conversation model that belong to no API.

A turn is a `Message` with only text, attachments, calls and results in it. Its parts keep no JSON, so any
dialect writes them afresh, and its origin is its place in the saved file.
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

# Why something is left out.
INJECTED = "the agent's own instructions and reminders"
COMMANDS = "commands to the agent itself"
REASONING = "reasoning, which only its own provider can verify"
SEARCHES = "searches that the provider made"
SEALED = "summaries that only the provider can read; their turns are carried instead"

# Claude Code's opening, by which the ladder knows a summary.
_SUMMARY_OPENING = "This session is being continued from a previous conversation. Its summary:"
# The Responses API has no flag for it.
_FAILED = notes.note("the call failed")


class Omissions(dict[str, list[str]]):
    """The places of what was left out, by its kind."""

    def add(self, what: str, place: str) -> None:
        self.setdefault(what, []).append(place)

    def unknown(self, noun: str, kind: str, place: str) -> None:
        self.add(f"{noun} of unknown type {notes.name(kind)}", place)


def new_turn(role: Role, parts: Iterable[Part], place: str = "") -> Message:
    return Message(role, parts, Origin(place))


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
    return any(not (isinstance(part, Text) and notes.is_ours(part.text)) for part in turn.parts)


def first_prompt(turns: Iterable[Message]) -> str:
    texts = (part.text for turn in turns if is_prompt(turn) for part in turn.parts if isinstance(part, Text))
    return next((" ".join(text[:400].split()) for text in texts if not notes.is_ours(text)), "")


def joined(turns: Iterable[Message]) -> list[Message]:
    """Makes one turn of the pieces of a reply, and one of its results. Empty turns go."""
    groups: list[tuple[Role, list[Part], str]] = []
    for turn in turns:
        results: list[Part] = [*turn.results]
        others = [part for part in turn.parts if not isinstance(part, ToolResult) and not is_blank(part)]
        if results and groups and isinstance(groups[-1][1][0], ToolResult):
            groups[-1][1].extend(results)
        elif results:
            groups.append(("user", results, turn.origin.path))
        if others and groups and groups[-1][0] == turn.role == "assistant":
            groups[-1][1].extend(others)
        elif others:
            groups.append((turn.role, others, turn.origin.path))
    return [new_turn(*group) for group in groups]


def is_blank(part: Part) -> bool:
    return isinstance(part, Text) and not part.text.strip()


def read_turn(dialect: Dialect, node: Object, place: str = "", omissions: Omissions | None = None) -> Message:
    omissions = Omissions() if omissions is None else omissions
    try:
        message = Reader(dialect).message(node, place)
    except UnicodeEncodeError:
        # Agents save halves of characters, which the dialects expect to have been mended.
        return read_turn(dialect, json.loads(mend_surrogates(json.dumps(node).encode())), place, omissions)
    if message.role == "system":
        omissions.add(INJECTED, place)
        return new_turn("user", [], place)
    parts: list[Part] = []
    for part in _portable(message.parts, place, omissions):
        # Before Gemini 3, a result's attachments stand after it.
        last = parts[-1] if parts and dialect.name == "gemini" else None
        if isinstance(last, ToolResult) and isinstance(part, Attachment):
            parts[-1] = last.edit(parts=(*last.parts, part))
        else:
            parts.append(part)
    return new_turn("assistant" if message.role == "assistant" else "user", parts, place)


def read_content(content: Json, place: str, omissions: Omissions) -> list[Part]:
    """Reads text and attachments in the form of any API or agent, since sessions do hold each other's."""
    turn = read_turn(APIS["anthropic"].dialect, {"role": "user", "content": content or []}, place, omissions)
    return _content_only(turn.parts)


def _content_only(parts: Iterable[Part]) -> list[Part]:
    return [part for part in parts if isinstance(part, Text | Attachment)]


def _portable(parts: Iterable[Part], place: str, omissions: Omissions) -> Iterator[Part]:
    for part in parts:
        match part:
            case Text(text=""):
                pass
            case Text():
                yield Text(part.text)
            case Attachment(text=str(text)):
                # Not every agent sends a text file that its session holds, but all of them send text.
                yield quoted("an attached file", text)
            case Attachment() if part.data or part.problem or (part.url or "").startswith("http"):
                # A wrong label or broken data stays as it is, for the rules to mend and report.
                mime = part.label or part.mime or ("image/png" if part.kind == "image" else PDF)
                yield Attachment(part.kind, mime, name=part.name, data=part.data or "", url=part.url)
            case Attachment():
                omissions.add("attachments whose data is not in the file", place)
            case ToolCall():
                name = part.name.removesuffix("_call") if part.kind == "builtin" else part.name
                yield new_call(part.id, name, _input_of(part))
            case ToolResult():
                content = _content_only(_portable(part.parts, place, omissions))
                marked = text_of(content[:1]) == _FAILED
                kept = tuple(content[1:] if marked else content)
                yield ToolResult(part.call_id or "", kept, part.name, part.is_error or marked)
            case Reasoning():
                omissions.add(REASONING, place)
            case ServerTool():
                omissions.add(SEARCHES, place)
            case _ if refusal := text_at(part.node, "refusal"):
                yield Text(refusal)
            case _ if tool := text_at(part.node, "tool_name"):
                yield note(f"the search found the tool {notes.name(tool)}")
            case _:
                keys = part.node if isinstance(part.node, dict) else ()
                omissions.unknown("parts", text_at(part.node, "type") or next(iter(keys), ""), place)


def _input_of(call: ToolCall) -> Json:
    if isinstance(call.input, str) and call.kind == "function":
        with suppress(ValueError, RecursionError):
            return json.loads(call.input)
    return call.input


def write_turn(dialect: Dialect, turn: Message, model: str = "") -> list[Object]:
    parts: list[Part] = []
    for part in turn.parts:
        if isinstance(part, ToolResult) and dialect.name == "gemini" and "gemini-2" in model:
            parts += [part.edit(parts=(Text(text_of(part.parts)),)), *attachments_in(part.parts)]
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
