"""Other ways to write the same content, for servers that know only one of them."""

import hashlib
import re
from dataclasses import replace

from fairlead.sanitizers.jsonio import Json, object_at, text_at, without
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.message import Message, exchange
from fairlead.sanitizers.model.parts import Attachment, Part, Reasoning, Text, ToolCall, ToolResult
from fairlead.sanitizers.rules.images import convert_image
from fairlead.sanitizers.rules.rule import (
    Context,
    Edit,
    Surroundings,
    history_rule,
    message_rule,
    part_rule,
    repaired,
    user_note,
)

_PLAIN_IMAGES = frozenset({"image/png", "image/jpeg"})
_OUTPUT_KEYS = {"function_call_output": "output", "tool_result": "content"}
_NOT_IN_A_NAME = re.compile(r"[^\w .@-]+")


@message_rule(
    dialects=("chat",),
    group="spelling",
    on_refusal=r"content type: <nil>|missing field `content`",
    errors=(
        "invalid message content type: <nil>",
        "missing field `content`",
    ),
)
def null_content(message: Message, where: Surroundings) -> Edit | None:
    """Writes an empty string where a reply with calls has null content, or none."""
    if message.foreign or not message.calls or message.node.get("content") is not None:
        return None
    return repaired(message.with_node({**message.node, "content": ""}), "this host takes no null content")


@message_rule(
    dialects=("chat",),
    group="order",
    on_refusal=r"blocks must be non-empty|is blank",
    errors=("text content blocks must be non-empty",),
)
def empty_content(message: Message, where: Surroundings) -> Edit | None:
    """Writes null where a reply with calls has an empty string for content."""
    if message.foreign or not message.calls or message.node.get("content") != "":
        return None
    return repaired(message.with_node({**message.node, "content": None}), "this host takes no empty content")


@message_rule(
    dialects=("chat",),
    group="rare",
    on_refusal=r"content.{0,30}must be (omitted|absent)",
    errors=("content must be omitted when tool_calls is set",),
)
def absent_content(message: Message, where: Surroundings) -> Edit | None:
    """Leaves out the content of a reply with calls, where it is null or empty."""
    if message.foreign or not message.calls or message.node.get("content", True) not in (None, ""):
        return None
    return repaired(message.with_node(without(message.node, "content")), "this host takes no empty content")


@message_rule(
    dialects=("chat", "responses", "anthropic"),
    group="spelling",
    on_refusal=r"NoneType|not nullable",
    errors=(
        "'NoneType' object is not iterable",
        "Value is not nullable",
    ),
)
def null_fields(message: Message, where: Surroundings) -> Edit | None:
    """Leaves out a message's keys whose value is null, as SDKs write them when a reply is sent back."""
    node = message.node
    if message.foreign or not isinstance(node, dict) or message.role == "other":
        return None
    needed = ("content",) if "role" in node else ()
    if not (nulls := [key for key, value in node.items() if value is None and key not in needed]):
        return None
    return repaired(_rewritten(message, without(node, *nulls)), "this host takes no null fields")


@part_rule(
    ToolCall,
    dialects=("chat",),
    group="spelling",
    on_refusal=r"tool.call type",
    errors=("Missing tool call type",),
)
def untyped_call(part: ToolCall, where: Surroundings) -> Edit | None:
    """Gives a call the `type` that it lacks."""
    if part.foreign or not object_at(part.node, "function", "custom") or text_at(part.node, "type"):
        return None
    return repaired(part.edit(), "this host needs a call's type")


@message_rule(
    dialects=("responses",),
    group="spelling",
    on_refusal=r"missing field `type`",
    errors=("missing field `type`",),
)
def untyped_message(message: Message, where: Surroundings) -> Edit | None:
    """Gives a user's or a system message the `type` that it lacks."""
    node = message.node
    if message.foreign or message.role == "assistant" or not text_at(node, "role") or "type" in node:
        return None
    return repaired(message.with_node({"type": "message", **node}), "this host needs a message's type")


