"""Reasoning that the provider will not take back, and the signatures and item ids that tie a history to it.

What a provider has signed stays until it refuses some. Item ids are optional, so a bad one is removed.
"""

import re
from bisect import bisect
from collections.abc import Callable
from itertools import groupby

from fairlead.sanitizers.apis.gemini import SIGNATURE_KEYS
from fairlead.sanitizers.jsonio import object_at, text_at, without
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.message import Has, Message, exchange
from fairlead.sanitizers.model.parts import Opaque, Origin, Part, Reasoning, ToolCall
from fairlead.sanitizers.rules.rule import (
    Context,
    Edit,
    Surroundings,
    dropped,
    history_rule,
    message_rule,
    omitted,
    part_rule,
    repaired,
)

# The value that Google documents for calls that its models did not make.
_UNSIGNED = "skip_thought_signature_validator"
_PREFIXES = {"message": "msg", "function_call": "fc", "custom_tool_call": "ctc", "reasoning": "rs"}
_WELL_FORMED = re.compile("[a-zA-Z0-9_-]{0,63}[a-zA-Z0-9-]")


@part_rule(
    Reasoning,
    dialects=("anthropic",),
    errors=(
        "thinking.signature: Field required",
        "Invalid `signature` in `thinking` block",
    ),
)
def unsigned_thinking(part: Reasoning, where: Surroundings) -> Edit | None:
    """Drops a thinking block that has no signature."""
    return None if part.seal else dropped("thinking with no signature")


@history_rule(
    dialects=("anthropic", "bedrock"),
    errors=("The final block in an assistant message cannot be `thinking`.",),
)
def trailing_thinking(messages: list[Message], context: Context) -> list[Message]:
    """Ends a reply that was cut off in its thinking with a line of text. The thinking stays, since a gap in
    signed thinking is refused too.
    """
    swaps: dict[Part, list[Part]] = {}
    merges = context.where.dialect.merges_neighbours
    for index in context.holding(messages, Has.REASONING_LAST):
        last, is_newest = messages[index].parts[-1], index + 1 == len(messages)
        goes_on = merges and not is_newest and messages[index + 1].role == "assistant"
        if not isinstance(last, Reasoning) or not last.seal or goes_on:
            continue
        if not is_newest:
            swaps[last] = [last, words := notes.made(notes.note("this reply was interrupted"))]
            context.insert(last.origin, words, "the reply ends in thinking")
            continue
        for part in reversed(messages[index].parts):
            if not isinstance(part, Reasoning) or not context.make(
                part.origin, dropped("the request ends in thinking")
            ):
                break
            swaps[part] = []
    return exchange(messages, swaps)


@history_rule(
    taught=True,
    errors=(
        "Invalid `signature` in `thinking` block",
        "The block is bound to a different conversation.",
        "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified.",
        "The encrypted content for item rs_1 could not be verified.",
        "This model doesn't support the reasoningContent.reasoningText.signature field",
    ),
)
def refused_reasoning(messages: list[Message], context: Context) -> list[Message]:
    """Once the provider has refused one item of reasoning, drops all that the request then held. Reasoning
    that is made afterwards stays.
    """
    if not (refused := context.profile.refused_blocks):
        return messages
    return _drop(
        messages,
        context,
        lambda _, part: part.fingerprint in refused,
        "the provider refused this request's reasoning",
    )


@history_rule(
    dialects=("responses",),
    errors=("Item with id 'rs_1' not found. Items are not persisted when `store` is set to false.",),
)
def unstored_reasoning(messages: list[Message], context: Context) -> list[Message]:
    """Drops a reasoning item that is only an id, in a request with `store: false`."""
    if context.values.get("store") is not False:
        return messages
    return _drop(
        messages,
        context,
        lambda _, part: not part.seal and not part.node.get("content"),
        "it was never stored",
        Has.UNSEALED_REASONING,
    )


@history_rule(
    dialects=("responses",),
    on_refusal=r"without its required following item",
    errors=("Item 'rs_1' of type 'reasoning' was provided without its required following item.",),
)
def lone_reasoning(messages: list[Message], context: Context) -> list[Message]:
    """Drops a reasoning item that the item it belongs to does not follow."""
    others = [index for index, message in enumerate(messages) if not message.facts.kinds & Has.REASONING]

    def is_lone(index: int, part: Reasoning) -> bool:
        at = bisect(others, index)
        after = messages[others[at]] if at < len(others) else None
        if after is None or after.role != "assistant" or after.foreign:
            return True
        return not part.seal and not text_at(after.node, "id")

    return _drop(messages, context, is_lone, "the item that it belongs to is missing")


