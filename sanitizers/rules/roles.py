"""Roles that the target does not have, and orders of roles that it refuses."""

from bisect import bisect
from itertools import groupby, pairwise, takewhile

from fairlead.sanitizers.jsonio import object_at, text_at, to_text, without
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.message import Has, Message, Role
from fairlead.sanitizers.model.parts import (
    Attachment,
    Opaque,
    Origin,
    Part,
    Reasoning,
    ServerTool,
    Text,
    ToolCall,
    ToolResult,
)
from fairlead.sanitizers.rules.pairing import result_as_text
from fairlead.sanitizers.rules.rule import (
    Context,
    Edit,
    Surroundings,
    dropped,
    history_rule,
    message_rule,
    repaired,
    user_note,
)


@history_rule(
    dialects=("anthropic", "bedrock", "gemini"),
    errors=(
        "role 'system' must follow a 'user' message or an 'assistant' message ending in a server tool result",
        "role 'system' must precede an 'assistant' message or end the array",
        "Please use a valid role: user, model.",
    ),
)
def system_placement(messages: list[Message], context: Context) -> list[Message]:
    """Adds a system message that opens the history to the system prompt, and makes a user message of one
    that stands where the API takes none.
    """
    systems = [index for index in context.holding(messages, Has.SYSTEM_ROLE) if messages[index].facts.parts]
    if not systems:
        return messages
    opening = [messages[index] for count, index in enumerate(systems) if index == count]
    hoisted = _hoist(opening, context) if len(messages) > len(systems) else set()
    others = [index for index, message in enumerate(messages) if message.role != "system"]
    mended: list[Message | None] = list(messages)
    for index in systems:
        message, at = messages[index], bisect(others, index)
        before = messages[others[at - 1]] if at else None
        after = messages[others[at]] if at < len(others) else None
        if message in hoisted:
            mended[index] = None
        elif not context.where.dialect.has_system_role or not _may_stand(before, after, context):
            edit = _as_user(message, "a system message cannot stand here")
            if context.make(message.origin, edit):
                mended[index] = edit.new[0] if edit.new else None
    return messages if mended == messages else [message for message in mended if message]


def _may_stand(before: Message | None, after: Message | None, context: Context) -> bool:
    if not context.profile.system_before_reply:
        return True
    if before is None or (after is not None and after.role != "assistant"):
        return False
    last = before.parts[-1] if before.facts.kinds & Has.SERVER_TOOL else None
    return before.role == "user" or (isinstance(last, ServerTool) and last.is_result)


def _hoist(opening: list[Message], context: Context) -> set[Message]:
    """Adds those that are only text to the system prompt, and returns them."""
    dialect = context.where.dialect
    plain = [
        message
        for message in opening
        if all(isinstance(part, Text) for part in message.parts) and not _has_settings(message)
    ]
    name = next(
        (key for key in reversed(dialect.system_keys) if key in context.fields), dialect.system_keys[0]
    )
    was = context.values.get(name) or []
    blocks = was.get("parts", []) if isinstance(was, dict) else was
    if isinstance(blocks, str):
        blocks = [dialect.write_part(notes.made(blocks), "system")]
    if context.stateful or not plain or not isinstance(blocks, list):
        return set()
    blocks = [*blocks, *dialect.write_parts([part for message in plain for part in message.parts], "system")]
    for message in plain:
        context.make(message.origin, Edit([message], "it opened the history", action="moved"))
    context.set_field(name, dialect.write_system(blocks), "a system message was added")
    return set(plain)


def _has_settings(message: Message) -> bool:
    return not message.foreign and isinstance(message.node, dict) and len(message.node) > 2


def given_to_the_user(message: Message, why: str, context: Context) -> list[Message]:
    """What stands in a system message's place. It stays as it is if the edit may not be made."""
    edit = _as_user(message, why)
    return list(edit.new) if context.make(message.origin, edit) else [message]


def _as_user(message: Message, why: str) -> Edit:
    texts = [part for part in message.parts if isinstance(part, Text)]
    parts = [part for part in message.parts if isinstance(part, Text | Attachment)]
    lossy = len(parts) < len(message.parts) or _has_settings(message)
    if not parts:
        return dropped(why, lossy)
    label = [notes.made(notes.SYSTEM_FOLLOWS)] if texts else []
    return repaired(Message("user", [*label, *parts], message.origin), why, lossy)


