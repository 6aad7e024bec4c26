"""Reasoning that the provider will not take back, and the signatures and item ids that tie a history to it.

What a provider has signed stays until it refuses some. Item ids are optional, so a bad one is removed.
"""

import re
from collections.abc import Callable
from itertools import groupby, takewhile, zip_longest

from fairlead.sanitizers.apis.dialect import own_node
from fairlead.sanitizers.apis.gemini import SIGNATURE_KEYS
from fairlead.sanitizers.jsonio import object_at, text_at, without
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.message import Has, Message
from fairlead.sanitizers.model.parts import Opaque, Origin, Part, Reasoning, ToolCall
from fairlead.sanitizers.rules.respellings import with_own_keys
from fairlead.sanitizers.rules.rule import (
    Context,
    Edit,
    Surroundings,
    dropped,
    history_rule,
    message_rule,
    note_text,
    omitted,
    part_rule,
    repaired,
    whole_parts,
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
def trailing_thinking(context: Context) -> None:
    """Ends a reply that was cut off in its thinking with a line of text. The thinking stays, since a gap in
    signed thinking is refused too.
    """
    if not context.holding(Has.REASONING_LAST):
        return
    for message, after in zip_longest(context.messages, context.messages[1:]):
        goes_on = after and after.role == "assistant" and context.dialect.merges_neighbours
        if not message.facts.kinds & Has.REASONING_LAST or not message.reasoning[-1].seal or goes_on:
            continue
        if after:
            last, words = message.parts[-1], note_text("this reply was interrupted")
            context.record_insertion(last.origin, words, "the reply ends in thinking")
            context.swaps[last] = [last, words]
        else:
            for part in takewhile(lambda part: isinstance(part, Reasoning), reversed(message.parts)):
                context.replace(part, dropped("the request ends in thinking"))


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
def refused_reasoning(context: Context) -> None:
    """Once the provider has refused one item of reasoning, drops all that the request then held. Reasoning
    that is made afterwards stays.
    """
    if refused := context.profile.refused_blocks:
        _drop(
            lambda part: part.fingerprint in refused, "the provider refused this request's reasoning", context
        )


@history_rule(
    dialects=("responses",),
    errors=("Item with id 'rs_1' not found. Items are not persisted when `store` is set to false.",),
)
def unstored_reasoning(context: Context) -> None:
    """Drops a reasoning item that is only an id, in a request with `store: false`."""
    if context.value("store") is False:
        why = "it was never stored"
        _drop(
            lambda part: not part.seal and not part.node.get("content"), why, context, Has.UNSEALED_REASONING
        )


@history_rule(
    dialects=("responses",),
    on_refusal=r"without its required following item",
    errors=("Item 'rs_1' of type 'reasoning' was provided without its required following item.",),
)
def lone_reasoning(context: Context) -> None:
    """Drops a reasoning item that the item it belongs to does not follow."""
    lone: set[Reasoning] = set()
    reply = None
    for message in reversed(context.messages):
        if not message.reasoning:
            reply = message if message.role == "assistant" else None
        for part in message.reasoning:
            if reply is None or reply.foreign or not (part.seal or reply.facts.item_id):
                lone.add(part)
    _drop(lambda part: part in lone, "the item that it belongs to is missing", context)


def _drop(
    is_bad: Callable[[Reasoning], bool], why: str, context: Context, among: int = Has.REASONING
) -> None:
    for message in context.holding(among):
        for part in filter(is_bad, message.reasoning):
            context.replace(part, dropped(why))
    if not context.swaps or not context.dialect.has_items:
        return
    # An item's id ties it to the reasoning before it, so the id must go when that does.
    is_tied = False
    for message in context.messages:
        if message.reasoning or message.role != "assistant":
            is_tied = any(part in context.swaps for part in message.reasoning)
        elif is_tied and message.facts.item_id:
            context.replace(message, _without_item_id(message, "its reasoning was dropped"))


def _without_item_id(message: Message, why: str) -> Edit:
    """A built-in tool's item is nothing without its id, so it gives way to a placeholder."""
    own = whole_parts(message)
    if own and isinstance(own[0], Opaque):
        edit = omitted(own[0], notes.name(text_at(message.node, "type") or "item"), why)
        return edit._replace(new=[message.with_parts(edit.new)])
    return repaired(with_own_keys(message, without(message.node, "id")), f"item id removed: {why}")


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
def plain_reasoning(context: Context) -> None:
    """Drops reasoning items that hold plain text, as open models' servers write them."""
    _drop(lambda part: bool(part.node.get("content")), "reasoning from another host", context)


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
    node = own_node(message)
    if message.role != "assistant" or text_at(node, "reasoning_content"):
        return None
    blank = Reasoning(" ", is_field=True, node={"reasoning_content": " "})
    mended = Message.of("assistant", [blank, *message.parts], message.origin, node)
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
def missing_reasoning(context: Context) -> None:
    """Opens each reply that has no reasoning with a blank piece, for open models that want some back."""
    for role, group in groupby(context.messages, lambda message: message.role):
        run = list(group)
        if role != "assistant" or any(reply.facts.kinds & Has.REASONING for reply in run):
            continue
        first, origin = run[0], Origin(run[0].origin.path)
        blank = Reasoning(" ", origin=origin, node=context.dialect.blank_reasoning)
        context.record_insertion(origin, blank, "this model wants reasoning in every reply")
        if context.dialect.has_items:
            context.swaps[first] = [Message.of(role, [blank], origin, blank.node), first]
        else:
            context.swaps[first] = [first.with_parts([blank, *first.parts])]


@message_rule(
    dialects=("gemini", "chat"),
    group="rare",
    on_refusal=r"(missing|缺少).{0,10}thought.?signature|thought.?signature.{0,20}(missing|required)",
    errors=("Function call is missing a thought_signature in functionCall parts.",),
)
def missing_signature(message: Message, where: Surroundings) -> Edit | None:
    """Puts Google's documented stand-in signature on the first call of each step that has none."""
    call = message.calls[0] if message.calls else None
    if call is None or call.kind == "fragment" or signature_of(call):
        return None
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
    if (
        signature_of(part) in ("", _UNSIGNED)
        or signature_fingerprint(part) not in where.profile.refused_blocks
    ):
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
    return call.edit(node=where.dialect.with_signature(own_node(call), _UNSIGNED), foreign=False)


@message_rule(
    dialects=("responses",),
    errors=(
        "Invalid 'input[1].id': 'toolu_1'. Expected an ID that begins with 'fc'.",
        "Expected an ID that contains letters, numbers, underscores, or dashes",
    ),
)
def item_id(message: Message, where: Surroundings) -> Edit | None:
    """Removes an item id that has the wrong prefix, length or characters."""
    node = own_node(message)
    id = node.get("id")
    if not isinstance(id, str):
        return None
    kind = text_at(node, "type") or ("message" if "role" in node else "")
    if kind not in _PREFIXES and not message.results:
        return None
    if _WELL_FORMED.fullmatch(id) and id.startswith(_PREFIXES.get(kind, "")):
        return None
    why = "this API did not issue that id"
    return dropped(why) if message.reasoning else _without_item_id(message, why)


@history_rule(
    dialects=("responses",),
    errors=("Duplicate item found with id msg_1. Remove duplicate items from your input and try again.",),
)
def repeated_item(context: Context) -> None:
    """Drops an item that repeats an earlier one. One that only shares its id loses the id."""
    ids = [id for message in context.messages if (id := message.facts.item_id)]
    if len(set(ids)) == len(ids):
        return
    why = "an earlier item has the same id"
    first: dict[str, Message] = {}
    for message in context.messages:
        id = message.facts.item_id
        if id and first.setdefault(id, message) is not message:
            is_copy = first[id].node == message.node
            edit = (
                dropped(why, lossy=not is_copy)
                if is_copy or message.reasoning
                else _without_item_id(message, why)
            )
            context.replace(message, edit)


@history_rule(dialects=("responses",))
def stale_compaction_trigger(context: Context) -> None:
    """Drops a `compaction_trigger` that a failed compaction left in the history. It is valid only as the
    last item.
    """
    for message in context.holding(Has.SYSTEM_ROLE):
        is_a_trigger = (
            message.facts.kinds & Has.UNREAD_ITEM and text_at(message.node, "type") == "compaction_trigger"
        )
        if is_a_trigger and message is not context.messages[-1]:
            context.replace(message, dropped("it is not the last item", lossy=False))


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
    return _without_item_id(message, "the provider does not hold this item")


def item_fingerprint(message: Message) -> str:
    id = message.facts.item_id
    return Part(node=["item", id]).fingerprint if id else ""
