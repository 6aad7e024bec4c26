"""Tool declarations: a rewritten schema keeps its meaning."""

import json

import pytest

from fairlead.sanitizers.rules import schemas
from tests.sanitizers.support import changed, marked, mend
from tests.standin.wire import WIRES

A, C, R, G, B = WIRES.values()
STRING, NUMBER = {"type": "string"}, {"type": "number"}
OLD, NEW = {"type": "string", "nullable": True}, {"type": ["string", "null"]}


def declaring(wire, rule, *tools, **options):
    return mend(wire, wire.user("ask"), tools=tools, on=[rule], **options)


def sent(rule, schema, **keys):
    (tool,) = declaring(A, rule, {**A.tool("read", schema), **keys}).body["tools"]
    return tool["input_schema"]


def having(*required, **properties):
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


@pytest.mark.parametrize("wire", [A, C, R, B], ids=repr)
def test_a_schema_is_found_in_each_apis_declaration(wire):
    mended = declaring(wire, "schema-keywords", wire.tool("read", having(a=OLD)), "write")
    assert mended.body == wire.request(wire.user("ask"), tools=[wire.tool("read", having(a=NEW)), "write"])
    assert mended.changes == [f"schema-keywords repaired {'toolConfig' if wire is B else 'tools'}"]


def test_a_tool_with_no_schema_is_left_alone():
    assert declaring(A, "schema-keywords", {"type": "bash_20250124", "name": "bash"}).changes == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({**STRING, "nullable": False}, STRING),
        ({**OLD, "enum": ["a"]}, {**NEW, "enum": ["a", None]}),
        ({**OLD, "enum": ["a", None]}, {**NEW, "enum": ["a", None]}),
        ({**NEW, "nullable": True}, NEW),
        ({"type": "STRING"}, STRING),
        ({"type": "STRING", "nullable": True}, NEW),
        ({"type": "ARRAY", "nullable": True}, {"type": ["array", "null"], "items": {}}),
        ({"type": ["array", "null"]}, {"type": ["array", "null"], "items": {}}),
        ({"type": "array", "items": STRING}, {"type": "array", "items": STRING}),
        ({"type": "array", "items": [OLD]}, {"type": "array", "prefixItems": [NEW], "items": {}}),
        ({"maximum": 9, "exclusiveMaximum": True}, {"exclusiveMaximum": 9}),
        ({"maximum": 9, "exclusiveMaximum": False}, {"maximum": 9}),
        ({"maximum": 9, "exclusiveMaximum": 5}, {"maximum": 9, "exclusiveMaximum": 5}),
        ({"exclusiveMinimum": True}, {}),
        ({"$schema": "http://json-schema.org/draft-04/schema#", "required": None}, {}),
        ({"anyOf": [OLD, True], "$defs": {"b": OLD}}, {"anyOf": [NEW, True], "$defs": {"b": NEW}}),
        (having(b=True), having(b=True)),
        ({"type": "int"}, {"type": "integer"}),
        ({"type": ["Str", "string", None]}, NEW),
        ({"type": "dict"}, {"type": "object"}),
        ({"type": "any"}, {}),
        ({"type": "float | None"}, {"type": ["number", "null"]}),
        ({"type": "Optional[bool]"}, {"type": ["boolean", "null"]}),
        ({"type": "List[str]"}, {"type": "array", "items": {}, "description": "Type: List[str]."}),
        ({"type": "date"}, {**STRING, "description": "Type: date."}),
        ({"type": "Widget"}, {"description": 'Schema: {"type":"Widget"}'}),
        ({"type": STRING, "description": 5}, {**STRING, "description": "5"}),
        ("string", STRING),
        (None, {}),
        (
            {**STRING, "maxLength": "9", "minLength": 1.0, "format": None},
            {**STRING, "maxLength": 9, "minLength": 1},
        ),
        ({"minimum": "low"}, {"description": 'Schema: {"minimum":"low"}'}),
        ({"enum": "a", "examples": "b"}, {"enum": ["a"], "examples": ["b"]}),
        ({"type": "array", "enum": ["a"]}, {"type": "array", "items": {"enum": ["a"]}}),
        ({"type": "object", "properties": []}, having()),
        (
            {"type": "object", "properties": [{"name": "x", **STRING, "required": True}]},
            having("x", x=STRING),
        ),
        ({**having(x=STRING), "required": "x"}, having("x", x=STRING)),
        ({**having(x=STRING), "required": ["x", "x"]}, having("x", x=STRING)),
        (
            {"type": "object", "properties": {"x": STRING, "required": ["x"], "additionalProperties": False}},
            {**having("x", x=STRING), "additionalProperties": False},
        ),
        (having(type=STRING, description="string"), having(type=STRING, description=STRING)),
    ],
    ids=str,
)
def test_older_keywords_are_respelled(old, new):
    assert sent("schema-keywords", having(a=old)) == having(a=new)