@history_rule(
    on_refusal=r"role .?system.? is not supported|enum value set: \[(user, assistant|assistant, user)\]|unexpected role .system|system message.{0,40}(beginning|first|start)|support system messages",
    group="order",
    errors=(
        "role 'system' is not supported on this model",
        "System message must be at the beginning.",
        "Unexpected role 'system' after role 'assistant'",
    ),
)
def no_system_messages(messages: list[Message], context: Context) -> list[Message]:
    """Makes user messages of the system messages inside the history, for a model that takes none there."""
    mended: list[Message] = []
    for index, message in enumerate(messages):
        opens = index == 0 and not context.where.dialect.system_keys
        if (
            message.role == "system"
            and not opens
            and all(part.origin is not message.origin for part in message.parts)
        ):
            why = "this model takes no system message inside the history"
            mended += given_to_the_user(message, why, context)
        else:
            mended.append(message)
    return messages if mended == messages else mended


@message_rule(
    dialects=("chat", "responses"),
    on_refusal=r"\bdeveloper\b|unexpected message role",
    group="spelling",
    errors=("unknown variant `developer`, expected one of `system`, `user`, `assistant`, `tool`",),
)
def developer_role(message: Message, where: Surroundings) -> Edit | None:
    """Renames the `developer` role to `system`, for servers that don't know it."""
    if message.foreign or text_at(message.node, "role") != "developer":
        return None
    return repaired(message.with_node({**message.node, "role": "system"}), "this host has no developer role")


@message_rule(
    dialects=("responses",),
    on_refusal=r"cannot determine type of 'item'",
    group="spelling",
    errors=("Cannot determine type of 'item'",),
)
def untyped_reply(message: Message, where: Surroundings) -> Edit | None:
    """Spells out an assistant message that is in the short form, for servers that know only the long one."""
    node = message.node
    if message.foreign or text_at(node, "role") != "assistant":
        return None
    if node.get("type") == "message" and isinstance(node.get("content"), list):
        return None
    typed = message.with_node({**node, "type": "message", "content": []})
    return repaired(typed, "this host needs a reply's type, and its content as a list")


@message_rule(
    on_refusal=r"unexpected role|valid role|\.role\b|role: unknown variant|missing.{0,20}\brole\b",
    group="spelling",
    errors=('Unexpected role "narrator". Allowed roles are "user" or "assistant"',),
)
def unknown_role(message: Message, where: Surroundings) -> Edit | None:
    """Keeps a message whose role is missing or refused as fenced text in a user message."""
    role = text_at(message.node, "role")
    if role in where.dialect.result_roles and message.results and not message.foreign:
        return repaired(message.with_parts(message.parts), "this model takes results only from the user")
    node = message.node if isinstance(message.node, dict) else {}
    content = node.get("content", node.get("parts"))
    # With neither a role nor any text or block, it is no message, and the provider's error stands.
    blocks = content if isinstance(content, list) else [content]
    is_roleless = not role and "type" not in node and any(isinstance(block, str | dict) for block in blocks)
    if not (role and message.role == "other") and not (
        is_roleless and any(isinstance(part, Opaque) and part.node is node for part in message.parts)
    ):
        return None
    text = notes.fenced(
        f"a message with role {notes.name(role)}" if role else "a message with no role",
        content if isinstance(content, str) else to_text(content),
    )
    return repaired(Message("user", [notes.made(text)], message.origin), "the provider refused this role")


@history_rule(
    dialects=("gemini",),
    errors=(
        "Please ensure that function call turn comes immediately after a user turn or after a function response turn.",
    ),
)
def call_follows_user(messages: list[Message], context: Context) -> list[Message]:
    """Puts a user turn before a reply that opens the history and has a call, in any of its entries."""
    opening = takewhile(lambda message: message.role == "assistant", messages)
    gaps = [0] if not context.stateful and any(message.calls for message in opening) else []
    return _insert(messages, gaps, "user", "continue", "a call must follow a user's turn", context)


@history_rule(
    on_refusal=r"must start with a user|first message must|roles must alternate|no user query found",
    group="spelling",
    errors=("A conversation must start with a user message.",),
)
def opening_turn(messages: list[Message], context: Context) -> list[Message]:
    """Puts a user turn before a history that opens with a reply."""
    first = next((index for index, message in enumerate(messages) if message.role != "system"), None)
    gaps = [first] if first is not None and messages[first].role == "assistant" else []
    return _insert(messages, gaps, "user", "the conversation starts here", "a user must speak first", context)


