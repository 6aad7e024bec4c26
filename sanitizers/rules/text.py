"""Text that is empty, blank or too long."""

import re
from collections.abc import Sequence

from fairlead.sanitizers.apis.gemini import SIGNATURE_KEYS
from fairlead.sanitizers.jsonio import Json, text_at
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.arguments import parse_object
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import Opaque, Part, Text, ToolCall, ToolResult
from fairlead.sanitizers.rules.rule import (
    Context,
    Edit,
    Surroundings,
    dropped,
    history_rule,
    message_rule,
    note_text,
    part_rule,
    repaired,
)

_ROOM_FOR_A_NOTE = 100
_SPECIAL_TOKEN = re.compile(r"<\|(?=\w{1,40}\|>)")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_ESCAPED_CONTROL = re.compile(r"(?<!\\)((?:\\\\)*+)\\u00(0[0-8BbEeFf]|1[0-9A-Fa-f])")


@part_rule(
    Text,
    limits=("blank_text",),
    errors=(
        "text content blocks must be non-empty",
        "text content blocks must contain non-whitespace text",
        "The text field in the ContentBlock object at messages.1.content.0 is blank.",
        "cache_control cannot be set for empty text blocks",
    ),
)
def blank_text(part: Text, where: Surroundings) -> Edit | None:
    """Drops a text block that is empty or whitespace. Except on Bedrock, whitespace stays beside other text."""
    is_taken = part.text and where.has_words and not where.dialect.refuses_whitespace_beside_text
    if where.profile.blank_text or is_taken:
        return None
    return _without_blank(part, where)


@part_rule(
    Text,
    on_refusal=r"non-whitespace text|text field .{0,80} is blank",
    group="spelling",
    errors=("text content blocks must contain non-whitespace text",),
)
def whitespace_text(part: Text, where: Surroundings) -> Edit | None:
    """Drops a block of whitespace beside other text. Anthropic writes such blocks itself, and takes them."""
    return _without_blank(part, where) if where.has_words else None


def _is_blank(text: Json) -> bool:
    return isinstance(text, str) and (not text or text.isspace())


def _not_blank(parts: Sequence[Part]) -> list[Part]:
    return [part for part in parts if not (isinstance(part, Text) and _is_blank(part.text))]


def _without_blank(part: Text, where: Surroundings) -> Edit | None:
    if not _is_blank(part.text) or text_at(part.node, *SIGNATURE_KEYS):
        return None
    if where.in_result and not where.dialect.refuses_blank_text_in_results:
        return None
    return dropped("blank text", lossy=False)


@history_rule(
    dialects=("anthropic", "bedrock"),
    limits=("blank_text",),
    errors=("system: text content blocks must be non-empty",),
)
def blank_system_text(context: Context) -> None:
    """Drops a blank block from the system prompt. The block before it takes its cache mark."""
    blocks = context.value("system")
    if context.profile.blank_text or not isinstance(blocks, list):
        return
    kept: list[Json] = []
    for block in blocks:
        if not isinstance(block, dict) or not _is_blank(block.get("text")):
            kept.append(block)
        elif kept and isinstance(kept[-1], dict) and block.get("cache_control"):
            kept[-1] = {**kept[-1], "cache_control": block["cache_control"]}
    if len(kept) < len(blocks):
        context.set_field("system", kept, "blank text")


@part_rule(Opaque, errors=("required oneof field 'data' must have one initialized field",))
def empty_part(part: Opaque, where: Surroundings) -> Edit | None:
    """Drops a block with nothing in it, which is what some agents make of a block that they don't know."""
    return dropped("empty block", lossy=False) if part.node in (None, {}) else None


@part_rule(
    Text,
    limits=("max_text_chars",),
    errors=("string too long. Expected a string with maximum length 10485760",),
)
def long_text(part: Text, where: Surroundings) -> Edit | None:
    """Keeps the head and the tail of a string that is over the API's length limit."""
    limit = where.profile.max_text_chars
    if limit is None or len(part.text) <= limit:
        return None
    text = notes.head_and_tail(part.text, max(0, limit - _ROOM_FOR_A_NOTE), part.origin.original.ref)
    return Edit([part.edit(text=text)], f"over {limit} characters", True, "trimmed")