def test_a_required_flag_moves_to_the_list_of_the_object_around_it():
    yes, no = {**STRING, "required": True}, {**STRING, "required": False}
    inner = {**having(x=yes), "required": True}
    assert sent("schema-keywords", having("a", a=yes, b=no, c=inner)) == having(
        "a", "c", a=STRING, b=STRING, c=having("x", x=STRING)
    )


def test_a_strict_tools_objects_are_closed_at_every_level():
    shut, open = {"additionalProperties": False}, {"type": "object", "additionalProperties": STRING}
    listed = {"properties": {"x": STRING}}
    schema = having(a={"type": ["object", "null"], **listed}, b=listed, c=open, d=STRING)
    assert sent("strict-schema", schema, strict=True) == shut | having(
        a={"type": ["object", "null"], **listed, **shut}, b=listed | shut, c=open, d=STRING
    )


def test_a_free_form_object_is_not_closed_for_then_it_could_hold_nothing():
    tool = A.tool("read", having(a={"type": "object"}))
    assert declaring(A, "strict-schema", tool | {"strict": True}).body["tools"] == [tool | {"strict": False}]


@pytest.mark.parametrize(("union", "words"), [("oneOf", "exactly one"), ("anyOf", "at least one")])
def test_a_choice_requires_only_what_every_branch_does_and_describes_the_rest(union, words):
    branches = [having("id", "a", id=STRING, a=STRING), having("id", id=NUMBER, b=STRING)]
    flat = sent("schema-root-union", {**having("own", own=STRING), "description": "Reads.", union: branches})
    description = flat.pop("description")
    assert flat == having("own", "id", own=STRING, id={"anyOf": [STRING, NUMBER]}, a=STRING, b=STRING)
    assert description.startswith("Reads. ")
    assert words in description
    assert '["id","a"] or ["id"]' in description


def test_branches_that_require_nothing_are_described_by_their_properties():
    flat = sent("schema-root-union", {"oneOf": [having(a=STRING), having(b=STRING)]})
    assert '["a"] or ["b"]' in flat.pop("description")
    assert flat == having(a=STRING, b=STRING)


def test_all_of_requires_what_any_branch_does():
    short = {"maxLength": 9}
    branches = [having("a", a=STRING, b=STRING), having("b", a=short, b=STRING), True]
    assert sent("schema-root-union", {"allOf": branches}) == having(
        "a", "b", a={"allOf": [STRING, short]}, b=STRING
    )


def test_a_branch_may_be_a_reference_or_a_union():
    known = {"$defs": {"A": having(a=STRING)}}
    schema = {**known, "anyOf": [{"allOf": [{"$ref": "#/$defs/A", "required": ["a"]}]}]}
    assert sent("schema-root-union", schema) == having("a", a=STRING)


@pytest.mark.parametrize("ref", ["#/$defs/Loop", "#/$defs/Missing", "./$defs/Other"])
def test_a_reference_that_leads_nowhere_adds_nothing(ref):
    known = {"$defs": {"Loop": {"allOf": [{"$ref": "#/$defs/Loop"}]}, "Other": having(b=STRING)}}
    schema = {**known, "allOf": [{"$ref": ref, **having(a=STRING)}]}
    flat = sent("schema-root-union", schema)
    assert flat.pop("$defs", {}).keys() <= {"Loop"}
    assert flat == having(a=STRING)


def test_geminis_parameters_move_to_the_field_that_takes_json_schema():
    mended = declaring(G, "json-schema-field", {"name": "read", "parameters": having(a=OLD)}, {"name": "now"})
    moved = {"name": "read", "parametersJsonSchema": having(a=NEW)}
    assert mended.body["tools"] == [{"functionDeclarations": [moved, {"name": "now"}]}]


def test_the_first_declaration_stays_and_another_is_a_loss_only_if_it_differs(wire):
    for again, lossy in (("read", False), (wire.tool("read", having()), True)):
        mended = declaring(wire, "repeated-tool", "read", "write", again)
        assert mended.body == wire.request(wire.user("ask"), tools=["read", "write"])
        assert [change.lossy for change in mended.result.changes] == [lossy]


@pytest.mark.parametrize("tools", [("read", marked(A.tool("read"))), (marked(A.tool("read")), "read")])
def test_a_cache_mark_makes_no_declaration_differ(tools):
    assert declaring(A, "repeated-tool", *tools).changes == ["repeated-tool repaired tools"]


def test_lossless_mode_keeps_a_second_declaration_that_differs():
    other = changed(A.tool("read"), description="Another.")
    assert declaring(A, "repeated-tool", "read", other, mode="lossless").changes == []


def test_tools_with_no_name_are_not_repeats():
    assert declaring(R, "repeated-tool", {"type": "web_search"}, {"type": "file_search"}).changes == []