@history_rule(
    on_refusal=r"role 'user' after role 'tool'|result blocks cannot be provided in the same turn",
    group="order",
    errors=(
        "Unexpected role 'user' after role 'tool'",
        "Conversation blocks and tool result blocks cannot be provided in the same turn.",
    ),
)
def reply_after_results(messages: list[Message], context: Context) -> list[Message]:
    """Puts a short reply between tool results and the user's next words."""
    apart: list[Message] = []
    for message in messages:
        if 0 < len(message.facts.result_ids) < message.facts.parts:
            rest = [part for part in message.parts if not isinstance(part, ToolResult)]
            apart += [message.with_parts(message.results), Message("user", rest, message.origin)]
        else:
            apart.append(message)
    gaps = [
        i
        for i, message in enumerate(apart)
        if i and apart[i - 1].facts.result_ids and message.role == "user" and not message.facts.result_ids
    ]
    if not gaps:
        return messages
    return _insert(
        apart, gaps, "assistant", "tool results received", "a reply must follow tool results", context
    )


@history_rule(
    dialects=("anthropic", "bedrock"),
    on_refusal=r"expected `?thinking`? or `?redacted_thinking|must start with a thinking block",
    errors=("Expected `thinking` or `redacted_thinking`, but found `tool_use`.",),
)
def turn_opens_with_thinking(messages: list[Message], context: Context) -> list[Message]:
    """Ends a tool loop that began without thinking with a short reply and a user turn, so that a model which
    must think from the start of a turn can begin a new one.
    """
    gaps, began_without = [], False
    for index, (before, message) in enumerate(pairwise([*messages, None]), 1):
        thinks = message is None or message.facts.kinds & Has.REASONING
        if before and before.role == "user" and not before.facts.result_ids:
            began_without = not thinks
        elif before and before.facts.result_ids and began_without and thinks:
            gaps.append(index)
            began_without = False
    why = "a turn must open with thinking"
    ended = _insert(messages, gaps, "assistant", "tool results received", why, context)
    return _insert(
        ended, [gap + count for count, gap in enumerate(gaps, 1)], "user", "continue", why, context
    )


@history_rule(
    dialects=("anthropic", "bedrock", "gemini", "chat"),
    on_refusal=r"alternate|successive user or assistant|function call turn comes immediately after",
    group="order",
    errors=(
        "A conversation must alternate between user and assistant roles.",
        "Conversation roles must alternate user/assistant/user/assistant/...",
    ),
)
def alternate_roles(messages: list[Message], context: Context) -> list[Message]:
    """Joins neighbouring messages of one role, for models whose roles must alternate."""
    keeps_results_apart = context.where.dialect.results_are_messages
    runs: list[list[Message]] = []
    for message in messages:
        last = runs[-1][-1] if runs else None
        if (
            last is None
            or last.role != message.role
            or last.role == "other"
            or (keeps_results_apart and (last.facts.result_ids or message.facts.result_ids))
        ):
            runs.append([message])
        else:
            runs[-1].append(message)
            context.make(message.origin, Edit([message], "joined to the message before it", action="moved"))
    if len(runs) == len(messages):
        return messages
    return [joined(run, context) if len(run) > 1 else run[0] for run in runs]


def joined(run: list[Message], context: Context) -> Message:
    """One message of several. Where each had a string for content, so has this one: some hosts take no list."""
    parts = [part for message in run for part in message.parts]
    texts = [part for part in parts if isinstance(part, Text)]
    are_strings = all(part.mark is None and not isinstance(part.node, dict) for part in texts)
    has_only_text = all(isinstance(part, Text | Reasoning | ToolCall) for part in parts)
    if context.where.dialect.has_fields_beside_content and texts and are_strings and has_only_text:
        whole = texts[0].as_text("\n\n".join(part.text for part in texts))
        parts = [whole, *(part for part in parts if not isinstance(part, Text))]
    return run[0].with_parts(parts)


@history_rule(
    on_refusal=r"message prefill|ending with a model turn|expected last role|must end with a user|last message.{0,30}must be|prefill is incompatible",
    group="order",
    errors=(
        "This model does not support assistant message prefill. The conversation must end with a user message.",
        "Requests ending with a model turn are not supported.",
        "Expected last role User or Tool (or Assistant with prefix True) for serving but got assistant",
    ),
)
def no_prefill(messages: list[Message], context: Context) -> list[Message]:
    """Adds a user turn after a history that ends with a reply, for models that take no prefill."""
    if messages and messages[-1].results and isinstance(messages[-1].parts[-1], Text):
        is_prefill = context.where.dialect.text_after_results_is_prefill
        return reply_after_results.fix(messages, context) if is_prefill else messages
    gaps = [len(messages)] if messages and messages[-1].role == "assistant" else []
    return _insert(messages, gaps, "user", "continue", "this model takes no prefill", context)


