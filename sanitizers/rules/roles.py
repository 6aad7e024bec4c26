"""Roles that the target does not have, and orders of roles that it refuses."""

from bisect import bisect
from itertools import groupby, pairwise, takewhile

from fairlead.sanitizers.apis.dialect import own_node
from fairlead.sanitizers.jsonio import text_at, to_text, without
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
    moved,
    note_message,
    one_text,
    repaired,
    whole_parts,
)


@history_rule(
    dialects=("anthropic", "bedrock", "gemini"),
    errors=(
        "role 'system' must follow a 'user' message or an 'assistant' message ending in a server tool result",
        "role 'system' must precede an 'assistant' message or end the array",
        "Please use a valid role: user, model.",
    ),
)
def system_placement(context: Context) -> None:
    """Adds a system message that opens the history to the system prompt, and makes a user message of one
    that stands where the API takes none.
    """
    systems = [message for message in context.holding(Has.SYSTEM_ROLE) if message.facts.parts]
    if not systems:
        return
    messages = context.messages
    if len(systems) < len(messages):
        _hoist(
            [system for system, message in zip(systems, messages, strict=False) if system is message], context
        )
    others = [index for index, message in enumerate(messages) if message.role != "system"]
    index = 0
    for system in systems:
        index = messages.index(system, index)
        at = bisect(others, index)
        before = messages[others[at - 1]] if at else None
        after = messages[others[at]] if at < len(others) else None
        if system not in context.swaps and not _may_stand(before, after, context):
            context.replace(system, _as_user(system, "a system message cannot stand here"))


def _may_stand(before: Message | None, after: Message | None, context: Context) -> bool:
    if not context.dialect.has_system_role:
        return False
    if not context.profile.system_before_reply:
        return True
    if before is None or (after is not None and after.role != "assistant"):
        return False
    last = before.parts[-1] if before.facts.kinds & Has.SERVER_TOOL else None
    return before.role == "user" or (isinstance(last, ServerTool) and last.is_result)


def _hoist(opening: list[Message], context: Context) -> None:
    """Moves those that are only text to the system prompt."""
    dialect = context.dialect
    plain = [
        message
        for message in opening
        if all(isinstance(part, Text) for part in message.parts) and not _has_settings(message)
    ]
    name = next(
        (key for key in reversed(dialect.system_keys) if key in context.fields), dialect.system_keys[0]
    )
    was = context.value(name) or []
    blocks = was.get("parts", []) if isinstance(was, dict) else was
    if isinstance(blocks, str):
        blocks = [dialect.write_part(notes.made(blocks), "system")]
    if context.stateful or not plain or not isinstance(blocks, list):
        return
    for message in plain:
        context.record(message.origin, moved([message], "it opened the history"))
        context.swaps[message] = []
    added = dialect.write_parts([part for message in plain for part in message.parts], "system")
    context.set_field(name, dialect.write_system(blocks + added), "a system message was added")


def _has_settings(message: Message) -> bool:
    return len(own_node(message)) > 2


def _as_user(message: Message, why: str) -> Edit:
    parts = [part for part in message.parts if isinstance(part, Text | Attachment)]
    lossy = len(parts) < len(message.parts) or _has_settings(message)
    if not parts:
        return dropped(why, lossy)
    if Text in map(type, parts):
        parts.insert(0, notes.made(notes.SYSTEM_FOLLOWS))
    return repaired(Message.of("user", parts, message.origin), why, lossy)


@history_rule(
    on_refusal=r"role .?system.? is not supported|enum value set: \[(user, assistant|assistant, user)\]|unexpected role .system|system message.{0,40}(beginning|first|start)|support system messages",
    group="order",
    errors=(
        "role 'system' is not supported on this model",
        "System message must be at the beginning.",
        "Unexpected role 'system' after role 'assistant'",
    ),
)
def no_system_messages(context: Context) -> None:
    """Makes user messages of the system messages inside the history, for a model that takes none there."""
    for message in context.holding(Has.SYSTEM_ROLE):
        is_the_prompt = message is context.messages[0] and not context.dialect.system_keys
        if not is_the_prompt and not whole_parts(message):
            context.replace(
                message, _as_user(message, "this model takes no system message inside the history")
            )


