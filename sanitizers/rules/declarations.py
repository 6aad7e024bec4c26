"""Finds and edits the tools that a request declares, in any API's nesting.

Most stand in a top-level field. Responses also declares tools in items of the history.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from fairlead.sanitizers.jsonio import Json, Object, object_at, text_at, without
from fairlead.sanitizers.model.fields import Field
from fairlead.sanitizers.model.message import Has, Message, Rewritten
from fairlead.sanitizers.model.parts import Origin, Part
from fairlead.sanitizers.rules.rule import Context, repaired

# The keys that lead to a declaration, each with the key of that declaration's schema.
_WRAPPERS = {
    "tools": "input_schema",
    "function": "parameters",
    "custom": "",
    "toolSpec": "inputSchema",
    "functionDeclarations": "parameters",
    "function_declarations": "parameters",
}
JSON_SCHEMA_KEYS = ("parametersJsonSchema", "parameters_json_schema")
SCHEMA_KEYS = ("input_schema", "parameters", "inputSchema", *JSON_SCHEMA_KEYS)
_DECLARING_ITEMS = ("additional_tools", "tool_search_output")
CHOICE_FIELDS = ("tool_choice", "toolConfig", "tool_config")


class Tool(NamedTuple):
    node: Object
    # The key under which it stands, or the list that it is in.
    wrapper: str = "tools"
    namespace: str = ""

    @property
    def name(self) -> str:
        """A provider's own tool may have only a type, or only a key."""
        return text_at(self.node, "name", "type") or next(iter(self.node), "")

    @property
    def schema_key(self) -> str:
        """It is empty for a tool that takes no schema, such as a provider's own."""
        kind = text_at(self.node, "type")
        if "name" not in self.node or kind not in ("", "function", "custom"):
            return ""
        if kind == "custom" and "input_schema" not in self.node:
            return ""
        usual = "parameters" if kind == "function" else _WRAPPERS[self.wrapper]
        return next((key for key in JSON_SCHEMA_KEYS if key in self.node), usual)

    @property
    def schema(self) -> Json:
        held = self.node.get(self.schema_key)
        return held.get("json", held) if self.schema_key == "inputSchema" and isinstance(held, dict) else held

    @property
    def takes_openapi(self) -> bool:
        """Gemini's `parameters` is no JSON Schema, but a subset of OpenAPI's."""
        return self.wrapper.endswith("eclarations") and self.schema_key == "parameters"

    def with_schema(self, schema: Json) -> Object:
        key = self.schema_key
        return {**self.node, key: {"json": schema} if key == "inputSchema" else schema}


# It returns a tool's new declaration, or None to remove it.
ToolEdit = Callable[[Tool], Object | None]


def with_tools(value: Json, edit: ToolEdit, wrapper: str = "tools", namespace: str = "") -> Json:
    """Edits each declaration in a value. A wrapper that is left empty is removed with it."""
    if isinstance(value, list):
        edited = [(entry, with_tools(entry, edit, wrapper, namespace)) for entry in value]
        return [new for entry, new in edited if new is not None or entry is None]
    if not isinstance(value, dict) or "cachePoint" in value:
        return value
    key = next((key for key in _WRAPPERS if isinstance(value.get(key), dict | list)), None)
    if key is None:
        return edit(Tool(value, wrapper, namespace))
    inner = with_tools(value[key], edit, key, text_at(value, "name"))
    if inner or inner == value[key]:
        return {**value, key: inner}
    # Gemini may list a tool of its own beside the functions.
    return (without(value, key) or None) if key.endswith("eclarations") else None


def tools_in(value: Json) -> list[Tool]:
    found: list[Tool] = []

    def collect(tool: Tool) -> Object:
        found.append(tool)
        return tool.node

    with_tools(value, collect)
    return found


def declaring_parts(messages: list[Message], context: Context) -> Iterator[tuple[int, Part]]:
    """Yields each item of the history that declares tools, with its index."""
    for index in context.holding(messages, Has.UNREAD_ITEM):
        if text_at(messages[index].node, "type") in _DECLARING_ITEMS:
            yield index, messages[index].parts[0]


def edit_tools(
    messages: list[Message], context: Context, edit: ToolEdit, why: str, lossy: bool = False, memo: str = ""
) -> list[Message]:
    """Edits every declaration. The result is remembered: `memo` is all else that it depends on but the profile."""
    if lossy and context.lossless:
        return messages
    name, rule = context.where.dialect.tools_key, context.rule

    def of_field(value: Json) -> tuple[Origin, Field] | None:
        new = with_tools(value, edit)
        return None if new == value else (Origin(name, value), Field(new))

    def of_item(message: Message) -> Rewritten:
        part = message.parts[0]
        node = {**part.node, "tools": with_tools(part.node.get("tools"), edit)}
        if node["tools"] == part.node.get("tools"):
            return Rewritten([message])
        new = part.with_node(node)
        change = repaired(new, why, lossy).change(rule, part.origin)
        return Rewritten([message.with_parts([new]).with_node(node)], [change])

    field = context.fields.get(name)
    made = context.recall.of_field(field, rule + memo, of_field) if field and field.value else None
    if made:
        origin, new_field = made
        context.make(origin, repaired(new_field, why, lossy))
        context.fields = {**context.fields, name: new_field}
    edited = list(messages)
    for index, _ in declaring_parts(messages, context):
        done = context.recall.rewritten(messages[index], rule + memo, of_item)
        edited[index] = done.messages[0]
        context.changes += done.changes
    return messages if edited == messages else edited


def called_name(part: Part) -> str:
    """Returns the name that the agent gave in a call, which an earlier rule may have respelled."""
    sent = part.origin.value
    return text_at(
        object_at(sent, "function", "custom", "toolUse", "functionCall", "function_call") or sent, "name"
    )
