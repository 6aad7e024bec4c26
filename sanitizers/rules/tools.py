"""Tool declarations that the target refuses, in order of loss: rewrites, descriptions, and leaving out."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from urllib.parse import quote, unquote

from fairlead.sanitizers.jsonio import Json, Object, object_at, text_at, without
from fairlead.sanitizers.model.arguments import strings_in
from fairlead.sanitizers.model.changes import Change
from fairlead.sanitizers.model.fields import Field, Values
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import Opaque, Origin, ServerTool
from fairlead.sanitizers.rules import schemas
from fairlead.sanitizers.rules.declarations import (
    CHOICE_FIELDS,
    SCHEMA_KEYS,
    Tool,
    ToolEdit,
    called_name,
    edit_tools,
    tool_rule,
    tools_in,
    with_tools,
)
from fairlead.sanitizers.rules.rule import Context, dropped, history_rule
from fairlead.sanitizers.rules.schema_repair import described, repaired_schema, types_of
from fairlead.sanitizers.rules.server_tools import tool_references

# The reason of a change that leaves a tool out. The tool's name follows.
_LEFT_OUT = "a tool was left out: "
_DESCRIPTION_CHARS = 1024
_ESSENTIAL_KEYS = ("type", "name", "description", "cache_control", *SCHEMA_KEYS)


def _rewritten(tool: Tool, rewrite: Callable[[Object], Object]) -> Object:
    """Repairs a tool's schema and rewrites it, unless the rewrite has nothing to do."""
    if not tool.schema:
        return tool.node
    valid = repaired_schema(tool.schema)
    new = rewrite(valid)
    if new == valid:
        return tool.node
    return tool.with_schema(schemas.as_openapi(new) if tool.takes_openapi else new)


@tool_rule(
    "a tool's schema had no type",
    dialects=("anthropic", "bedrock"),
    errors=("input_schema.type: Field required", "tools.0.custom.input_schema: Field required"),
)
def schema_root(tool: Tool) -> Object:
    """Gives a schema to a tool that has none, and the type `object` to a schema that has no type."""
    return tool.node if types_of(tool.schema) else _with_valid_schema(tool)


@tool_rule(
    "keywords that are not JSON Schema 2020-12",
    on_refusal=r"schema is invalid|invalid schema|\bnullable\b|input_schema\.type|inputSchema\.json\.type",
    errors=(
        "JSON schema is invalid. It must match JSON Schema draft 2020-12",
        "Invalid schema for function 'x': In context=('properties', 'rows'), array schema missing items.",
    ),
)
def schema_keywords(tool: Tool) -> Object:
    """Makes a tool's schema valid JSON Schema 2020-12: other languages' type names, OpenAPI's and older
    drafts' keywords, values of the wrong kind, and keywords in the wrong place."""
    return _with_valid_schema(tool)


def _with_valid_schema(tool: Tool) -> Object:
    if not tool.schema_key or (tool.takes_openapi and not tool.schema):
        return tool.node
    # The schema may stand under another API's key.
    other_keys = [key for key in SCHEMA_KEYS if key != tool.schema_key]
    schema = repaired_schema(tool.schema or object_at(tool.node, *other_keys))
    node = tool.with_schema(schemas.as_openapi(schema) if tool.takes_openapi else schema)
    return without(node, *other_keys)


@tool_rule(
    "the schema has keywords that `parameters` does not take",
    dialects=("gemini",),
    on_refusal=r"function_declarations\[\d+\]\.parameters",
    errors=(
        "Invalid JSON payload received. Unknown name \"additionalProperties\" at 'tools[0].function_declarations[0].parameters'",
    ),
)
def json_schema_field(tool: Tool) -> Object:
    """Moves a full JSON Schema from `parameters`, which takes a subset, to `parametersJsonSchema`."""
    if not (tool.takes_openapi and tool.schema):
        return tool.node
    return {**without(tool.node, "parameters"), "parametersJsonSchema": repaired_schema(tool.schema)}


@tool_rule(
    "the server knows few keywords",
    on_refusal=r"\$ref\b|\$defs|flavored json schema|unresolvable",
    errors=("tools.function.parameters is not a valid moonshot flavored json schema",),
)
def plain_schemas(tool: Tool) -> Object:
    """Inlines references, and says the same with the keywords that most servers know: `enum` for `const`,
    `anyOf` for a list of types, one schema for `allOf`."""
    return _rewritten(tool, schemas.plain)


@tool_rule(
    "the server takes OpenAPI's schemas",
    on_refusal=r"should be non-empty for OBJECT|proto field is not repeating",
)
def openapi_schemas(tool: Tool) -> Object:
    """Writes `nullable` for the type `null`, and no schema for a tool that takes nothing, as Gemini wants
    behind any API."""
    schema = tool.schema
    if tool.schema_key != "parameters" or not isinstance(schema, dict):
        return tool.node
    if schema.keys() <= {"type", "properties"} and not schema.get("properties"):
        return without(tool.node, "parameters")
    return tool.with_schema(schemas.as_openapi(schema))


