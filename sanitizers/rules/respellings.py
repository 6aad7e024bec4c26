"""Other ways to write the same content, for servers that know only one of them."""

import hashlib
import re

from fairlead.sanitizers.apis.dialect import own_node
from fairlead.sanitizers.jsonio import Object, object_at, text_at, without
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import Part, Reasoning, Text, ToolCall, ToolResult
from fairlead.sanitizers.rules.rule import (
    Context,
    Edit,
    Surroundings,
    history_rule,
    message_rule,
    moved,
    note_message,
    one_text,
    part_rule,
    repaired,
    whole_parts,
)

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
    node = own_node(message)
    needed = ("content",) if "role" in node else ()
    nulls = [key for key, value in node.items() if value is None and key not in needed]
    if not nulls or message.role == "other":
        return None
    return repaired(with_own_keys(message, without(node, *nulls)), "this host takes no null fields")


@part_rule(
    ToolCall,
    dialects=("chat",),
    group="spelling",
    on_refusal=r"tool.call type",
    errors=("Missing tool call type",),
)
def untyped_call(part: ToolCall, where: Surroundings) -> Edit | None:
    """Gives a call the `type` that it lacks."""
    if not object_at(own_node(part), "function", "custom") or text_at(part.node, "type"):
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
    node = own_node(message)
    if message.role == "assistant" or not text_at(node, "role") or "type" in node:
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
    blocks = own_node(message).get("content")
    if not isinstance(blocks, list) or not blocks or message.facts.marks:
        return None
    result = message.results[0] if message.results else None
    parts = (result or message).parts
    content = [part for part in parts if not _is_beside_content(part)]
    texts = [part for part in content if isinstance(part, Text) and len(part.node or ()) <= 2]
    if not texts or len(texts) < len(content):
        return None
    parts = tuple(one_text(texts) if part is texts[0] else part for part in parts if part not in texts[1:])
    node = {**message.node, "content": ""}
    new = message.with_node(node).with_parts([result.edit(parts=parts, node=node)] if result else parts)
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
    if message.role == "other" or not text_at(own_node(message), "content"):
        return None
    node = {**message.node, "content": []}
    new = message.with_node(node).replacing({part: part.edit(node=node) for part in message.results})
    return repaired(new, "this host takes content only as a list")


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
    key = _OUTPUT_KEYS.get(text_at(own_node(part), "type"))
    if key is None or not isinstance(part.node.get(key), list):
        return None
    texts = [inner for inner in part.parts if isinstance(inner, Text) and inner.mark is None]
    if not texts or len(texts) < len(part.parts):
        return None
    new = part.edit(parts=(one_text(texts),), node={**part.node, key: ""})
    return repaired(new, "this host takes an output only as a string")


@message_rule(
    dialects=("responses",),
    group="full",
    on_refusal=r"missing.{0,20}\b(status|annotations)\b",
    errors=("The request failed because it is missing `input.status` parameter.",),
)
def complete_reply(message: Message, where: Surroundings) -> Edit | None:
    """Gives a reply's items the `status`, and its text the `annotations`, that they came with."""
    node = own_node(message)
    if node.get("role") != "assistant" and node.get("type") != "function_call":
        return None
    swaps = {
        part: part.with_node({**part.node, "annotations": []})
        for part in message.parts
        if text_at(part.node, "type") == "output_text" and "annotations" not in part.node
    }
    if not swaps and "status" in node:
        return None
    new = with_own_keys(message.replacing(swaps), {"status": "completed", **node})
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
    node = own_node(message)
    if message.role == "other" or "name" not in node:
        return None
    new, name = with_own_keys(message, without(node, "name")), text_at(node, "name")
    first = next((part for part in new.parts if isinstance(part, Text)), None)
    if name and first and not message.results:
        label = notes.note(f"from {_NOT_IN_A_NAME.sub('_', name[:64])}")
        new = new.replacing({first: first.edit(text=f"{label}\n{first.text}")})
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
def named_results(context: Context) -> None:
    """Gives each result the name of its call, where it has another or none."""
    names: dict[str | None, str] = {}
    for message in context.messages:
        names |= {call.id: call.name for call in message.calls if call.id and call.name}
        for result in message.results:
            name = names.get(result.call_id, result.name)
            if name != result.name:
                is_a_message = context.dialect.results_are_messages and not result.foreign
                named = result.edit(
                    name=name, node={**result.node, "name": name} if is_a_message else result.node
                )
                context.replace(result, repaired(named, "this host needs the name of a result's tool"))


