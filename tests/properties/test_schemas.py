"""A rewrite that is called lossless accepts the very arguments that the agent's schema did."""

import json
import random
from dataclasses import replace

import pytest
from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator

from fairlead.proxy.engine.plan import Plan
from fairlead.sanitizers.apis import profile_for
from fairlead.sanitizers.rules import RULES
from tests.running import run
from tests.standin.wire import WIRES

CHAT = WIRES["chat"]
KEYS = ("a", "b", "type", "required")
SCALARS = (None, True, False, 0, 1, 2, 3, 1.5, "", "a", "bb", "object")
TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
SCHEMA_RULES = [rule.name for rule in RULES if "schema" in rule.name]


def value(dice, depth=2):
    kind = dice.random() if depth else 1
    if kind < 0.25:
        return arguments(dice, depth - 1)
    if kind < 0.4:
        return [value(dice, depth - 1) for _ in range(dice.randrange(3))]
    return dice.choice(SCALARS)


def arguments(dice, depth=2):
    return {key: value(dice, depth) for key in dice.sample(KEYS, dice.choice([0, 1, 1, 2]))}


def subschema(dice, draft, depth, refs=True):
    def inner():
        return subschema(dice, draft, depth - 1)

    def branches():
        return [subschema(dice, draft, depth - 1, refs) for _ in range(dice.randint(1, 2))]

    makers = [
        *[lambda: {"type": dice.choice(TYPES)}] * 4,
        lambda: {"type": dice.sample(TYPES, 2)},
        lambda: {"enum": dice.sample(SCALARS, 3)},
        lambda: {dice.choice(["minimum", "maximum", "minLength", "maxItems", "minProperties"]): 1},
        lambda: {"required": [dice.choice(KEYS)]},
        lambda: {"pattern": "^b", "title": "Title", "x-order": 1, "default": 1},
        lambda: {"additionalProperties": dice.choice([True, False])},
    ]
    if draft is Draft4Validator:
        makers += [lambda: {"minimum": 1, "exclusiveMinimum": dice.choice([True, False])}]
    else:
        makers += [
            lambda: {"const": dice.choice(SCALARS)},
            lambda: {"type": "integer", "exclusiveMaximum": 2},
        ]
    if depth:
        makers += [lambda: {"properties": {key: inner() for key in dice.sample(KEYS, 2)}}] * 2
        makers += [lambda: {dice.choice(["allOf", "anyOf", "oneOf"]): branches()}] * 3
        makers += [lambda: {"anyOf": [inner(), {"type": "null"}]}] * refs
        makers += [lambda: {"items": inner()}, lambda: {"additionalProperties": inner()}]
        if draft is Draft202012Validator:
            makers += [lambda: {"prefixItems": [inner()]}, lambda: {"unevaluatedProperties": False}]
        else:
            makers += [lambda: {"items": [inner()], "additionalItems": dice.choice([True, False])}]
            makers += [lambda: {"dependencies": {"a": ["b"]}}]
    schema = {}
    for make in dice.sample(makers, dice.randint(1, 3)):
        schema |= make()
    # No array could pass here, so the choices are taken for those of its items.
    if schema.get("type") == "array":
        schema.pop("enum", None)
    if refs and dice.random() < 0.2:
        reference = {"$ref": dice.choice(["#/definitions/One", "#/definitions/Two", "#"])}
        # Older drafts ignore what stands beside a reference.
        return schema | reference if draft is Draft202012Validator else reference
    return schema


def tool_schema(dice, draft):
    return {
        "type": "object",
        "properties": {key: subschema(dice, draft, 2) for key in KEYS},
        "definitions": {name: subschema(dice, draft, 1, refs=False) for name in ("One", "Two")},
        **dice.choice(
            [{}, {}, {"allOf": [{"required": ["a"]}]}, {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}]
        ),
    }


def with_null_for_nullable(schema):
    """Reads OpenAPI's `nullable` as its specification says: it adds null to the type beside it."""
    if isinstance(schema, list):
        return [with_null_for_nullable(entry) for entry in schema]
    if not isinstance(schema, dict):
        return schema
    schema = {key: with_null_for_nullable(inner) for key, inner in schema.items()}
    if schema.pop("nullable", False):
        schema["type"] = [*(schema["type"] if isinstance(schema["type"], list) else [schema["type"]]), "null"]
    return schema


def sent(schema, rules, mode):
    body = CHAT.request(CHAT.user("ask"), tools=[CHAT.tool("read", schema)])
    plan = Plan(replace(profile_for("chat"), rules_on=frozenset(rules)), mode=mode)
    result = run(json.dumps(body).encode(), "chat", plan).result
    assert result.failures == (), json.dumps(schema)
    return json.loads(result.body)["tools"][0]["function"].get("parameters", {})


@pytest.mark.parametrize("draft", [Draft4Validator, Draft7Validator, Draft202012Validator])
def test_a_lossless_rewrite_accepts_the_same_arguments(draft):
    verdicts = set()
    for seed in range(20):
        dice = random.Random(seed)
        schema = tool_schema(dice, draft)
        rules = ["schema-keywords", *(rule for rule in SCHEMA_RULES if dice.random() < 0.8)]
        rewritten = with_null_for_nullable(sent(schema, rules, "lossless"))
        before, after = draft(schema), Draft202012Validator(rewritten)
        for example in (arguments(dice) for _ in range(40)):
            verdicts.add(before.is_valid(example))
            assert before.is_valid(example) == after.is_valid(example), json.dumps(
                [seed, example, schema, rewritten]
            )
    assert verdicts == {True, False}


@pytest.mark.parametrize("rule", ["schema-constraints", "schema-skeleton"])
def test_a_lossy_rewrite_gives_a_valid_schema_with_every_argument(rule):
    for seed in range(10):
        rewritten = sent(tool_schema(random.Random(seed), Draft7Validator), [rule], "enforce")
        Draft202012Validator.check_schema(rewritten)
        assert rewritten["properties"].keys() >= set(KEYS)
        assert rewritten.keys() <= {"type", "properties", "required", "description"}


def test_whatever_stands_under_a_keyword_the_repaired_schema_is_valid():
    keywords = [
        "type",
        "properties",
        "required",
        "items",
        "enum",
        "anyOf",
        "minLength",
        "maximum",
        "description",
    ]
    keywords += ["additionalProperties", "pattern", "examples", "uniqueItems", "$defs", "not", "dependencies"]
    for seed in range(40):
        dice = random.Random(seed)
        junk = {key: value(dice) for key in dice.sample(keywords, 4)}
        rules = ["schema-keywords", *dice.sample(SCHEMA_RULES, 2)]
        Draft202012Validator.check_schema(
            sent({"type": "object", "properties": {"a": junk}}, rules, "enforce")
        )