@history_rule(
    dialects=("anthropic", "bedrock"), errors=("final assistant content cannot end with trailing whitespace",)
)
def prefill_whitespace(messages: list[Message], context: Context) -> list[Message]:
    """Removes the whitespace that a prefill ends with."""
    if not messages or messages[-1].role != "assistant":
        return messages
    parts, why = list(messages[-1].parts), "a prefill cannot end with whitespace"
    while parts[1:] and isinstance(parts[-1], Text) and parts[-1].text.isspace():
        context.make(parts.pop().origin, dropped(why, lossy=False))
    last = parts[-1] if parts else None
    if isinstance(last, Text) and last.text[-1:].isspace():
        parts[-1] = last.edit(text=last.text.rstrip())
        context.make(last.origin, repaired(parts[-1], why))
    return (
        messages if tuple(parts) == messages[-1].parts else [*messages[:-1], messages[-1].with_parts(parts)]
    )


def _insert(
    messages: list[Message], gaps: list[int], role: Role, words: str, why: str, context: Context
) -> list[Message]:
    """With a note before each of the messages at these indexes."""
    if not gaps:
        return messages
    mended, start = [], 0
    for index in gaps:
        near = messages[min(index, len(messages) - 1)].origin
        mended += [*messages[start:index], note := user_note(words, near, role)]
        context.insert(near, note, why)
        start = index
    return mended + messages[start:]


@history_rule(
    group="transcript",
    on_refusal=r"only user and assistant roles|tool calling without `?tools",
    errors=(
        "Only user and assistant roles are supported!",
        "Anthropic doesn't support tool calling without `tools=` param specified.",
    ),
)
def calls_as_text(messages: list[Message], context: Context) -> list[Message]:
    """Writes past calls and their results as fenced text, for a host that takes them in no spelling. Every
    word is kept and the tools stay on offer, but the model no longer sees calls in their own form.
    """
    if context.stateful or context.lossless:
        return messages

    def as_text(part: Part) -> list[Part]:
        if isinstance(part, ToolCall):
            label = f"record of your call {notes.name(part.id)} to the tool {notes.name(part.name)}"
            new: list[Part] = [part.as_text(notes.fenced(label, part.input_text))]
        elif isinstance(part, ToolResult):
            new = result_as_text(part)
        else:
            return [part]
        context.make(part.origin, Edit(new, "this host takes no tool history", lossy=True))
        return new

    mended = [
        Message(message.role, [new for part in message.parts for new in as_text(part)], message.origin)
        if message.facts.call_ids or message.facts.result_ids
        else message
        for message in messages
    ]
    return messages if mended == messages else _alternating(mended, messages, context)


@history_rule(
    dialects=("gemini", "chat", "bedrock"),
    group="system",
    on_refusal=r"system role (is )?not supported|does not support 'system'|developer instruction is not enabled|support system messages",
    errors=(
        "System role not supported",
        "Unsupported value: 'messages[0].role' does not support 'system' with this model.",
        "Developer instruction is not enabled for models/gemma-3-27b-it",
        "This model doesn't support system messages.",
    ),
)
def no_system_role(messages: list[Message], context: Context) -> list[Message]:
    """Makes a labelled part of the user's message of the system prompt, for a model that has no system role."""
    mended: list[Message] = []
    for message in [*_taken_from_its_field(context), *messages]:
        if message.role == "system":
            mended += given_to_the_user(message, "this model has no system role", context)
        else:
            mended.append(message)
    return messages if mended == messages else _alternating(mended, messages, context)


def _taken_from_its_field(context: Context) -> list[Message]:
    name = next((key for key in context.where.dialect.system_keys if key in context.fields), "")
    value = context.values.get(name)
    blocks = object_at({name: value}, name).get("parts", value)
    texts = [text_at(block, "text") for block in blocks] if isinstance(blocks, list) else []
    if not texts or not all(texts):
        return []
    context.fields = without(context.fields, name)
    return [Message("system", map(notes.made, texts), Origin(name, value))]


def _alternating(messages: list[Message], untouched: list[Message], context: Context) -> list[Message]:
    """Joins each new message to its neighbours of the same role, since such templates want roles in turn."""
    if context.where.dialect.has_items:
        return messages
    old, mended = set(untouched), []
    for _, group in groupby(messages, lambda message: (message.role, bool(message.facts.result_ids))):
        run = list(group)
        mended += run if old.issuperset(run) else [joined(run, context)]
    return mended
