"""Tool declarations: a rewritten schema keeps its meaning."""

import pytest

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
    schema = having(a={"type": ["object", "null"]}, b={"properties": {}}, c=open, d=STRING)
    assert sent("strict-schema", schema, strict=True) == shut | having(
        a={"type": ["object", "null"], **shut}, b={"properties": {}, **shut}, c=open, d=STRING
    )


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
    assert sent("schema-root-union", schema) == known | having("a", a=STRING)


@pytest.mark.parametrize("ref", ["#/$defs/Loop", "#/$defs/Missing", "./$defs/Other"])
def test_a_reference_that_leads_nowhere_adds_nothing(ref):
    known = {"$defs": {"Loop": {"allOf": [{"$ref": "#/$defs/Loop"}]}, "Other": having(b=STRING)}}
    schema = {**known, "allOf": [{"$ref": ref, **having(a=STRING)}]}
    assert sent("schema-root-union", schema) == known | having(a=STRING)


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