@part_rule(
    (Text, ToolCall),
    group="characters",
    on_refusal=r"body is not valid JSON|special token|null byte|(null|control) character",
    errors=(
        "The request body is not valid JSON: unexpected end of data",
        "Encountered text corresponding to disallowed special token",
    ),
)
def special_characters(part: Text | ToolCall, where: Surroundings) -> Edit | None:
    """Writes control characters as their symbols, such as `␀`, and puts a space into a tokenizer's special tokens, such as `<|endoftext|>`."""
    why = "this host cannot read some of its characters"
    if isinstance(part, Text):
        text = _SPECIAL_TOKEN.sub("< |", _CONTROL.sub(lambda found: _symbol(ord(found[0])), part.text))
        return None if text == part.text else repaired(part.edit(text=text), why, lossy=True)
    text = _ESCAPED_CONTROL.sub(lambda found: found[1] + _symbol(int(found[2], 16)), part.input_text)
    text = _SPECIAL_TOKEN.sub("< |", text)
    value = text if isinstance(part.input, str) else parse_object(text)
    return (
        None
        if text == part.input_text or value is None
        else repaired(part.edit(input=value), why, lossy=True)
    )


def _symbol(control: int) -> str:
    return chr(ord("␀") + control)


@part_rule(
    ToolResult,
    dialects=("anthropic", "bedrock"),
    errors=(
        "content cannot be empty if `is_error` is true",
        "cannot be empty when status value is error.",
    ),
)
def empty_error_result(part: ToolResult, where: Surroundings) -> Edit | None:
    """Gives an error result with no content a line of text."""
    if not part.is_error or _not_blank(part.parts):
        return None
    return repaired(part.edit(parts=(note_text("the tool failed and gave no output"),)), "empty error result")


@part_rule(
    ToolResult,
    dialects=("chat", "responses", "anthropic", "bedrock"),
    group="spelling",
    on_refusal=r"tool.{0,40}content.{0,30}empty",
    errors=("tool message content cannot be empty",),
)
def empty_result(part: ToolResult, where: Surroundings) -> Edit | None:
    """Gives a result with no content a line that says so."""
    if _not_blank(part.parts):
        return None
    return repaired(
        part.edit(parts=(note_text("the tool gave no output"),)), "this host takes no empty result"
    )


@message_rule(
    errors=(
        "user messages must have non-empty content",
        "contents.parts must not be empty.",
        "Invalid value for 'content': expected a string, got null.",
        "Invalid 'messages[1].tool_calls': empty array.",
    )
)
def empty_message(message: Message, where: Surroundings) -> Edit | None:
    """Drops an empty reply, fills an empty user message with a placeholder, and mends a null or an empty
    list where the API wants something else.
    """
    if where.dialect.has_fields_beside_content:
        return _empty_content(message) if isinstance(message.node, dict) and message.role != "other" else None
    if message.parts or message.role in where.dialect.roles_that_may_be_empty:
        return None
    if message.role == "user":
        return repaired(message.with_parts([note_text("empty message")]), "empty message")
    return dropped("empty message", lossy=False)


def _empty_content(message: Message) -> Edit | None:
    node, content = message.node, message.node.get("content")
    stands_alone = message.calls or any(map(node.get, ("function_call", "audio", "refusal")))
    if not message.foreign and (content == [] or (content is None and not stands_alone)):
        if not message.parts and message.role != "user" and not stands_alone:
            return dropped("empty message", lossy=False)
        filled = {**node, "content": ""}
        parts = [part.edit(node=filled) if part.node is node else part for part in message.parts]
        return repaired(message.with_node(filled).with_parts(parts), "null or empty content")
    if node.get("tool_calls") == []:
        return repaired(message.with_parts(message.parts), "empty list of tool calls")
    return None


@message_rule(
    on_refusal=r"must not be empty|must (have|be) non-empty|either content or tool_calls|content or tool_calls must be set",
    group="spelling",
    errors=(
        "the message at position 29 with role 'assistant' must not be empty",
        "all messages must have non-empty content except for the optional final assistant message",
        "Assistant message must have either content or tool_calls, but not none.",
    ),
)
def empty_reply(message: Message, where: Surroundings) -> Edit | None:
    """Drops replies with no text and no call, which an aborted turn leaves behind."""
    if message.role != "assistant" or message.facts.marks:
        return None
    others = _not_blank(message.parts)
    if not others or (where.dialect.has_fields_beside_content and len(others) == len(message.reasoning)):
        return dropped("empty reply", lossy=bool(others))
    return None