@message_rule(
    dialects=("chat", "responses"),
    on_refusal=r"\bdeveloper\b|unexpected message role",
    group="spelling",
    errors=("unknown variant `developer`, expected one of `system`, `user`, `assistant`, `tool`",),
)
def developer_role(message: Message, where: Surroundings) -> Edit | None:
    """Renames the `developer` role to `system`, for servers that don't know it."""
    if own_node(message).get("role") != "developer":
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
    node = own_node(message)
    if node.get("role") != "assistant":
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
    node = message.node if isinstance(message.node, dict) else {}
    role, content = text_at(node, "role"), node.get("content", node.get("parts"))
    if role in where.dialect.result_roles and message.results and not message.foreign:
        return repaired(message.with_parts(message.parts), "this model takes results only from the user")
    if role:
        label, is_unknown = f"a message with role {notes.name(role)}", message.role == "other"
    else:
        # With neither a role nor any text or block, it is no message, and the provider's error stands.
        blocks = content if isinstance(content, list) else [content]
        is_a_message = "type" not in node and any(isinstance(block, str | dict) for block in blocks)
        is_unread = any(isinstance(part, Opaque) and part.node is node for part in message.parts)
        label, is_unknown = "a message with no role", is_a_message and is_unread
    if not is_unknown:
        return None
    text = notes.fenced(label, content if isinstance(content, str) else to_text(content))
    return repaired(Message.of("user", [notes.made(text)], message.origin), "the provider refused this role")


@history_rule(
    dialects=("gemini",),
    errors=(
        "Please ensure that function call turn comes immediately after a user turn or after a function response turn.",
    ),
)
def call_follows_user(context: Context) -> None:
    """Puts a user turn before a reply that opens the history and has a call, in any of its entries."""
    opening = takewhile(lambda message: message.role == "assistant", context.messages)
    if not context.stateful and any(message.calls for message in opening):
        _insert([0], "user", "continue", "a call must follow a user's turn", context)


@history_rule(
    on_refusal=r"must start with a user|first message must|roles must alternate|no user query found",
    group="spelling",
    errors=("A conversation must start with a user message.",),
)
def opening_turn(context: Context) -> None:
    """Puts a user turn before a history that opens with a reply."""
    for index, message in enumerate(context.messages):
        if message.role == "assistant":
            _insert([index], "user", "the conversation starts here", "a user must speak first", context)
        if message.role != "system":
            break


@history_rule(
    on_refusal=r"role 'user' after role 'tool'|result blocks cannot be provided in the same turn",
    group="order",
    errors=(
        "Unexpected role 'user' after role 'tool'",
        "Conversation blocks and tool result blocks cannot be provided in the same turn.",
    ),
)
def reply_after_results(context: Context) -> None:
    """Puts a short reply between tool results and the user's next words."""
    for message in context.messages:
        if 0 < len(message.facts.result_ids) < message.facts.parts:
            rest = [part for part in message.parts if not isinstance(part, ToolResult)]
            context.swaps[message] = [
                message.with_parts(message.results),
                Message.of("user", rest, message.origin),
            ]
    context.apply_swaps()
    gaps = [
        index
        for index, (before, message) in enumerate(pairwise(context.messages), 1)
        if before.facts.result_ids and message.role == "user" and not message.facts.result_ids
    ]
    _insert(gaps, "assistant", "tool results received", "a reply must follow tool results", context)


@history_rule(
    dialects=("anthropic", "bedrock"),
    on_refusal=r"expected `?thinking`? or `?redacted_thinking|must start with a thinking block",
    errors=("Expected `thinking` or `redacted_thinking`, but found `tool_use`.",),
)
def turn_opens_with_thinking(context: Context) -> None:
    """Ends a tool loop that began without thinking with a short reply and a user turn, so that a model which
    must think from the start of a turn can begin a new one.
    """
    gaps, began_without = [], False
    for index, (before, message) in enumerate(pairwise([*context.messages, None]), 1):
        thinks = message is None or message.facts.kinds & Has.REASONING
        if before and before.role == "user" and not before.facts.result_ids:
            began_without = not thinks
        elif before and before.facts.result_ids and began_without and thinks:
            gaps.append(index)
            began_without = False
    why = "a turn must open with thinking"
    _insert(gaps, "assistant", "tool results received", why, context)
    _insert([gap + count for count, gap in enumerate(gaps, 1)], "user", "continue", why, context)


@history_rule(
    dialects=("anthropic", "bedrock", "gemini", "chat"),
    on_refusal=r"alternate|successive user or assistant|function call turn comes immediately after",
    group="order",
    errors=(
        "A conversation must alternate between user and assistant roles.",
        "Conversation roles must alternate user/assistant/user/assistant/...",
    ),
)
def alternate_roles(context: Context) -> None:
    """Joins neighbouring messages of one role, for models whose roles must alternate."""

    def side(message: Message) -> Role | Message:
        """A message that may not be joined is a side of its own."""
        is_a_result = context.dialect.results_are_messages and message.facts.result_ids
        return message if is_a_result or message.role == "other" else message.role

    for _, group in groupby(context.messages, side):
        run = list(group)
        for message in run[1:]:
            context.record(message.origin, moved([message], "joined to the message before it"))
        if len(run) > 1:
            _join(run, context)


