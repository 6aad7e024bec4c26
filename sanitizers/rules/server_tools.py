"""Tools that the provider runs itself, and references to tools."""

import re

from fairlead.sanitizers.jsonio import Json, text_at, to_text, without
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.message import Has
from fairlead.sanitizers.model.parts import Opaque, ServerTool, Text
from fairlead.sanitizers.rules.foreign import tool_block_as_text
from fairlead.sanitizers.rules.rule import (
    Context,
    Edit,
    Surroundings,
    history_rule,
    omitted,
    part_rule,
    repaired,
)

_SERVER_ID = re.compile("srvtoolu_[a-zA-Z0-9_]+")


@history_rule(
    dialects=("anthropic", "bedrock"),
    errors=(
        "was found without a corresponding `web_search_tool_result` block",
        "unexpected `tool_use_id` found in `web_search_tool_result` blocks",
    ),
)
def unpaired_server_tool(context: Context) -> None:
    """Turns a server tool's call with no result, or its result with no call, into text. A call that the
    provider has yet to finish is left alone.
    """
    blocks = [
        part
        for message in context.holding(Has.SERVER_TOOL)
        for part in message.parts
        if isinstance(part, ServerTool)
    ]
    calls = {part.id for part in blocks if not part.is_result}
    results = {part.id for part in blocks if part.is_result}
    if calls == results:
        return
    # A call stays open until the user says something other than a tool's result.
    prompts = (
        index
        for index, message in enumerate(context.messages)
        if message.role == "user" and len(message.facts.result_ids) < message.facts.parts
    )
    last_prompt = max(prompts, default=-1)
    # The provider may hold a result's call. After a marker of ours, it is likelier that we cut it.
    is_held = context.stateful
    for index, message in enumerate(context.messages):
        if not message.facts.is_the_agents and not message.facts.result_ids:
            is_held = False
        if not message.facts.kinds & Has.SERVER_TOOL:
            continue
        for part in message.parts:
            if isinstance(part, ServerTool) and (
                (part.id not in calls and not is_held) or (part.id not in results and index < last_prompt)
            ):
                context.replace(part, _as_text(part, "its other half is missing"))


@part_rule(
    ServerTool,
    dialects=("anthropic",),
    on_refusal=r"pattern '\^srvtoolu_",
    group="ids",
    errors=("server_tool_use.id: String should match pattern '^srvtoolu_[a-zA-Z0-9_]+$'",),
)
def server_tool_id(part: ServerTool, where: Surroundings) -> Edit | None:
    """Turns another host's server tool blocks, known by their ids, into text."""
    if _SERVER_ID.fullmatch(part.id) or text_at(part.node, "type").startswith("mcp_"):
        return None
    return _as_text(part, "another host ran this tool")


@part_rule(
    (ServerTool, Text),
    dialects=("anthropic",),
    on_refusal=r"invalid `?encrypted_(content|index)`? in",
    errors=(
        "Invalid encrypted_content in search_result block",
        "Invalid encrypted_index in text block",
    ),
)
def sealed_search_results(part: ServerTool | Text, where: Surroundings) -> Edit | None:
    """Turns search results that another account's key encrypted into text, and removes citations of them."""
    if isinstance(part, ServerTool):
        return _as_text(part, "the provider cannot decrypt this tool's results")
    if not isinstance(part.node, dict) or "encrypted_index" not in to_text(part.node.get("citations")):
        return None
    return repaired(
        part.with_node(without(part.node, "citations")), "the provider cannot decrypt its citations", True
    )


def _as_text(part: ServerTool, why: str) -> Edit:
    text = tool_block_as_text(part.with_node(_unsealed(part.node)))
    return repaired(text, why, lossy='"encrypted_' in to_text(part.node))


def _unsealed(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _unsealed(inner) for key, inner in value.items() if not key.startswith("encrypted_")}
    return [_unsealed(inner) for inner in value] if isinstance(value, list) else value


@history_rule(
    dialects=("anthropic",),
    on_refusal=r"not found in available tools",
    group="ids",
    errors=("Tool reference 'x' not found in available tools",),
)
def missing_tool_reference(context: Context) -> None:
    """Puts a placeholder where a result refers to a tool that is no longer declared."""
    tools = context.value("tools")
    declared = {text_at(tool, "name") for tool in tools} if isinstance(tools, list) else set()
    for message in context.messages:
        for part in message.leaves():
            if isinstance(part, Opaque | ServerTool) and (gone := tool_references(part.node) - declared):
                # A set's order differs from one process to the next.
                what = f"reference to tool {notes.name(min(gone))}"
                context.replace(part, omitted(part, what, "it is no longer available"))


def tool_references(value: Json) -> set[str]:
    if text_at(value, "type") == "tool_reference":
        return {text_at(value, "tool_name")}
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return {name for item in inner for name in tool_references(item)}