def _drop(
    messages: list[Message],
    context: Context,
    test: Callable[[int, Reasoning], bool],
    why: str,
    among: int = Has.REASONING,
) -> list[Message]:
    swaps: dict[Part, list[Part]] = {
        part: []
        for index in context.holding(messages, among)
        for part in messages[index].reasoning
        if test(index, part) and context.make(part.origin, dropped(why))
    }
    if swaps and context.where.dialect.has_items:
        messages = _unlink(messages, swaps, context)
    return exchange(messages, swaps)


def _unlink(messages: list[Message], gone: dict[Part, list[Part]], context: Context) -> list[Message]:
    """An item's id ties it to the reasoning before it, so the id must go when that does."""
    mended, tied = [], False
    for message in messages:
        if message.reasoning or message.role != "assistant":
            tied = any(part in gone for part in message.reasoning)
        elif tied and text_at(message.node, "id") and not message.foreign:
            edit = without_item_id(message, "its reasoning was dropped")
            message = edit.new[0] if context.make(message.origin, edit) else message
        mended.append(message)
    return mended


def without_item_id(message: Message, why: str) -> Edit:
    """A built-in tool's item is nothing without its id, so it gives way to a placeholder."""
    own = [part for part in message.parts if part.origin is message.origin]
    if own and isinstance(own[0], Opaque):
        edit = omitted(own[0], notes.name(text_at(message.node, "type") or "item"), why)
        return edit._replace(new=[message.with_parts(edit.new)])
    parts = [
        part.with_node(without(part.node, "id")) if part in own and part.node else part
        for part in message.parts
    ]
    return repaired(
        message.with_node(without(message.node, "id")).with_parts(parts), f"item id removed: {why}"
    )


@part_rule(Reasoning, dialects=("responses",), errors=("Missing required parameter: 'input[1].summary'.",))
def reasoning_item_shape(part: Reasoning, where: Surroundings) -> Edit | None:
    """Gives a reasoning item the `summary` list that it must have."""
    if part.foreign or isinstance(part.node.get("summary"), list):
        return None
    return repaired(part.with_node({**part.node, "summary": []}), "a reasoning item needs a summary")


@history_rule(
    dialects=("responses",),
    on_refusal=r"array with maximum length 0",
    errors=("Invalid 'input[1].content': array too long. Expected an array with maximum length 0",),
)
def plain_reasoning(messages: list[Message], context: Context) -> list[Message]:
    """Drops reasoning items that hold plain text, as open models' servers write them."""
    return _drop(
        messages, context, lambda _, part: bool(part.node.get("content")), "reasoning from another host"
    )


@message_rule(
    dialects=("chat",),
    group="rare",
    on_refusal=r"reasoning_content.{0,60}(passed back|missing|required|必须)|(missing|缺少).{0,10}reasoning_content",
    errors=(
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
        "thinking is enabled but reasoning_content is missing in assistant tool call message",
    ),
)
def missing_reasoning_content(message: Message, where: Surroundings) -> Edit | None:
    """Adds a blank `reasoning_content` to replies that have none. Some hosts take an empty one for none."""
    node = message.node if isinstance(message.node, dict) and not message.foreign else {}
    if message.role != "assistant" or text_at(node, "reasoning_content"):
        return None
    blank = Reasoning(" ", is_field=True, node={"reasoning_content": " "})
    mended = Message("assistant", [blank, *message.parts], message.origin, node)
    return repaired(mended, "this model wants reasoning_content on every reply")


@history_rule(
    dialects=("anthropic", "responses"),
    on_refusal=r"(thinking|reasoning_\w+).{0,60}(passed back|is missing)",
    errors=(
        "The `content[].thinking` in the thinking mode must be passed back to the API.",
        "The `reasoning_text` in the thinking mode must be passed back to the API.",
        "thinking is enabled but reasoning_content is missing in assistant tool call message",
    ),
)
def missing_reasoning(messages: list[Message], context: Context) -> list[Message]:
    """Opens each reply that has no reasoning with a blank piece, for open models that want some back."""
    dialect, mended = context.where.dialect, []
    for role, group in groupby(messages, lambda message: message.role):
        first, *rest = run = list(group)
        if role == "assistant" and not any(reply.facts.kinds & Has.REASONING for reply in run):
            origin = Origin(first.origin.path)
            blank = Reasoning(" ", origin=origin, node=dialect.blank_reasoning)
            context.insert(origin, blank, "this model wants reasoning in every reply")
            if dialect.has_items:
                run = [Message(role, [blank], origin, blank.node), *run]
            else:
                run = [first.with_parts([blank, *first.parts]), *rest]
        mended += run
    return messages if mended == messages else mended


@message_rule(
    dialects=("gemini", "chat"),
    group="rare",
    on_refusal=r"(missing|缺少).{0,10}thought.?signature|thought.?signature.{0,20}(missing|required)",
    errors=("Function call is missing a thought_signature in functionCall parts.",),
)
def missing_signature(message: Message, where: Surroundings) -> Edit | None:
    """Puts Google's documented stand-in signature on the first call of each step that has none."""
    if not message.calls or message.calls[0].kind == "fragment" or signature_of(message.calls[0]):
        return None
    call = message.calls[0]
    return repaired(message.replacing({call: _signed(call, where)}), "the call has no thought signature")


