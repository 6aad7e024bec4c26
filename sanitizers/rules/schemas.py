"""Rewrites a valid JSON Schema in the smaller vocabulary that a strict server takes.

`inlined`, `plain` and `as_openapi` accept exactly the arguments that the schema did. The others give up a
constraint, and say it in the description instead. Each returns an equal schema if it has nothing to do.
"""

import re
from collections.abc import Collection
from functools import reduce

from fairlead.sanitizers.jsonio import Json, Object, object_at, text_at, to_text, without
from fairlead.sanitizers.rules.schema_repair import (
    BOUNDS,
    DEFINITIONS,
    KEYWORDS,
    NUMBER,
    UNIONS,
    described,
    each_level,
    into_description,
    levels_of,
    required_in,
    types_of,
    unescaped,
    with_subschemas,
    with_types,
)

# A few definitions that refer to each other could multiply without end.
_MAX_INLINED_CHARS = 50_000
_MAX_COPIED_CHARS = 200
_SKELETON_DEPTH = 4
_ANNOTATIONS = ("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly")
# The keywords that constrain values of one type, and let all others pass.
_CONSTRAINTS = {
    "object": (
        *("properties", "required", "additionalProperties", "patternProperties", "propertyNames"),
        *("minProperties", "maxProperties", "dependentRequired", "dependentSchemas"),
    ),
    "array": (
        *("items", "prefixItems", "minItems", "maxItems", "uniqueItems"),
        *("contains", "minContains", "maxContains"),
    ),
    "string": ("minLength", "maxLength", "pattern"),
    "number": BOUNDS,
    "integer": BOUNDS,
}
_TYPED = frozenset(key for keys in _CONSTRAINTS.values() for key in keys)
# Each of these changes the meaning of the others in its group, if they stand in one schema.
_INTERACTING = (
    {"properties", "patternProperties", "additionalProperties"},
    {"items", "prefixItems"},
    {"if", "then", "else"},
    {"contains", "minContains", "maxContains"},
)
_NO_CONSTRAINTS: tuple[tuple[str, Json], ...] = (
    *(("additionalProperties", True), ("additionalProperties", {}), ("required", [])),
    ("propertyNames", {"type": "string"}),
)
# Without these a model cannot tell what to send.
STRUCTURE = frozenset({"type", "description", "properties", "required", "items"})
_TYPE_OF_VALUE = {str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}


def inlined(schema: Object) -> Object:
    """Puts each local reference's target in its place. What recurs, or is too large, stays under `$defs`."""
    names: dict[str, str] = {}
    waiting: list[tuple[str, Json]] = []
    room = _MAX_INLINED_CHARS
    # Some generators leave the definitions in a subschema, and still refer to them from the root.
    anywhere: Object = {}
    for level in levels_of(schema):
        anywhere = object_at(level, "definitions") | object_at(level, "$defs") | anywhere

    def expand(level: Json, inside: tuple[str, ...]) -> Json:
        nonlocal room
        if not isinstance(level, dict):
            return level
        ref = text_at(level, "$ref")
        level = with_subschemas(without(level, *DEFINITIONS), lambda inner: expand(inner, inside))
        target = _target_of(ref, schema, anywhere)
        if target is None:
            return level
        if ref not in inside and room > 0:
            room -= len(to_text(target))
            return _all_of(without(level, "$ref"), expand(target, (*inside, ref)))
        if ref not in names:
            stem = re.sub(r"[^a-zA-Z0-9]", "", ref.rpartition("/")[2]) or "root"
            names[ref] = f"{stem}_{len(names)}" if stem in names.values() else stem
            waiting.append((ref, target))
        return {**level, "$ref": f"#/$defs/{names[ref]}"}

    root: Object = expand(schema, ("#",))
    for ref, target in waiting:  # It grows meanwhile.
        root.setdefault("$defs", {})[names[ref]] = expand(target, (ref,))
    return root


def _target_of(ref: str, root: Object, definitions: Object) -> Json:
    if ref != "#" and not ref.startswith("#/"):
        return None
    keys = [unescaped(key) for key in ref.split("/")[1:]]
    target: Json = root
    for key in keys:
        entries = {str(at): entry for at, entry in enumerate(target)} if isinstance(target, list) else target
        target = entries.get(key) if isinstance(entries, dict) else None
    return target if isinstance(target, dict | bool) else definitions.get(keys[-1])


def _all_of(level: Object, other: Json) -> Object:
    merged = _merged(level, other)
    return {**level, "allOf": [*level.get("allOf", []), other]} if merged is None else merged