@message_rule(
    dialects=("chat",),
    group="spelling",
    on_refusal=r"content.{0,60}(must be|expected) a string",
    errors=(
        "content must be a string",
        "content: invalid type: sequence, expected a string",
    ),
)
def string_content(message: Message, where: Surroundings) -> Edit | None:
    """Writes a list of plain text parts as one string."""
    blocks = message.node.get("content") if isinstance(message.node, dict) else None
    if message.foreign or not isinstance(blocks, list) or not blocks or message.facts.marks:
        return None
    holder = message.results[0] if message.results else None
    content = [part for part in (holder or message).parts if not _is_beside_content(part)]
    texts = [part for part in content if isinstance(part, Text) and len(part.node or ()) <= 2]
    if not texts or len(texts) < len(content):
        return None
    joined, node = texts[0].as_text("\n\n".join(part.text for part in texts)), {**message.node, "content": ""}
    parts = [
        joined if part is texts[0] else part for part in (holder or message).parts if part not in texts[1:]
    ]
    new = message.with_node(node).with_parts(
        [holder.edit(parts=tuple(parts), node=node)] if holder else parts
    )
    return repaired(new, "this host takes content only as a string")


def _is_beside_content(part: Part) -> bool:
    return isinstance(part, ToolCall) or (isinstance(part, Reasoning) and part.is_field)


@message_rule(
    dialects=("chat", "responses", "anthropic"),
    group="full",
    on_refusal=r"content.{0,60}(must be|expected|should be) an? (valid )?(list|array|sequence)",
    errors=("content: Input should be a valid list",),
)
def list_content(message: Message, where: Surroundings) -> Edit | None:
    """Writes a string of content as a list of one text part."""
    node = message.node
    if message.foreign or message.role == "other" or not text_at(node, "content"):
        return None
    new = message.with_node({**node, "content": []})
    swaps: dict[Part, Part] = {part: part.edit(node=new.node) for part in message.results}
    return repaired(new.replacing(swaps), "this host takes content only as a list")


@part_rule(
    ToolResult,
    dialects=("responses", "anthropic"),
    group="spelling",
    on_refusal=r"(output|tool_result).{0,60}(must be|expected|should be) a (valid )?string",
    errors=(
        "output: invalid type: sequence, expected a string",
        "tool_result.content: Input should be a valid string",
    ),
)
def string_output(part: ToolResult, where: Surroundings) -> Edit | None:
    """Writes a tool's output as one string, where it is a list of plain text parts."""
    key = _OUTPUT_KEYS.get(text_at(part.node, "type"))
    if part.foreign or key is None or not isinstance(part.node.get(key), list):
        return None
    texts = [inner for inner in part.parts if isinstance(inner, Text) and inner.mark is None]
    if not texts or len(texts) < len(part.parts):
        return None
    joined = texts[0].as_text("\n\n".join(inner.text for inner in texts))
    new = part.edit(parts=(joined,), node={**part.node, key: ""})
    return repaired(new, "this host takes an output only as a string")


@message_rule(
    dialects=("responses",),
    group="full",
    on_refusal=r"missing.{0,20}\b(status|annotations)\b",
    errors=("The request failed because it is missing `input.status` parameter.",),
)
def complete_reply(message: Message, where: Surroundings) -> Edit | None:
    """Gives a reply's items the `status`, and its text the `annotations`, that they came with."""
    is_a_reply = (
        text_at(message.node, "role") == "assistant" or text_at(message.node, "type") == "function_call"
    )
    if message.foreign or not is_a_reply:
        return None
    swaps = {
        part: part.with_node({**part.node, "annotations": []})
        for part in message.parts
        if text_at(part.node, "type") == "output_text" and "annotations" not in part.node
    }
    if not swaps and "status" in message.node:
        return None
    new = _rewritten(message.replacing(swaps), {"status": "completed", **message.node})
    return repaired(new, "this host needs every field of a reply")


@message_rule(
    dialects=("chat",),
    group="ids",
    on_refusal=r"\bname\W* is (not|only) supported",
    errors=(
        '"name" is not supported by this endpoint',
        "name is only supported on role=function",
    ),
)
def message_name(message: Message, where: Surroundings) -> Edit | None:
    """Removes a message's `name`. A speaker's name moves to the start of what they said."""
    node = message.node
    if message.foreign or message.role == "other" or not isinstance(node, dict) or "name" not in node:
        return None
    new, name = _rewritten(message, without(node, "name")), text_at(node, "name")
    if name and not message.results:
        label = notes.note(f"from {_NOT_IN_A_NAME.sub('_', name[:64])}")
        first = next((part for part in new.parts if isinstance(part, Text)), None)
        new = new.replacing({first: first.edit(text=f"{label}\n{first.text}")} if first else {})
    return repaired(new, "this host takes no name on a message")