@part_rule(
    Part,
    dialects=("gemini", "chat"),
    taught=True,
    errors=(
        "Corrupted thought signature.",
        "Invalid thought signature.",
    ),
)
def refused_signature(part: Part, where: Surroundings) -> Edit | None:
    """Once the provider has refused one signature, replaces all that the request then held: by the
    stand-in on a call, and by nothing elsewhere.
    """
    if not where.profile.refused_blocks or signature_of(part) in ("", _UNSIGNED):
        return None
    if signature_fingerprint(part) not in where.profile.refused_blocks:
        return None
    new = (
        _signed(part, where)
        if isinstance(part, ToolCall)
        else part.with_node(without(part.node, *SIGNATURE_KEYS))
    )
    return repaired(new, "the provider refused this request's signatures", lossy=True)


def signature_of(part: Part) -> str:
    if part.foreign:
        return ""
    return text_at(part.node, *SIGNATURE_KEYS) or text_at(
        object_at(object_at(part.node, "extra_content"), "google"), *SIGNATURE_KEYS
    )


def signature_fingerprint(part: Part) -> str:
    return Part(node=signature_of(part)).fingerprint


def _signed(call: ToolCall, where: Surroundings) -> Part:
    node = call.node if isinstance(call.node, dict) and not call.foreign else {}
    return call.edit(node=where.dialect.with_signature(node, _UNSIGNED), foreign=False)


@message_rule(
    dialects=("responses",),
    errors=(
        "Invalid 'input[1].id': 'toolu_1'. Expected an ID that begins with 'fc'.",
        "Expected an ID that contains letters, numbers, underscores, or dashes",
    ),
)
def item_id(message: Message, where: Surroundings) -> Edit | None:
    """Removes an item id that has the wrong prefix, length or characters."""
    node = message.node
    if message.foreign or not isinstance(node, dict) or not isinstance(id := node.get("id"), str):
        return None
    kind = text_at(node, "type") or ("message" if "role" in node else "")
    if kind not in _PREFIXES and not message.results:
        return None
    if _WELL_FORMED.fullmatch(id) and id.startswith(_PREFIXES.get(kind, "")):
        return None
    why = "this API did not issue that id"
    return dropped(why) if message.reasoning else without_item_id(message, why)


@history_rule(
    dialects=("responses",),
    errors=("Duplicate item found with id msg_1. Remove duplicate items from your input and try again.",),
)
def repeated_item(messages: list[Message], context: Context) -> list[Message]:
    """Drops an item that repeats an earlier one. One that only shares its id loses the id."""
    ids = [id for message in messages if (id := message.facts.item_id)]
    if len(set(ids)) == len(ids):
        return messages
    first: dict[str, Message] = {}
    mended = []
    for message in messages:
        id = message.facts.item_id
        if not id or first.setdefault(id, message) is message:
            mended.append(message)
            continue
        is_copy = first[id].node == message.node
        why = "an earlier item has the same id"
        edit = (
            dropped(why, lossy=not is_copy) if is_copy or message.reasoning else without_item_id(message, why)
        )
        mended += edit.new if context.make(message.origin, edit) else [message]
    return mended


@history_rule(dialects=("responses",))
def stale_compaction_trigger(messages: list[Message], context: Context) -> list[Message]:
    """Drops a `compaction_trigger` that a failed compaction left in the history. It is valid only as the
    last item.
    """
    stale = [
        messages[index]
        for index in context.holding(messages, Has.SYSTEM_ROLE)
        if index + 1 < len(messages)
        and messages[index].facts.kinds & Has.UNREAD_ITEM
        and text_at(messages[index].node, "type") == "compaction_trigger"
    ]
    for message in stale:
        context.make(message.origin, dropped("it is not the last item", lossy=False))
    gone = set(stale)
    return [message for message in messages if message not in gone] if gone else messages


@message_rule(
    dialects=("responses",),
    taught=True,
    errors=(
        "Item with id 'msg_1' not found.",
        "Item 'fc_1' of type 'function_call' was provided without its required 'reasoning' item: 'rs_1'.",
        "The requested item was created under a different Azure OpenAI resource.",
    ),
)
def stale_item_id(message: Message, where: Surroundings) -> Edit | None:
    """Once the provider has failed to find one item, removes every id that the request then held. Items
    that are only a reference give way to a placeholder.
    """
    refused = where.profile.refused_blocks
    if (
        not refused
        or message.reasoning
        or message.role == "system"
        or item_fingerprint(message) not in refused
    ):
        return None
    return without_item_id(message, "the provider does not hold this item")


def item_fingerprint(message: Message) -> str:
    id = message.facts.item_id
    return Part(node=["item", id]).fingerprint if id else ""
