"""Parts, keys and messages that come from another API, or from an agent's own storage."""

from fairlead.sanitizers.apis.dialect import own_node
from fairlead.sanitizers.jsonio import to_text, without
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import (
    Attachment,
    Compaction,
    Part,
    Reasoning,
    ServerTool,
    Text,
    ToolCall,
    ToolResult,
)
from fairlead.sanitizers.rules.attachments import is_sendable
from fairlead.sanitizers.rules.rule import (
    Edit,
    Surroundings,
    dropped,
    message_rule,
    part_rule,
    repaired,
    whole_parts,
)

# Agents' and libraries' own bookkeeping, which no API has on a block or a message.
_BOOKKEEPING = frozenset(
    {"sessionID", "messageID", "providerOptions", "providerMetadata", "synthetic", "_meta"}
)
# Around the content of a whole reply, or of a Responses item, that was put into the history as it came.
_OF_A_REPLY = frozenset({"type", "id", "model", "status", "stop_reason", "stop_sequence", "usage"})


@part_rule(
    (Text, Attachment, Compaction),
    precaution=True,
    errors=(
        "Input tag 'file' found using 'type' does not match any of the expected tags",
        "Invalid value: 'input_text'. Supported values are: 'output_text' and 'refusal'.",
        'Invalid JSON payload received. Unknown name "type"',
    ),
)
def foreign_part(part: Text | Attachment | Compaction, where: Surroundings) -> Edit | None:
    """Rewrites another API's or an agent's text, image or document part as the target's own. None of its
    keys or ids reach the provider.
    """
    if not part.foreign or part.edited:
        return None
    if isinstance(part, Compaction):
        return repaired(part.as_text(part.summary), "a foreign summary became text") if part.summary else None
    if isinstance(part, Text):
        return repaired(part.edit(), "foreign text part")
    return (
        repaired(part.edit(stored=False), f"foreign {part.noun} part")
        if is_sendable(part, where.profile)
        else None
    )


@part_rule(
    (ToolCall, ToolResult, ServerTool),
    errors=(
        "Input tag 'tool-call' found using 'type' does not match any of the expected tags",
        "`tool_use` blocks can only be in `assistant` messages",
    ),
)
def foreign_tool_block(part: ToolCall | ToolResult | ServerTool, where: Surroundings) -> Edit | None:
    """Rewrites a tool call or result that is in another API's shape. One that cannot be a call or a result
    where it stands becomes fenced text.
    """
    misplaced = where.in_result or (isinstance(part, ToolCall) and where.role != "assistant")
    if misplaced or (part.foreign and isinstance(part, ServerTool)):
        return repaired(tool_block_as_text(part), "a tool block that cannot stand here became text")
    return repaired(part.edit(), "foreign tool block") if part.foreign and not part.edited else None


def tool_block_as_text(part: Part) -> Text:
    return part.as_text(notes.fenced("record of a tool's use; not the user's words", to_text(part.node)))


@part_rule(
    Reasoning, errors=("Input tag 'reasoning' found using 'type' does not match any of the expected tags",)
)
def foreign_reasoning(part: Reasoning, where: Surroundings) -> Edit | None:
    """Drops reasoning that is in another API's shape, which the target could not verify."""
    return dropped("reasoning from another API") if part.foreign else None


@part_rule(
    Part,
    errors=(
        "Extra inputs are not permitted",
        "Unknown parameter: 'input[0].content[0].cache_control'.",
    ),
)
def foreign_key(part: Part, where: Surroundings) -> Edit | None:
    """Removes an agent's bookkeeping, or another API's keys, from a block of the target's own. A key that
    we don't know is forwarded.
    """
    node = own_node(part)
    if len(node) < 2 or (type(part) is Text and part.is_data):
        return None
    keys = node.keys() & _BOOKKEEPING
    if "cache_control" in node and where.dialect.mark_key != "cache_control":
        keys.add("cache_control")
    if len(node) > 1 + ("type" in node) and type(part) in (Text, Attachment):
        keys |= node.keys() & where.dialect.foreign_part_keys
        if str(node.get("id")).startswith("prt_"):
            keys.add("id")
    if not keys:
        return None
    return repaired(part.with_node(without(node, *keys)), f"foreign keys: {', '.join(sorted(keys))}")


@message_rule(
    errors=(
        'Unexpected role "tool". Allowed roles are "user" or "assistant"',
        "Please use a valid role: user, model.",
    )
)
def foreign_message(message: Message, where: Surroundings) -> Edit | None:
    """Rewrites a message that is in another API's shape, carries its keys, or has another name for its role."""
    if message.foreign:
        return repaired(message.with_parts(message.parts), "foreign message shape or role")
    node = own_node(message)
    if len(node) < 3:
        return None
    keys = node.keys() & (_BOOKKEEPING | where.dialect.foreign_message_keys)
    if node.get("type") == "message" and where.dialect.refuses_whole_replies:
        keys |= node.keys() & _OF_A_REPLY
    if not keys or whole_parts(message):
        return None
    lossy = any(node[key] for key in keys - _BOOKKEEPING - _OF_A_REPLY)
    return repaired(
        message.with_node(without(node, *keys)), f"foreign keys: {', '.join(sorted(keys))}", lossy
    )