@history_rule(
    dialects=("gemini", "chat"),
    group="rare",
    on_refusal=r"function_response\.name|tool message.{0,30}\bname\b",
    errors=(
        "function_response.name: Name cannot be empty.",
        "Tool message must have a 'name' field.",
    ),
)
def named_results(messages: list[Message], context: Context) -> list[Message]:
    """Gives each result the name of its call, where it has another or none."""
    names: dict[str | None, str] = {}
    swaps: dict[Part, list[Part]] = {}
    for message in messages:
        names |= {call.id: call.name for call in message.calls if call.id and call.name}
        for result in message.results:
            if (name := names.get(result.call_id, result.name)) != result.name:
                is_a_message = context.where.dialect.results_are_messages and not result.foreign
                node = {**result.node, "name": name} if is_a_message else result.node
                swaps[result] = [named := result.edit(name=name, node=node)]
                context.make(result.origin, repaired(named, "this host needs the name of a result's tool"))
    return exchange(messages, swaps)


@history_rule(
    dialects=("gemini",),
    group="ids",
    on_refusal=r"unknown name \W*id\W* at",
    errors=("Unknown name \"id\" at 'contents[1].parts[0].function_call': Cannot find field.",),
)
def no_call_ids(messages: list[Message], context: Context) -> list[Message]:
    """Removes the ids of calls and results, which Gemini then pairs by their order."""
    swaps: dict[Part, list[Part]] = {}
    order: dict[str | None, int] = {}
    mended = []
    for message in messages:
        order |= {call.id: len(order) + at for at, call in enumerate(message.calls)}
        in_order = iter(sorted(message.results, key=lambda result: order.get(result.call_id, 0)))
        parts = tuple(next(in_order) if isinstance(part, ToolResult) else part for part in message.parts)
        mended.append(message if parts == message.parts else message.with_parts(parts))
        for part in (*message.calls, *message.results):
            node = (
                {
                    key: without(value, "id") if isinstance(value, dict) else value
                    for key, value in part.node.items()
                }
                if part.node
                else part.node
            )
            if not part.foreign and node != part.node:
                swaps[part] = [new := part.with_node(node)]
                context.make(part.origin, repaired(new, "this host takes no call ids"))
    return exchange(mended, swaps) if swaps else messages


@part_rule(
    ToolResult,
    dialects=("chat", "responses", "anthropic", "bedrock"),
    group="spelling",
    on_refusal=r"tool.{0,40}content.{0,30}empty",
    errors=("tool message content cannot be empty",),
)
def empty_result(part: ToolResult, where: Surroundings) -> Edit | None:
    """Gives a result with no content a line that says so."""
    if any(not isinstance(inner, Text) or inner.text.strip() for inner in part.parts):
        return None
    words = notes.made(notes.note("the tool gave no output"))
    return repaired(part.edit(parts=(words,)), "this host takes no empty result")


@part_rule(
    Attachment,
    group="spelling",
    on_refusal=r"image/(gif|webp|avif|hei[cf])|image (type|format)|load image",
    errors=(
        "Failed to load image or audio file",
        "Unsupported MIME type: image/gif",
    ),
)
def plain_images(part: Attachment, where: Surroundings) -> Edit | None:
    """Converts an image to PNG or JPEG, for servers that read nothing else."""
    if part.mime in _PLAIN_IMAGES:
        return None
    return convert_image.fix(part, where._replace(profile=replace(where.profile, image_types=_PLAIN_IMAGES)))


@history_rule(
    dialects=("bedrock", "chat"),
    group="order",
    on_refusal=r"tool use blocks cannot be provided in the same turn|tool_calls, but not both",
    errors=(
        "Conversation blocks and tool use blocks cannot be provided in the same turn.",
        "Assistant message must have either content or tool_calls, but not both.",
    ),
)
def calls_apart(messages: list[Message], context: Context) -> list[Message]:
    """Puts a reply's text and its calls into separate messages."""
    mended: list[Message] = []
    for message in messages:
        said: list[Part] = [part for part in message.parts if isinstance(part, Text)] if message.calls else []
        if not said or message.foreign:
            mended.append(message)
            continue
        new = [Message("assistant", said, message.origin)]
        if "alternate-roles" in context.profile.rules_on:
            new.append(user_note("continue", message.origin))
        new.append(message.with_parts(part for part in message.parts if part not in said))
        context.make(message.origin, Edit(new, "this model takes no text beside a call", action="moved"))
        mended += new
    return messages if len(mended) == len(messages) else mended


