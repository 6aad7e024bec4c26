"""Tool definitions that the target refuses."""

import json

import pytest

from tests.proxy.refusals.rows import asking, past, refused, table
from tests.standin.wire import SCHEMA

BY_URL = {"type": "object", "properties": {"url": {"type": "string"}}, "required": ["url"]}


def on_claude(error):
    return refused(anthropic=error, bedrock=error)


def schema_seen(seen):
    tool = json.loads(seen.of("tools")[0].text)
    return tool.get("input_schema") or tool["inputSchema"]["json"]


@pytest.mark.parametrize("union", ["oneOf", "anyOf", "allOf"])
@on_claude("input_schema does not support oneOf, allOf, or anyOf at the top level")
async def test_a_union_at_the_root(w, mend, union):
    schema = schema_seen(await mend(asking(w, tools=[w.tool("open", {union: [SCHEMA, BY_URL]})])))
    assert set(schema["properties"]) == {"path", "url"}
    assert schema.get("required", []) == (["url"] if union == "allOf" else [])


@on_claude("input_schema.type: Field required")
async def test_a_schema_with_no_type(w, mend):
    assert (
        schema_seen(await mend(asking(w, tools=[w.tool("open", {"properties": SCHEMA["properties"]})])))
        == SCHEMA
    )


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        (
            {"type": "number", "minimum": 0, "exclusiveMinimum": True},
            {"type": "number", "exclusiveMinimum": 0},
        ),
        (
            {"type": "array", "items": [{"type": "string"}]},
            {"type": "array", "prefixItems": [{"type": "string"}]},
        ),
        ({"type": "STRING"}, {"type": "string"}),
        ({"type": "string", "required": True}, {"type": "string"}),
    ],
    ids=["exclusive-bound", "tuple", "upper-case", "required-flag"],
)
@on_claude("JSON schema is invalid. It must match JSON Schema draft 2020-12")
async def test_a_schema_of_an_older_draft(w, mend, older, newer):
    tool = w.tool("open", {"type": "object", "properties": {"value": older}})
    assert schema_seen(await mend(asking(w, tools=[tool])))["properties"]["value"].items() >= newer.items()


@refused(anthropic="'additionalProperties' must be explicitly set to false")
async def test_a_strict_tool_with_an_open_object(w, mend):
    seen = await mend(asking(w, tools=[w.tool("open") | {"strict": True}]))
    assert schema_seen(seen)["properties"] == SCHEMA["properties"]


@refused(anthropic="property 'nullable' is not supported")
async def test_a_strict_tool_with_a_keyword_from_openapi(w, mend):
    properties = {"path": {"type": "string", "nullable": True}}
    tool = w.tool("open", {"type": "object", "properties": properties, "additionalProperties": False})
    seen = await mend(asking(w, tools=[tool | {"strict": True}]), standard_keywords=True)
    assert '"null"' in json.dumps(schema_seen(seen)["properties"]["path"])


@on_claude("Tool names must be unique")
async def test_a_tool_declared_twice(w, mend):
    assert [tool.name for tool in (await mend(asking(w, tools=["read", "list", "read"]))).of("tools")] == [
        "read",
        "list",
    ]


@refused(anthropic="Tool reference 'mcp__gone' not found in available tools")
async def test_a_reference_to_a_disconnected_tool(w, mend):
    references = [{"type": "tool_reference", "tool_name": name} for name in ("mcp__gone", "read")]
    seen = await mend(past(w, w.exchange("c1", *references)))
    assert [json.loads(piece.text) for piece in seen.of("other")] == references[1:]


@refused(bedrock="toolSpec.description' failed to satisfy constraint")
async def test_an_empty_description(w, mend):
    tool = {"toolSpec": w.tool("open")["toolSpec"] | {"description": ""}}
    assert schema_seen(await mend(asking(w, tools=[tool]))) == SCHEMA


@table("", bedrock=("bedrock", "'toolConfig.tools' failed to satisfy constraint"))
async def test_an_empty_list_of_tools(w, mend):
    assert (await mend(asking(w, toolConfig={"tools": []}))).of("tools") == []


@table(
    "name",
    anthropic=("anthropic", "String should match pattern", "files.read"),
    chat=("chat", "string does not match pattern", "files.read"),
    gemini=("gemini", "Invalid function name", "1read"),
)
async def test_a_declared_name(w, mend, name):
    (tool,) = (await mend(asking(w, tools=[name]))).of("tools")
    assert "read" in tool.name and name in tool.text


@refused(anthropic="Property keys should match pattern")
async def test_a_property_key(w, mend):
    tool = w.tool("list", {"type": "object", "properties": {"filter[name]": {}}})
    (key,) = schema_seen(await mend(asking(w, tools=[tool])))["properties"]
    assert key.startswith("filter_name")


@refused(chat="maximum length 128")
async def test_too_many_tools(w, mend):
    names = [f"tool{n}" for n in range(129)]
    assert [tool.name for tool in (await mend(asking(w, tools=names))).of("tools")] == names[:128]