def test_bedrocks_empty_list_of_tools_goes_or_gets_a_stand_in():
    empty = {"tools": (), "toolConfig": {"tools": []}}
    mended = mend(B, B.user("ask"), **empty)
    assert (mended.body, mended.changes) == (
        {"messages": B.user("ask")},
        ["missing-tool-config dropped toolConfig"],
    )
    assert mended.result.changes[0].original == {"tools": []}
    mended = mend(B, B.user("ask"), B.exchange("c1", "ok"), **empty)
    assert (mended.seen.results, mended.changes) == (["ok"], ["missing-tool-config inserted toolConfig"])


def test_a_schema_with_no_union_is_not_flattened():
    assert declaring(A, "schema-root-union", A.tool("read", {"type": "object"})).changes == []


@pytest.mark.parametrize("written", [None, {}, "", [], {"type": "None"}, '{"type": "object"}'], ids=repr)
def test_a_schema_that_says_nothing_becomes_an_object(written):
    assert sent("schema-keywords", written) == having()


def test_a_schema_under_another_apis_key_is_moved():
    mended = declaring(A, "schema-keywords", {"name": "read", "inputSchema": having(a=STRING)})
    assert mended.body["tools"] == [{"name": "read", "input_schema": having(a=STRING)}]


def test_a_definition_is_inlined_wherever_it_was_left():
    schema = having(a={"$ref": "#/$defs/B", "description": "A."}, b={**STRING, "definitions": {"B": NUMBER}})
    assert sent("plain-schemas", schema) == having(a={**NUMBER, "description": "A."}, b=STRING)


def test_definitions_that_double_at_each_step_do_not_blow_up():
    steps = {
        f"d{n}": having(a={"$ref": f"#/$defs/d{n + 1}"}, b={"$ref": f"#/$defs/d{n + 1}"}) for n in range(30)
    }
    schema = {**having(a={"$ref": "#/$defs/d0"}), "$defs": {**steps, "d30": STRING}}
    assert len(json.dumps(schemas.plain(schema))) < 100_000


def test_a_recursive_schema_keeps_its_first_level_and_describes_the_rest():
    schema = {
        **having(root={"$ref": "#/$defs/N"}),
        "$defs": {"N": having(name=STRING, child={"$ref": "#/$defs/N"})},
    }
    assert sent("schema-constraints", schema)["properties"]["root"] == having(
        name=STRING, child={"description": 'Schema: {"$ref":"#/$defs/N"}'}
    )


def test_a_long_description_goes_on_in_the_schema():
    text = "word " * 300
    (tool,) = declaring(A, "tool-description", changed(A.tool("read"), description=text)).body["tools"]
    assert len(tool["description"]) <= 1024
    assert tool["description"] + tool["input_schema"]["description"] == text


def test_tools_that_responses_declares_in_its_history_are_mended_too():
    def item(name, schema):
        space = {"type": "namespace", "name": "files", "tools": [R.tool(name, schema)]}
        return {"type": "additional_tools", "role": "developer", "tools": [space]}

    mended = mend(R, item("read", having(a=OLD)), R.user("ask"), tools=(), on=["schema-keywords"])
    assert mended.history[0] == item("read", having(a=NEW))


def test_the_tools_over_the_count_go_from_the_end_but_for_those_in_use(wire):
    choice = {
        A: {"tool_choice": {"type": "tool", "name": "e"}},
        C: {"tool_choice": {"type": "function", "function": {"name": "e"}}},
        R: {"tool_choice": {"type": "function", "name": "e"}},
        G: {"toolConfig": {"functionCallingConfig": {"allowedFunctionNames": ["e"]}}},
        B: {
            "toolConfig": {"tools": [B.tool(name) for name in "abcde"], "toolChoice": {"tool": {"name": "e"}}}
        },
    }[wire]
    history = wire.user("ask"), wire.exchange("c1", "ok", name="c")
    mended = mend(wire, *history, tools="abcde", profile={"max_tools": 3}, **choice)
    assert [tool.name for tool in mended.seen.of("tools")] == ["a", "c", "e"]
    assert [(change.reason[-3:], change.lossy) for change in mended.result.changes] == [
        (": b", True),
        (": d", True),
    ]


def test_the_cache_mark_of_a_tool_that_goes_moves_to_the_last_that_stays():
    mended = mend(A, A.user("ask"), tools=["a", marked(A.tool("b"))], profile={"max_tools": 1})
    assert mended.body["tools"] == [marked(A.tool("a"))]


def test_a_union_that_is_no_list_does_not_stop_the_rewrite_of_the_rest():
    tool = C.tool("read", having(a={"anyOf": 1}, b=NEW))
    assert declaring(C, "openapi-schemas", tool).body["tools"] == [
        C.tool("read", having(a={"anyOf": 1}, b=OLD))
    ]