@history_rule(
    dialects=("chat",),
    group="order",
    on_refusal=r"single tool.calls?|one tool.call (at|per)",
    errors=("This model only supports single tool-calls at once!",),
)
def one_call_at_a_time(messages: list[Message], context: Context) -> list[Message]:
    """Gives each of a reply's parallel calls a reply of its own, followed by its result."""
    mended: list[Message] = []
    index = 0
    while index < len(messages):
        reply, index = messages[index], index + 1
        ids = reply.facts.call_ids
        answers = {answer.facts.result_ids: answer for answer in messages[index : index + len(ids)]}
        is_answered = len(answers) == len(ids) and all((id,) in answers for id in ids)
        if len(ids) < 2 or reply.foreign or not is_answered:
            mended.append(reply)
            continue
        first, *others = reply.calls
        replies = [reply.with_parts(part for part in reply.parts if part not in others)]
        replies += [Message("assistant", [call], reply.origin) for call in others]
        context.make(reply.origin, Edit([*replies], "this model takes one call at a time", action="moved"))
        for own, call in zip(replies, (first, *others), strict=True):
            mended += [own, answers[call.id,]]
        index += len(ids)
    return messages if len(mended) == len(messages) else mended


@history_rule(
    dialects=("responses",),
    group="full",
    on_refusal=r"missing.{0,20}\bid\b|OutputMessage\w*\W+id\b",
    errors=("{'type': 'missing', 'loc': ('body', 'input', 1, 'ResponseOutputMessageParam', 'id')}",),
)
def reply_id(messages: list[Message], context: Context) -> list[Message]:
    """Gives a reply that has no `id` one made from its place in the history."""
    mended = list(messages)
    for index, message in enumerate(messages):
        if (
            message.role == "assistant"
            and not message.facts.item_id
            and text_at(message.node, "role")
            and not message.foreign
        ):
            id = "msg_" + hashlib.sha256(message.origin.path.encode()).hexdigest()[:24]
            mended[index] = message.with_node({**message.node, "id": id})
            context.make(message.origin, repaired(mended[index], "this host needs a reply's id"))
    return messages if mended == messages else mended


@message_rule(
    dialects=("responses",),
    group="rare",
    on_refusal=r"content.{0,60}(must be|expected|should be) a (valid )?string",
    errors=("input[1].content: Input should be a valid string",),
)
def string_item(message: Message, where: Surroundings) -> Edit | None:
    """Writes a message item's list of plain text parts as one string."""
    # A reply's text comes with an empty list of annotations, which says nothing.
    plain: dict[Part, Part] = {
        part: part.with_node(_less_empty(part.node))
        for part in message.parts
        if isinstance(part, Text) and isinstance(part.node, dict)
    }
    return string_content.fix(message.replacing(plain), where) if plain and not message.foreign else None


def _less_empty(node: Json) -> Json:
    return {key: value for key, value in node.items() if value != []}


@history_rule(
    dialects=("anthropic", "chat", "responses"),
    group="ids",
    on_refusal=r"diagnostics\W+previous_message_id|comparison_response_id",
    errors=("diagnostics.previous_message_id: must be the `id` from a prior /v1/messages response",),
)
def stale_comparison(messages: list[Message], context: Context) -> list[Message]:
    """Removes the id of an earlier reply that the request names only to have its prompt cache diagnosed."""
    for name, key in (
        ("diagnostics", "previous_message_id"),
        ("prompt_cache_options", "comparison_response_id"),
    ):
        options = context.values.get(name)
        if text_at(options, key):
            context.set_field(name, without(options, key), "the provider does not know that reply")
    return messages


def _rewritten(message: Message, node: Json) -> Message:
    """An item, or a tool's message, is the JSON of its part as well."""
    own = (part for part in message.parts if part.origin is message.origin)
    gone, added = message.node.keys() - node.keys(), without(node, *message.node)
    return message.with_node(node).replacing(
        {part: part.with_node(without(part.node, *gone) | added) for part in own}
    )