def _merged(level: Object, other: Json) -> Object | None:
    """Returns one schema that means the same as both together, or None if their keywords would interact."""
    if not isinstance(other, dict):
        return level if other is True else None
    if level.keys() - _ANNOTATIONS and any(key.startswith("unevaluated") for key in other):
        return None
    for group in _INTERACTING:
        if group & level.keys() and group & other.keys() and group & {*level, *other} != {"properties"}:
            return None
    merged = {**other, **level}
    for key in [key for key in level if key in other and to_text(level[key]) != to_text(other[key])]:
        if key == "description":
            merged = described(merged, text_at(other, key))
        elif key == "required":
            merged[key] = list(dict.fromkeys([*required_in(level), *required_in(other)]))
        elif key == "properties":
            merged[key] = {**other[key], **level[key]}
            for name in level[key].keys() & other[key].keys():
                merged[key][name] = _all_of(_all_of({}, level[key][name]), other[key][name])
        elif key == "type" and set(types_of(other)) <= set(types_of(level)):
            merged[key] = other[key]
        elif key not in _ANNOTATIONS:
            return None
    return merged


def plain(schema: Object) -> Object:
    """Says the same with the keywords that most servers know."""
    schema = inlined(schema)
    if '"unevaluated' in to_text(schema):  # Its meaning depends on how the other keywords are arranged.
        return schema
    root = _simplified(_without_needless_unions(schema))
    return with_subschemas(root, lambda inner: each_level(inner, _plain_level))


def _plain_level(level: Object) -> Object:
    level = _simplified(_without_needless_unions(level))
    notes = {key: value for key, value in level.items() if key == "description"}
    rest = without(level, "description", "anyOf")
    if "anyOf" not in level and len(types_of(level)) > 1:
        branches = [_simplified({**rest, "type": kind}) for kind in types_of(level)]
        return {**notes, "anyOf": branches}
    if "anyOf" in level and rest and len(to_text(rest)) < _MAX_COPIED_CHARS:
        merged = [_merged(rest, branch) for branch in level["anyOf"]]
        return level if None in merged else {**notes, "anyOf": merged}
    return level


def _without_needless_unions(level: Object) -> Object:
    if "anyOf" not in level and _exclude_each_other(level.get("oneOf", [])):
        level = {**without(level, "oneOf"), "anyOf": level["oneOf"]}
    branches = level.get("allOf", [])
    if len(level.get("anyOf", ())) == 1:
        level, branches = without(level, "anyOf"), [*branches, *level["anyOf"]]
    branches = [
        _without_needless_unions(branch) if isinstance(branch, dict) else branch for branch in branches
    ]
    return reduce(_all_of, branches, without(level, "allOf"))


def _exclude_each_other(branches: list[Json]) -> bool:
    kinds = ["number" if kind == "integer" else kind for branch in branches for kind in types_of(branch)]
    return bool(branches) and all(map(types_of, branches)) and len(set(kinds)) == len(kinds)


def _simplified(level: Object) -> Object:
    level = with_subschemas(level, lambda inner: {} if inner is True else inner)
    level = {key: value for key, value in level.items() if (key, value) not in _NO_CONSTRAINTS}
    if "const" in level and "enum" not in level:
        level["enum"] = [level.pop("const")]
    if level.get("enum"):
        level = _with_typed_choices(level)
    if types := types_of(level):
        level = without(level, *_TYPED.difference(*(_CONSTRAINTS.get(kind, ()) for kind in types)))
    for exclusive, bound, step in (("exclusiveMinimum", "minimum", 1), ("exclusiveMaximum", "maximum", -1)):
        if types == ["integer"] and isinstance(level.get(exclusive), int) and bound not in level:
            level[bound] = level.pop(exclusive) + step
    if required_in(level) and level.keys().isdisjoint({"additionalProperties", "patternProperties"}):
        listed = object_at(level, "properties")
        level["properties"] = listed | {name: {} for name in required_in(level) if name not in listed}
    level = without(level, "$id", "$comment")
    unknown = [key for key in level if key not in KEYWORDS and not key.startswith("$")]
    return into_description(level, *unknown, *(key for key in _ANNOTATIONS if key != "description"))


def _with_typed_choices(level: Object) -> Object:
    """Lists each choice once, only those of the schema's type, and names the type if the schema did not."""
    choices = list({to_text(choice): choice for choice in level["enum"]}.values())
    kinds = ["number" if type(choice) in NUMBER else _TYPE_OF_VALUE[type(choice)] for choice in choices]
    allowed = ["number" if kind == "integer" else kind for kind in types_of(level)] or kinds
    fitting = [choice for choice, kind in zip(choices, kinds, strict=True) if kind in allowed]
    return with_types({**level, "enum": fitting or choices}, types_of(level) or kinds)


def as_openapi(schema: Object) -> Object:
    """Spells "or null" as OpenAPI does, which has no such type."""

    def nullable(level: Object) -> Object:
        if "null" in types_of(level) and len(types_of(level)) > 1:
            return with_types(level, [kind for kind in types_of(level) if kind != "null"]) | {
                "nullable": True
            }
        branches = level.get("anyOf")
        if not isinstance(branches, list):
            return level
        others = [branch for branch in branches if branch != {"type": "null"}]
        if not others or others == branches or not all(map(types_of, others)):
            return level
        if any(branch.keys() & {"const", "not", "if", "$ref", *UNIONS} for branch in others):
            return level
        others = [{**branch, "nullable": True} for branch in others]
        is_alone = len(others) == 1 and level.keys() <= {"anyOf", *_ANNOTATIONS}
        return _all_of(without(level, "anyOf"), others[0]) if is_alone else {**level, "anyOf": others}

    return each_level(schema, nullable)


