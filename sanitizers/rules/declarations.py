"""Finds and edits the tools that a request declares, in any API's nesting.

Most stand in a top-level field. Responses also declares tools in items of the history.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from fairlead.sanitizers.jsonio import Json, Object, object_at, text_at, without
from fairlead.sanitizers.model.fields import Field
from fairlead.sanitizers.model.message import Has, Message
from fairlead.sanitizers.model.parts import Origin, Part
from fairlead.sanitizers.rules.rule import Context, Edit, HistoryRule, named_after, repaired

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


def declaring_items(context: Context) -> list[Message]:
    """Returns the items of the history that declare tools."""
    return [
        item for item in context.holding(Has.UNREAD_ITEM) if text_at(item.node, "type") in _DECLARING_ITEMS
    ]


def edit_tools(context: Context, edit: ToolEdit, why: str, lossy: bool = False, memo: str = "") -> None:
    """Edits every declaration. The result is remembered: `memo` is all else that it depends on but the profile."""
    if lossy and context.lossless:
        return
    name = context.dialect.tools_key

    def in_field(value: Json) -> tuple[Origin, Field] | None:
        new = with_tools(value, edit)
        return None if new == value else (Origin(name, value), Field(new))

    def in_item(item: Part) -> Edit | None:
        tools = item.node.get("tools")
        new = with_tools(tools, edit)
        return None if new == tools else repaired(item.with_node({**item.node, "tools": new}), why, lossy)

    if context.value(name) and (
        made := context.recall.of_field(context.fields[name], context.rule + memo, in_field)
    ):
        origin, field = made
        context.record(origin, repaired(field, why, lossy))
        context.fields = {**context.fields, name: field}
    context.replace_parts(declaring_items(context), in_item, memo)


def tool_rule(why: str, lossy: bool = False, **declared: Any) -> Callable[[ToolEdit], HistoryRule]:
    """Makes a history rule of a function that edits one declaration."""
    return lambda edit: HistoryRule(
        partial(edit_tools, edit=edit, why=why, lossy=lossy), **named_after(edit), **declared
    )


def called_name(part: Part) -> str:
    """Returns the name that the agent gave in a call, which an earlier rule may have respelled."""
    sent = part.origin.value
    return text_at(
        object_at(sent, "function", "custom", "toolUse", "functionCall", "function_call") or sent, "name"
    )
