"""Rewrites of a JSON Schema that keep its meaning. Each returns an equal schema if it has nothing to do."""

from collections.abc import Callable

from fairlead.sanitizers.jsonio import Json, Object, object_at, to_text, without

_UNIONS = ("allOf", "anyOf", "oneOf")
_SCHEMA_MAPS = ("properties", "$defs", "definitions", "patternProperties")
_SCHEMA_SLOTS = ("items", "prefixItems", "additionalProperties", "not", "if", "then", "else", *_UNIONS)


def each_level(schema: Json, rewrite: Callable[[Object], Object]) -> Json:
    """Apply to every subschema, and to nothing that only looks like one, such as a default value."""
    if isinstance(schema, list):
        return [each_level(inner, rewrite) for inner in schema]
    if not isinstance(schema, dict):
        return schema
    # From the outside in, since a level may take a keyword from its properties.
    schema = {
        key: each_level(value, rewrite) if key in _SCHEMA_SLOTS else value
        for key, value in rewrite(schema).items()
    }
    for key in _SCHEMA_MAPS:
        if isinstance(schema.get(key), dict):
            schema[key] = {name: each_level(inner, rewrite) for name, inner in schema[key].items()}
    return schema


def flatten_root(schema: Object) -> Object:
    """One object with every branch's properties. The description says which of them go together."""
    return _flatten(schema, schema, set())


def _flatten(schema: Object, root: Object, followed: set[str]) -> Object:
    if not any(key in schema for key in _UNIONS):
        return schema
    properties, required, hints = dict(object_at(schema, "properties")), _required(schema), []
    for union in _UNIONS:
        listed = schema.get(union) if isinstance(schema.get(union), list) else []
        branches = [
            _flatten(_resolve(branch, root, followed), root, followed)
            for branch in listed or ()
            if isinstance(branch, dict)
        ]
        for branch in branches:
            for name, inner in object_at(branch, "properties").items():
                was = properties.setdefault(name, inner)
                properties[name] = (
                    inner if was == inner else {"allOf" if union == "allOf" else "anyOf": [was, inner]}
                )
        needs = [_required(branch) for branch in branches]
        shared = set.intersection(*map(set, needs)) if needs else set()
        required += [name for names in needs for name in names if union == "allOf" or name in shared]
        if union != "allOf" and len(branches) > 1:
            groups = (
                names or list(object_at(branch, "properties"))
                for names, branch in zip(needs, branches, strict=True)
            )
            hints.append(
                f"Give {'exactly' if union == 'oneOf' else 'at least'} one of these sets: {' or '.join(map(to_text, groups))}."
            )
    flat = {**without(schema, *_UNIONS), "type": "object", "properties": properties}
    if required:
        flat["required"] = list(dict.fromkeys(required))
    return _described(flat, hints)


def _required(schema: Object) -> list[str]:
    names = schema.get("required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _resolve(branch: Object, root: Object, followed: set[str]) -> Object:
    """Each reference is followed once: a few that refer to each other could multiply without end."""
    target = root
    if not isinstance(ref := branch.get("$ref"), str) or not ref.startswith("#/"):
        return branch
    if ref in followed:
        return without(branch, "$ref")
    followed.add(ref)
    for key in ref[2:].split("/"):
        target = object_at(target, key)
    return {**target, **without(branch, "$ref")}


def _described(schema: Object, hints: list[str]) -> Object:
    said = [schema["description"]] if isinstance(schema.get("description"), str) else []
    return {**schema, "description": " ".join([*said, *hints])} if hints else schema


def standard(level: Object) -> Object:
    """OpenAPI's and older drafts' keywords, as draft 2020-12 spells them."""
    level = dict(level)
    if isinstance(level.get("type"), str):
        level["type"] = level["type"].lower()
    if level.pop("nullable", None) is True and isinstance(level.get("type"), str):
        level["type"] = [level["type"], "null"]
        if isinstance(level.get("enum"), list) and None not in level["enum"]:
            level["enum"] = [*level["enum"], None]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(level.get(exclusive), bool) and level.pop(exclusive) and bound in level:
            level[exclusive] = level.pop(bound)
    if isinstance(level.get("items"), list):
        level["prefixItems"] = level.pop("items")
    if _may_be(level, "array") and "items" not in level:
        level["items"] = {}
    inner = object_at(level, "properties")
    flagged = [
        name for name, each in inner.items() if isinstance(each, dict) and each.get("required") is True
    ]
    if flagged:
        level["required"] = list(dict.fromkeys([*_required(level), *flagged]))
    if inner:
        level["properties"] = {
            name: without(each, "required")
            if isinstance(each, dict) and isinstance(each.get("required"), bool)
            else each
            for name, each in inner.items()
        }
    return without(level, "$schema", *(["required"] if level.get("required", []) is None else []))


def closed(level: Object) -> Object:
    """A strict tool takes only the properties that it lists, and must say so."""
    is_object = _may_be(level, "object") or "properties" in level
    return (
        {**level, "additionalProperties": False}
        if is_object and "additionalProperties" not in level
        else level
    )


def _may_be(level: Object, kind: str) -> bool:
    named = level.get("type")
    return kind in named if isinstance(named, list) else named == kind