@tool_rule(
    "a tool's description was missing or too long",
    on_refusal=r"description.{0,40}(too long|required|missing)",
    errors=(
        "Invalid 'tools[0].function.description': string too long. Expected a string with maximum length 1024",
    ),
)
def tool_description(tool: Tool) -> Object:
    """Gives a tool with no description its name as one. Past 1,024 characters, a description goes on in
    the schema's own."""
    text = text_at(tool.node, "description")
    if not tool.schema_key:
        return tool.node
    if len(text) <= _DESCRIPTION_CHARS:
        return {**tool.node, "description": text or tool.name}
    cut = text.rfind(" ", 0, _DESCRIPTION_CHARS) + 1 or _DESCRIPTION_CHARS
    schema = described(tool.schema or repaired_schema(None), text[cut:])
    return {**tool.with_schema(schema), "description": text[:cut]}


@tool_rule(
    "a tool's description was empty",
    dialects=("bedrock",),
    errors=(
        "toolSpec.description' failed to satisfy constraint: Member must have length greater than or equal to 1",
    ),
)
def empty_description(tool: Tool) -> Object:
    """Removes a tool's description if it is empty. Bedrock takes none, but not an empty one."""
    return without(tool.node, "description") if tool.node.get("description") == "" else tool.node


@history_rule(
    on_refusal=r"tool names must be unique|duplicate function|already defined at toolConfig",
    group="spelling",
    errors=("Tool names must be unique.", "Duplicate function declaration found"),
)
def repeated_tool(context: Context) -> None:
    """Keeps only the first declaration of a tool that is declared twice."""
    first: dict[tuple[str, str], Object] = {}
    differences = []

    def once(tool: Tool) -> Object | None:
        earlier = first.setdefault((tool.namespace, tool.name), tool.node)
        if earlier is tool.node or "name" not in tool.node:
            return tool.node
        differences.append(without(tool.node, "cache_control") != without(earlier, "cache_control"))
        return None

    name = context.dialect.tools_key
    tools = with_tools(context.value(name), once)
    if differences:
        context.set_field(name, tools, "a tool was declared twice", lossy=any(differences))


@history_rule(
    dialects=("bedrock",),
    errors=(
        "The toolConfig field must be defined when using toolUse and toolResult content blocks.",
        "Value at 'toolConfig.tools' failed to satisfy constraint",
    ),
)
def missing_tool_config(context: Context) -> None:
    """Declares a stand-in tool when the history has tool calls and the request declares none, as a request
    for a summary often does. With no calls either, an empty list of tools is removed. A managed prompt
    declares its own tools, and gets none.
    """
    config = context.value("toolConfig")
    if isinstance(config, dict) and config.get("tools"):
        return
    if not context.stateful and any(
        message.facts.call_ids or message.facts.result_ids for message in context.messages
    ):
        spec = {
            "name": "no_tool",
            "description": "Not available. Never call it.",
            "inputSchema": {"json": {"type": "object"}},
        }
        field = Field({"tools": [{"toolSpec": spec}]})
        context.fields = {**context.fields, "toolConfig": field}
        context.record_insertion(
            Origin("toolConfig"), field, "a history with tool calls needs a declared tool"
        )
    elif config is not None:
        context.replace_field("toolConfig", dropped("it declares no tool", lossy=False))


# The rules below lose something.


@tool_rule(
    "a union at the top of a schema",
    lossy=True,
    on_refusal=r"(oneOf|anyOf|allOf).{0,40}at the top level",
    errors=(
        "input_schema does not support oneOf, allOf, or anyOf at the top level",
        "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level.",
    ),
)
def schema_root_union(tool: Tool) -> Object:
    """Flattens a union at the top of a tool's schema into one object. Its description keeps the choice."""
    return _rewritten(tool, schemas.flatten_root)


@tool_rule(
    "a strict tool's objects must be closed",
    lossy=True,
    on_refusal=r"additionalProperties.{0,60}false",
    errors=("'additionalProperties' is required to be supplied and to be false.",),
)
def strict_schema(tool: Tool) -> Object:
    """Closes the objects in a strict tool's schema. A tool that takes a free-form object stops being strict."""
    if not (tool.node.get("strict") and isinstance(tool.schema, dict)):
        return tool.node
    schema = schemas.closed(tool.schema)
    return {**tool.node, "strict": False} if schema is None else tool.with_schema(schema)


