"""Blocks and fields that no other rule foresaw, and that a refusal pointed at."""

from fairlead.sanitizers.jsonio import Json, text_at, to_text, without
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.arguments import strings_in
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import (
    PDF,
    Attachment,
    Compaction,
    Opaque,
    Part,
    Reasoning,
    ServerTool,
    Text,
    ToolCall,
    ToolResult,
)
from fairlead.sanitizers.rules.attachments import as_text, extracted
from fairlead.sanitizers.rules.foreign import tool_block_as_text
from fairlead.sanitizers.rules.rule import (
    Edit,
    Surroundings,
    dropped,
    message_rule,
    note_text,
    omitted,
    part_rule,
    repaired,
    whole_parts,
)

_WHY = "the provider refused it"


@part_rule(
    (Text, ToolCall, Attachment, Opaque, Compaction, ServerTool, Reasoning),
    taught=True,
    errors=(
        "Input tag 'hologram' found using 'type' does not match any of the expected tags",
        "Unable to download the file.",
    ),
)
def refused_block(part: Part, where: Surroundings) -> Edit | None:
    """Puts a placeholder where the provider has refused a block, or every block of its type. A user's
    text is never replaced, and an unknown block's text is kept.
    """
    profile, tag = where.profile, tag_of(part.node)
    by_type = tag in profile.refused_types and not isinstance(part, Text | ToolCall)
    if isinstance(part, Reasoning):
        return dropped(_WHY) if by_type else None
    if not by_type and not (profile.refused_blocks and part.fingerprint in profile.refused_blocks):
        return None
    if isinstance(part, Text):
        return omitted(part, "text", _WHY) if where.in_result or where.role == "assistant" else None
    if isinstance(part, ToolCall):
        value = {"input": notes.placeholder(part, f"input omitted: {_WHY}").text}
        return Edit(
            [part.edit(input=to_text(value) if isinstance(part.input, str) else value)], _WHY, True, "cleared"
        )
    if isinstance(part, Attachment):
        if part.text is not None:
            return as_text(part, part.text, _WHY)
        return (
            extracted(part, where, _WHY) if part.mime == PDF and part.data else omitted(part, part.noun, _WHY)
        )
    if isinstance(part, ServerTool) or tag == "search_result":
        return repaired(tool_block_as_text(part), _WHY)
    text = part.summary if isinstance(part, Compaction) else text_at(part.node, "text", "content", "refusal")
    if text.strip():
        is_a_tools = part.origin.value is not None and tag.endswith(("_output", "result"))
        return repaired(tool_block_as_text(part) if is_a_tools else part.as_text(text), _WHY, lossy=True)
    # Strings with a space in them are words. Ids, links and sealed content have none.
    if prose := "\n".join(string for string in strings_in(part.node) if " " in string.strip()):
        label = f"the words in a refused {notes.name(tag)} block; not the user's words"
        return repaired(part.as_text(notes.fenced(label, prose)), _WHY, lossy=True)
    return omitted(part, f"{notes.name(tag)} block", _WHY)


@part_rule(
    Part,
    taught=True,
    errors=(
        "messages.0.content.1.text.tone: Extra inputs are not permitted",
        "Unknown parameter: 'input[3].status'.",
        "Invalid JSON payload received. Unknown name \"id\" at 'contents[1].parts[0].function_call': Cannot find field.",
    ),
)
def refused_field(part: Part, where: Surroundings) -> Edit | None:
    """Removes a field that the provider has refused from every block of that type."""
    fields = where.profile.refused_fields
    if not fields:
        return None
    if part.foreign:
        return _error_in_words(part, where) if isinstance(part, ToolResult) and part.is_error else None
    if not isinstance(part.node, dict) or (isinstance(part, Text) and part.is_data):
        return None
    if isinstance(part, Reasoning) and part.is_field:
        return dropped(_WHY) if _without_refused(part.node, "message", fields) != part.node else None
    tag = tag_of(part.node)
    unmarked = part.mark is not None and f"{tag}/{plain(where.dialect.mark_key or 'cachePoint')}" in fields
    node = _without_refused(part.node, tag, fields)
    if node == part.node and not unmarked:
        return None
    new = part.with_node(node).with_mark(None if unmarked else part.mark)
    return repaired(new, "the provider refused one of its fields", lossy=node != part.node)


def _error_in_words(result: ToolResult, where: Surroundings) -> Edit | None:
    """A foreign result is about to get the target's flag for an error, which may be the refused field."""

    def is_refused(part: ToolResult) -> bool:
        node = where.dialect.write_edited(part, {}, "user")
        return bool(_without_refused(node, tag_of(node), where.profile.refused_fields) != node)

    worded = result.edit(is_error=False, parts=(note_text("the tool failed"), *result.parts))
    if not is_refused(result) or is_refused(worded):
        return None
    return repaired(worded, "the provider refused the field that marks an error")


@message_rule(
    taught=True,
    errors=(
        "messages.1.id: Extra inputs are not permitted",
        "property 'reasoning_content' is unsupported",
    ),
)
def refused_message_field(message: Message, where: Surroundings) -> Edit | None:
    """Removes a field that the provider has refused from every message."""
    fields, node = where.profile.refused_fields, message.node
    if not fields or not isinstance(node, dict) or whole_parts(message):
        return None
    # `refused_field` has dealt with the keys that are parts.
    own = without(node, *where.dialect.keys_read_as_parts(message))
    if _without_refused(own, "message", fields) == own:
        return None
    mended = message.with_node(_without_refused(node, "message", fields))
    return repaired(mended, "the provider refused one of its fields", True)


def tag_of(node: Json) -> str:
    """Returns a block's type. Where blocks have none, it is their first key; for a tool message, its role."""
    return text_at(node, "type", "role") or (next(iter(node), "") if isinstance(node, dict) else "")


def plain(key: str) -> str:
    """Errors may spell a key in snake_case where the request has camelCase."""
    return key.replace("_", "").lower()


def _without_refused(node: Json, tag: str, fields: frozenset[str]) -> Json:
    for field in sorted(fields):
        owner, *keys = field.split("/")
        if owner in (tag, "*"):
            node = _remove(node, keys)
    return node


def _remove(node: Json, keys: list[str]) -> Json:
    key = next((key for key in node if plain(key) == keys[0]), None) if isinstance(node, dict) else None
    if key is None:
        return node
    return without(node, key) if len(keys) == 1 else {**node, key: _remove(node[key], keys[1:])}
