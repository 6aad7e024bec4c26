"""Roles that the target does not have, and system messages where it takes none."""

from fairlead.sanitizers import notes
from fairlead.sanitizers.jsonio import text_at, to_text
from fairlead.sanitizers.parts import ServerTool, Text
from fairlead.sanitizers.rules.rule import Context, Edit, Spot, dropped, repaired
from fairlead.sanitizers.view import Message

_SYSTEM_FIELDS = {"anthropic": "system", "bedrock": "system", "gemini": "systemInstruction"}


def system_placement(messages: list[Message], context: Context) -> list[Message]:
    """Adds a system message that opens the history to the system prompt, and makes a user message of one
    that stands where the API takes none.

    > role 'system' must follow a 'user' message or an 'assistant' message ending in a server tool result
    > role 'system' must precede an 'assistant' message or end the array
    > Please use a valid role: user, model.
    """
    systems = [index for index, message in enumerate(messages) if message.role == "system" and message.parts]
    if not systems:
        return messages
    mended: list[Message | None] = list(messages)
    for count, index in enumerate(systems):
        message = messages[index]
        if index == count and len(messages) > len(systems) and _hoist(message, context):
            mended[index] = None
        elif context.spot.dialect.name == "gemini" or not _may_stand(messages, index, context):
            edit = _as_user(message, "a system message cannot stand here")
            mended[index] = edit.new[0] if context.make(message.origin, edit) else message
    return messages if mended == messages else [message for message in mended if message]


def _may_stand(messages: list[Message], index: int, context: Context) -> bool:
    if not context.profile.system_before_reply:
        return True
    before = next((messages[i] for i in range(index - 1, -1, -1) if messages[i].role != "system"), None)
    after = next((messages[i] for i in range(index + 1, len(messages)) if messages[i].role != "system"), None)
    if before is None or (after is not None and after.role != "assistant"):
        return False
    last = before.parts[-1] if before.parts else None
    return before.role == "user" or (isinstance(last, ServerTool) and last.is_result)


def _hoist(message: Message, context: Context) -> bool:
    dialect = context.spot.dialect
    if (
        context.stateful
        or not all(isinstance(part, Text) for part in message.parts)
        or _has_settings(message)
    ):
        return False
    name = "system_instruction" if "system_instruction" in context.fields else _SYSTEM_FIELDS[dialect.name]
    was = context.values.get(name) or []
    blocks = was.get("parts", []) if isinstance(was, dict) else was
    if isinstance(blocks, str):
        blocks = [dialect.write_part(notes.made(blocks), "system")]
    blocks = [*blocks, *(dialect.write_part(part, "system") for part in message.parts)]
    context.make(message.origin, Edit([message], "it opened the history", action="moved"))
    context.set_field(
        name, {"parts": blocks} if dialect.name == "gemini" else blocks, "a system message was added"
    )
    return True


def _has_settings(message: Message) -> bool:
    return not message.foreign and isinstance(message.node, dict) and len(message.node) > 2


def _as_user(message: Message, why: str) -> Edit:
    texts = [part for part in message.parts if isinstance(part, Text)]
    parts = [part for part in message.parts if isinstance(part, Text) or part in message.attachments]
    lossy = len(parts) < len(message.parts) or _has_settings(message)
    if not parts:
        return dropped(why, lossy)
    label = [notes.made(notes.SYSTEM_FOLLOWS)] * bool(texts)
    return repaired(Message("user", [*label, *parts], message.origin), why, lossy)


def no_system_messages(messages: list[Message], context: Context) -> list[Message]:
    """Makes user messages of the system messages inside the history, for a model that takes none there.

    > role 'system' is not supported on this model
    > System message must be at the beginning.
    > Unexpected role 'system' after role 'assistant'
    """
    mended: list[Message] = []
    for index, message in enumerate(messages):
        opens = index == 0 and context.spot.dialect.name in ("chat", "responses")
        if (
            message.role == "system"
            and not opens
            and all(part.origin is not message.origin for part in message.parts)
        ):
            edit = _as_user(message, "this model takes no system message inside the history")
            mended += edit.new if context.make(message.origin, edit) else [message]
        else:
            mended.append(message)
    return messages if mended == messages else mended


def developer_role(message: Message, spot: Spot) -> Edit | None:
    """Renames the `developer` role to `system`, for servers that don't know it.

    > unknown variant `developer`, expected one of `system`, `user`, `assistant`, `tool`
    """
    if message.foreign or text_at(message.node, "role") != "developer":
        return None
    return repaired(message.with_node({**message.node, "role": "system"}), "this host has no developer role")


def untyped_reply(message: Message, spot: Spot) -> Edit | None:
    """Spells out an assistant message that is in the short form, for servers that know only the long one.

    > Cannot determine type of 'item'
    """
    node = message.node
    if message.foreign or text_at(node, "role") != "assistant":
        return None
    if node.get("type") == "message" and isinstance(node.get("content"), list):
        return None
    typed = message.with_node({**node, "type": "message", "content": []})
    return repaired(typed, "this host needs a reply's type, and its content as a list")


def unknown_role(message: Message, spot: Spot) -> Edit | None:
    """Keeps a message whose role the provider refuses as fenced text in a user message.

    > Unexpected role "narrator". Allowed roles are "user" or "assistant"
    """
    if message.role != "other" or not (role := text_at(message.node, "role")):
        return None
    content = message.node.get("content", message.node.get("parts"))
    text = notes.fenced(
        f"a message with role {notes.name(role)}", content if isinstance(content, str) else to_text(content)
    )
    return repaired(Message("user", [notes.made(text)], message.origin), "the provider refused this role")