@history_rule(taught=True)
def refused_keyword(context: Context) -> None:
    """Moves the schema keywords that a refusal named into the description."""
    if keywords := context.profile.refused_keywords:
        edit = partial(_rewritten, rewrite=partial(schemas.without_keywords, keywords=keywords))
        edit_tools(context, edit, "the server refuses a keyword of the schema", lossy=True)


@history_rule(taught=True, errors=("Schema is too complex for compilation.",))
def tool_options(context: Context) -> None:
    """Removes a refused tool's options, such as `strict`."""

    def edit(tool: Tool) -> Object:
        node = {key: value for key, value in tool.node.items() if key in _ESSENTIAL_KEYS}
        # Responses takes a tool for strict unless it says otherwise.
        is_strict_by_default = context.dialect.has_items and tool.node.get("strict") is not None
        return {**node, "strict": False} if is_strict_by_default else node

    _edit_refused(context, edit, "the server refuses an option of a tool")


@history_rule(taught=True)
def schema_constraints(context: Context) -> None:
    """Moves the constraints of a refused tool, such as patterns, formats and bounds, into descriptions."""
    edit = partial(_rewritten, rewrite=schemas.without_constraints)
    _edit_refused(context, edit, "the server cannot express a constraint")


@history_rule(taught=True)
def schema_skeleton(context: Context) -> None:
    """Leaves each argument of a refused tool one type, and moves its unions, its choices and whatever is
    nested more than four deep into descriptions."""
    _edit_refused(
        context, partial(_rewritten, rewrite=schemas.skeleton), "the server takes only simple schemas"
    )


def _edit_refused(context: Context, edit: ToolEdit, why: str) -> None:
    """Edits the tools that were refused without this rule, or all if the operator has switched it on."""
    names, is_for_all = _refused_names(context), context.rule in context.profile.rules_on

    def if_refused(tool: Tool) -> Object | None:
        return edit(tool) if tool.schema_key and (is_for_all or tool.name in names) else tool.node

    if names or is_for_all:
        edit_tools(context, if_refused, why, lossy=True)


def refused_tool_entry(rule: str, name: str) -> str:
    return f"{rule}:{quote(name)}"


def _refused_names(context: Context) -> set[str]:
    entries = (entry.partition(":") for entry in context.profile.refused_tools)
    return {unquote(name) for rule, _, name in entries if rule == context.rule}


@history_rule(taught=True)
def refused_tool(context: Context) -> None:
    """Leaves out a tool that the provider refuses in every form, unless the history has called it or
    `tool_choice` names it."""
    if names := _refused_names(context):
        _leave_out(context, names - tools_in_use(context.messages, Values(context.fields)))


@history_rule(
    taught=True,
    errors=("Invalid 'tools': array too long. Expected an array with maximum length 128",),
)
def tool_count(context: Context) -> None:
    """Leaves out the tools over the provider's count, from the end. Those that the history has called or
    that `tool_choice` names stay."""
    limit = context.profile.max_tools
    if not limit:
        return
    tools = tools_in(context.value(context.dialect.tools_key))
    if len(tools) > limit:
        in_use = tools_in_use(context.messages, Values(context.fields))
        spare = [tool.name for tool in tools if tool.name not in in_use]
        _leave_out(context, spare[limit - len(tools) :])


def tools_in_use(messages: list[Message], fields: Mapping[str, Json]) -> set[str]:
    """Returns the names of the tools that the history has called or refers to, or that a choice names."""
    choices = [without(object_at(dict(fields), key), "tools") for key in CHOICE_FIELDS[1:]]
    names = set(strings_in([fields.get("tool_choice"), *choices]))
    for message in messages:
        names.update(map(called_name, message.calls))
        for part in message.leaves():
            if isinstance(part, Opaque | ServerTool):
                names.update(tool_references(part.node))
    return names


def names_left_out(changes: Iterable[Change]) -> list[str]:
    rules = refused_tool.name, tool_count.name
    return [change.reason.removeprefix(_LEFT_OUT) for change in changes if change.rule in rules]


def _leave_out(context: Context, names: Collection[str]) -> None:
    key = context.dialect.tools_key
    declared, marks = context.value(key), []

    def keep(tool: Tool) -> Object | None:
        if tool.name not in names:
            return tool.node
        context.record(
            Origin(key, tool.node), dropped(_LEFT_OUT + re.sub(r"[^\w.:/-]", "_", tool.name[:200]))
        )
        marks.append(tool.node.get("cache_control"))
        return None

    # With no tool at all, the agent could not do its job.
    if context.lossless or all(tool.name in names for tool in tools_in(declared)):
        return
    kept = with_tools(declared, keep)
    if any(marks):
        kept[-1] = {"cache_control": next(filter(None, marks)), **kept[-1]}
    context.fields = {**context.fields, key: Field(kept)}