def without_keywords(schema: Object, keywords: Collection[str]) -> Object:
    return each_level(schema, lambda level: _describing(level, keywords))


def _describing(level: Object, keywords: Collection[str]) -> Object:
    if "oneOf" in keywords and "oneOf" in level and "anyOf" not in {*level, *keywords}:
        level = described({**without(level, "oneOf"), "anyOf": level["oneOf"]}, "Exactly one choice may fit.")
    moved = set(keywords) & level.keys()
    # What is left of a group would refuse more than the whole group did.
    moved = moved.union(*(group for group in _INTERACTING if group & moved)) - {"properties"}
    if "items" in moved & level.keys() and "prefixItems" not in level:
        moved.remove("items")
    level = into_description(level, *moved)
    return {"items": {}, **level} if "array" in types_of(level) else level


def without_constraints(schema: Object) -> Object:
    """Keeps the structure, the choices among words and the unions below the root, and describes the rest."""

    def structure(level: Object) -> Object:
        are_words = all(isinstance(choice, str) and choice for choice in level.get("enum") or [None])
        kept = {*STRUCTURE, "anyOf", *(["enum"] if are_words else [])}
        level = with_subschemas(level, lambda inner: inner if isinstance(inner, dict) else {"not": {}})
        level = _describing(level, level.keys() - kept)
        if "type" in level or "anyOf" in level:
            return level
        return with_types(level, [kind for kind in ("object", "array") if level.keys() & _CONSTRAINTS[kind]])

    root = plain(flatten_root(schema))
    if "object" not in types_of(root):
        root = {**into_description(root, *root.keys() - {"description"}), "type": "object", "properties": {}}
    return each_level(into_description(root, "enum"), structure)


def skeleton(schema: Object) -> Object:
    """Leaves one type and a description for each value, a few levels deep."""

    def bare(level: Object, depth: int) -> Object:
        choices = [branch for branch in level.get("anyOf", ()) if types_of(branch) not in ([], ["null"])]
        moved = ("properties", "required", "items") if depth >= _SKELETON_DEPTH else ()
        level = into_description(level, "anyOf", "enum", *moved)
        if choices and "type" not in level:
            level = {**without(choices[0], "enum", "anyOf", *moved), "description": level["description"]}
        kind = next((kind for kind in types_of(level) if kind != "null"), None)
        if kind is None:
            level = described(level, "Any JSON value will do.")
        level = {**level, "type": kind or "string"}
        return with_subschemas(level, lambda inner: bare(inner, depth + 1))

    return bare(without_constraints(schema), 0)


def flatten_root(schema: Object) -> Object:
    """Returns one object with every branch's properties. The description says which of them go together."""
    return _flattened(inlined(schema)) if schema.keys() & {*UNIONS, "$ref"} else schema


def _flattened(schema: Object) -> Object:
    if not schema.keys() & UNIONS:
        return schema
    properties, required = dict(object_at(schema, "properties")), required_in(schema)
    hints: list[str] = []
    for union in UNIONS:
        branches = [_flattened(branch) for branch in schema.get(union, ()) if isinstance(branch, dict)]
        for branch in branches:
            for name, inner in object_at(branch, "properties").items():
                if properties.setdefault(name, inner) != inner:
                    properties[name] = {"allOf" if union == "allOf" else "anyOf": [properties[name], inner]}
        needs = [required_in(branch) for branch in branches]
        shared = set.intersection(*map(set, needs)) if needs else set()
        required += [name for names in needs for name in names if union == "allOf" or name in shared]
        hints += filter(None, (text_at(branch, "description") for branch in branches))
        if union != "allOf" and len(branches) > 1:
            sets = (required_in(branch) or list(object_at(branch, "properties")) for branch in branches)
            how_many = "exactly" if union == "oneOf" else "at least"
            hints.append(f"Give {how_many} one of these sets: {' or '.join(map(to_text, sets))}.")
    flat = {**without(schema, *UNIONS), "type": "object", "properties": properties}
    if required:
        flat["required"] = list(dict.fromkeys(required))
    return described(flat, *hints)


def closed(schema: Object) -> Object | None:
    """Lets each object take only the properties that it lists. Returns None if an inner one lists none."""
    free_form = []

    def close(level: Object) -> Object:
        if "additionalProperties" in level or not ("object" in types_of(level) or "properties" in level):
            return level
        if level is not schema and not level.get("properties"):
            free_form.append(level)
        return {**level, "additionalProperties": False}

    rewritten = each_level(schema, close)
    return None if free_form else rewritten