def _join(run: list[Message], context: Context) -> None:
    """Makes one message of several. Strings of content become one string, since some hosts take no list."""
    parts = [part for message in run for part in message.parts]
    texts = [part for part in parts if isinstance(part, Text)]
    are_strings = all(part.mark is None and not isinstance(part.node, dict) for part in texts)
    has_only_text = all(isinstance(part, Text | Reasoning | ToolCall) for part in parts)
    if context.dialect.has_fields_beside_content and texts and are_strings and has_only_text:
        parts = [one_text(texts), *(part for part in parts if not isinstance(part, Text))]
    context.swaps |= dict.fromkeys(run, ())
    context.swaps[run[0]] = [run[0].with_parts(parts)]


@history_rule(
    on_refusal=r"message prefill|ending with a model turn|expected last role|must end with a user|last message.{0,30}must be|prefill is incompatible",
    group="order",
    errors=(
        "This model does not support assistant message prefill. The conversation must end with a user message.",
        "Requests ending with a model turn are not supported.",
        "Expected last role User or Tool (or Assistant with prefix True) for serving but got assistant",
    ),
)
def no_prefill(context: Context) -> None:
    """Adds a user turn after a history that ends with a reply, for models that take no prefill."""
    if not context.messages:
        return
    last = context.messages[-1]
    if last.results and isinstance(last.parts[-1], Text):
        if context.dialect.text_after_results_is_prefill:
            reply_after_results.fix(context)
    elif last.role == "assistant":
        _insert([len(context.messages)], "user", "continue", "this model takes no prefill", context)


@history_rule(
    dialects=("anthropic", "bedrock"), errors=("final assistant content cannot end with trailing whitespace",)
)
def prefill_whitespace(context: Context) -> None:
    """Removes the whitespace that a prefill ends with."""
    if not context.messages or context.messages[-1].role != "assistant":
        return
    parts, why = context.messages[-1].parts, "a prefill cannot end with whitespace"
    for part in reversed(parts):
        if isinstance(part, Text) and part.text.isspace() and part is not parts[0]:
            context.replace(part, dropped(why, lossy=False))
            continue
        if isinstance(part, Text) and part.text[-1:].isspace():
            context.replace(part, repaired(part.edit(text=part.text.rstrip()), why))
        break


def _insert(gaps: list[int], role: Role, words: str, why: str, context: Context) -> None:
    """Puts a note before each of the messages at these indexes."""
    messages, mended, start = context.messages, [], 0
    for index in gaps:
        near = messages[min(index, len(messages) - 1)].origin
        note = note_message(role, words, near)
        context.record_insertion(near, note, why)
        mended += [*messages[start:index], note]
        start = index
    context.messages = mended + messages[start:]


@history_rule(
    group="transcript",
    on_refusal=r"only user and assistant roles|tool calling without `?tools",
    errors=(
        "Only user and assistant roles are supported!",
        "Anthropic doesn't support tool calling without `tools=` param specified.",
    ),
)
def calls_as_text(context: Context) -> None:
    """Writes past calls and their results as fenced text, for a host that takes them in no spelling. Every
    word is kept and the tools stay on offer, but the model no longer sees calls in their own form.
    """
    if context.stateful or context.lossless:
        return

    def as_text(part: Part) -> list[Part]:
        if isinstance(part, ToolCall):
            label = f"record of your call {notes.name(part.id)} to the tool {notes.name(part.name)}"
            new: list[Part] = [part.as_text(notes.fenced(label, part.input_text))]
        elif isinstance(part, ToolResult):
            new = result_as_text(part)
        else:
            return [part]
        context.record(part.origin, Edit(new, "this host takes no tool history", lossy=True))
        return new

    for message in context.messages:
        if message.facts.call_ids or message.facts.result_ids:
            parts = [new for part in message.parts for new in as_text(part)]
            context.swaps[message] = [Message.of(message.role, parts, message.origin)]
    _join_new_messages(context)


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
def no_system_role(context: Context) -> None:
    """Makes a labelled part of the user's message of the system prompt, for a model that has no system role."""
    name = next((key for key in context.dialect.system_keys if key in context.fields), "")
    value = context.value(name)
    blocks = value.get("parts") if isinstance(value, dict) else value
    texts = [text_at(block, "text") for block in blocks] if isinstance(blocks, list) else []
    if texts and all(texts):
        context.fields = without(context.fields, name)
        context.messages = [
            Message.of("system", map(notes.made, texts), Origin(name, value)),
            *context.messages,
        ]
    for message in context.holding(Has.SYSTEM_ROLE):
        context.replace(message, _as_user(message, "this model has no system role"))
    _join_new_messages(context)


def _join_new_messages(context: Context) -> None:
    """Joins each new message to its neighbours of the same role, since such templates want roles in turn."""
    if context.dialect.has_items:
        return
    old = set(context.messages)
    context.apply_swaps()
    for _, group in groupby(context.messages, lambda message: (message.role, bool(message.facts.result_ids))):
        run = list(group)
        if not old.issuperset(run):
            _join(run, context)