@history_rule(
    dialects=("gemini",),
    group="ids",
    on_refusal=r"unknown name \W*id\W* at",
    errors=("Unknown name \"id\" at 'contents[1].parts[0].function_call': Cannot find field.",),
)
def no_call_ids(context: Context) -> None:
    """Removes the ids of calls and results, which Gemini then pairs by their order."""
    order: dict[str | None, int] = {}
    mended = []
    for message in context.messages:
        order |= {call.id: len(order) + at for at, call in enumerate(message.calls)}
        in_order = iter(sorted(message.results, key=lambda result: order.get(result.call_id, 0)))
        parts = tuple(next(in_order) if isinstance(part, ToolResult) else part for part in message.parts)
        mended.append(message if parts == message.parts else message.with_parts(parts))
        for part in message.calls + message.results:
            own = own_node(part)
            node = {
                key: without(value, "id") if isinstance(value, dict) else value for key, value in own.items()
            }
            if node != own:
                context.replace(part, repaired(part.with_node(node), "this host takes no call ids"))
    if context.swaps:
        context.messages = mended


@history_rule(
    dialects=("bedrock", "chat"),
    group="order",
    on_refusal=r"tool use blocks cannot be provided in the same turn|tool_calls, but not both",
    errors=(
        "Conversation blocks and tool use blocks cannot be provided in the same turn.",
        "Assistant message must have either content or tool_calls, but not both.",
    ),
)
def calls_apart(context: Context) -> None:
    """Puts a reply's text and its calls into separate messages."""
    for message in context.messages:
        if not message.calls or message.foreign:
            continue
        said = [part for part in message.parts if isinstance(part, Text)]
        if said:
            new = [Message.of("assistant", said, message.origin)]
            if "alternate-roles" in context.profile.rules_on:
                new.append(note_message("user", "continue", message.origin))
            new.append(message.with_parts(part for part in message.parts if not isinstance(part, Text)))
            context.replace(message, moved(new, "this model takes no text beside a call"))


@history_rule(
    dialects=("chat",),
    group="order",
    on_refusal=r"single tool.calls?|one tool.call (at|per)",
    errors=("This model only supports single tool-calls at once!",),
)
def one_call_at_a_time(context: Context) -> None:
    """Gives each of a reply's parallel calls a reply of its own, followed by its result."""
    for index, reply in enumerate(context.messages, 1):
        ids = reply.facts.call_ids
        answers = {answer.facts.result_ids: answer for answer in context.messages[index : index + len(ids)]}
        is_answered = len(answers) == len(ids) and answers.keys() == {(id,) for id in ids}
        if len(ids) < 2 or reply.foreign or not is_answered or reply in context.swaps:
            continue
        others = reply.calls[1:]
        replies = [reply.with_parts(part for part in reply.parts if part not in others)]
        replies += [Message.of("assistant", [call], reply.origin) for call in others]
        context.record(reply.origin, moved(replies, "this model takes one call at a time"))
        context.swaps |= dict.fromkeys(answers.values(), ())
        context.swaps[reply] = [
            new for own, id in zip(replies, ids, strict=True) for new in (own, answers[id,])
        ]


@history_rule(
    dialects=("responses",),
    group="full",
    on_refusal=r"missing.{0,20}\bid\b|OutputMessage\w*\W+id\b",
    errors=("{'type': 'missing', 'loc': ('body', 'input', 1, 'ResponseOutputMessageParam', 'id')}",),
)
def reply_id(context: Context) -> None:
    """Gives a reply that has no `id` one made from its place in the history."""
    for message in context.messages:
        if message.role == "assistant" and not message.facts.item_id and text_at(own_node(message), "role"):
            id = "msg_" + hashlib.sha256(message.origin.path.encode()).hexdigest()[:24]
            new = message.with_node({**message.node, "id": id})
            context.replace(message, repaired(new, "this host needs a reply's id"))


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
        part: part.with_node({key: value for key, value in part.node.items() if value != []})
        for part in message.parts
        if isinstance(part, Text) and isinstance(part.node, dict)
    }
    return string_content.fix(message.replacing(plain), where) if plain else None


@history_rule(
    dialects=("anthropic", "chat", "responses"),
    group="ids",
    on_refusal=r"diagnostics\W+previous_message_id|comparison_response_id",
    errors=("diagnostics.previous_message_id: must be the `id` from a prior /v1/messages response",),
)
def stale_comparison(context: Context) -> None:
    """Removes the id of an earlier reply that the request names only to have its prompt cache diagnosed."""
    for name, key in (
        ("diagnostics", "previous_message_id"),
        ("prompt_cache_options", "comparison_response_id"),
    ):
        options = context.value(name)
        if text_at(options, key):
            context.set_field(name, without(options, key), "the provider does not know that reply")


def with_own_keys(message: Message, node: Object) -> Message:
    """Returns the message with keys added or removed, also in a part whose JSON is the message's."""
    gone, added = message.node.keys() - node.keys(), without(node, *message.node)
    swaps = {
        part: part.with_node(without(part.node, *gone) | added) for part in whole_parts(message) if part.node
    }
    return message.with_node(node).replacing(swaps)
