"""Turns what tool authors write for a schema into valid JSON Schema 2020-12, with the same meaning.

The tables follow that draft's meta-schema: they say which keywords hold subschemas, and what kind of value
each other keyword takes.
"""

import re
from collections.abc import Callable
from urllib.parse import unquote

import msgspec

from fairlead.sanitizers.jsonio import Json, Object, decode, object_at, text_at, to_text, without

UNIONS = ("allOf", "anyOf", "oneOf")
DEFINITIONS = ("$defs", "definitions")
_SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas", *DEFINITIONS)
_SCHEMA_LISTS = ("prefixItems", *UNIONS)
_SCHEMA_SLOTS = (
    *("items", "contains", "unevaluatedItems", "additionalProperties", "propertyNames"),
    *("unevaluatedProperties", "not", "if", "then", "else"),
)
_COUNTS = tuple(
    end + what for end in ("min", "max") for what in ("Length", "Items", "Properties", "Contains")
)
BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
# A float is kept as its own text.
NUMBER = (int, float, msgspec.Raw)
_KINDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys((*_SCHEMA_MAPS, "dependentRequired"), (dict,)),
    **dict.fromkeys((*_SCHEMA_LISTS, "enum", "examples", "required"), (list,)),
    **dict.fromkeys(_SCHEMA_SLOTS, (dict, bool)),
    **dict.fromkeys(_COUNTS, (int,)),
    **dict.fromkeys(BOUNDS, NUMBER),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly"), (bool,)),
    **dict.fromkeys(("title", "description", "pattern", "format", "$ref", "$id", "$comment"), (str,)),
}
KEYWORDS = frozenset({*_KINDS, "type", "const", "default", "nullable", "$schema"})
# Each type, with what other languages call it.
_TYPE_NAMES = {
    "string": r"str(ing)?|text|char|varchar|bytes?|uuid|ur[il]|email|date(.?time)?|time|file|path",
    "integer": r"u?int(eger)?\d*|[iu]\d+|long|short|bigint",
    "number": r"num(ber|eric)?|float\d*|f\d+|double|decimal|real",
    "boolean": r"bool(ean)?",
    "array": r"(array(list)?|list|tuple|set|sequence|vec(tor)?|slice)([\[<].*)?|.*\[\]|\[\].*",
    "object": r"(obj(ect)?|dict(ionary)?|(hash)?map(ping)?|hash|record|struct)([\[<].*)?",
    "null": r"null|none(type)?|nil|void|undefined",
}
# What a list of properties may hold by mistake, in place of the schema around it.
_MISPLACED = {
    "required": list,
    "additionalProperties": bool,
    "description": str,
    "title": str,
    "$schema": str,
}


def each_level(schema: Object, rewrite: Callable[[Object], Object]) -> Object:
    """Rewrites every subschema, from the outside in, and nothing that only looks like one."""
    if not isinstance(schema, dict):
        return schema
    return with_subschemas(rewrite(schema), lambda inner: each_level(inner, rewrite))


def levels_of(schema: Json) -> list[Object]:
    """Lists the schema and every subschema, from the outside in."""
    levels = []

    def collect(level: Object) -> Object:
        levels.append(level)
        return level

    each_level(schema, collect)
    return levels


def unescaped(step: str) -> str:
    """Returns the key that one step of a `$ref` names."""
    return unquote(step).replace("~1", "/").replace("~0", "~")


def with_subschemas(level: Object, rewrite: Callable[[Json], Json]) -> Object:
    """Rewrites the schemas that this one holds directly."""
    rewritten = dict(level)
    for key, value in level.items():
        if key in _SCHEMA_MAPS and isinstance(value, dict):
            rewritten[key] = {name: rewrite(inner) for name, inner in value.items()}
        elif key in (*_SCHEMA_LISTS, "items") and isinstance(value, list):
            rewritten[key] = [rewrite(inner) for inner in value]
        elif key in _SCHEMA_SLOTS:
            rewritten[key] = rewrite(value)
    return rewritten


def described(level: Object, *sentences: str) -> Object:
    text = " ".join(filter(None, [text_at(level, "description"), *sentences]))
    return {**level, "description": text} if sentences else level


def into_description(level: Object, *keywords: str) -> Object:
    """Moves these keywords to where the model still reads them, and no server does."""
    moved = {key: value for key, value in level.items() if key in keywords}
    return described(without(level, *moved), f"Schema: {to_text(moved)}") if moved else level


def types_of(level: Json) -> list[Json]:
    named = level.get("type") if isinstance(level, dict) else None
    return named if isinstance(named, list) else [] if named is None else [named]


def with_types(level: Object, types: list[str]) -> Object:
    types = list(dict.fromkeys(types))
    return {**level, "type": types if len(types) > 1 else types[0]} if types else without(level, "type")


def required_in(level: Object) -> list[str]:
    names = level.get("required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def repaired_schema(schema: Json) -> Object:
    """Returns a valid schema for a tool's arguments, which are always an object."""
    root = _parsed(schema)
    root = root if isinstance(root, dict) else {"properties": root} if isinstance(root, list) else {}
    if root and KEYWORDS.isdisjoint(root) and all(types_of(value) for value in root.values()):
        root = {"properties": root}
    valid = each_level(root, _standard)
    if "object" in types_of(valid) or types_of(valid) in ([], ["null"]):
        return {**valid, "type": "object", "properties": valid.get("properties", {})}
    return valid


def _standard(level: Object) -> Object:
    if isinstance(level.get("type"), dict):
        level = {**level["type"], **without(level, "type")}
    level = {key: value for key, value in level.items() if value is not None or key in ("const", "default")}
    level = _with_valid_values(_with_properties_in_order(_from_older_drafts(_with_type_names(level))))
    if "array" in types_of(level):
        level.setdefault("items", {})
        choices = level.get("enum")
        if (
            choices
            and level["type"] == "array"
            and list not in map(type, choices)
            and level["items"] is not False
        ):
            level = {**without(level, "enum"), "items": {"enum": choices, **object_at(level, "items")}}
    return with_subschemas(level, _as_schema)


def _as_schema(value: Json) -> Json:
    """A bare word stands for a type, and a bare list for the choices."""
    if isinstance(value, dict | bool):
        return value
    return {"enum": value} if isinstance(value, list) and value else {"type": value or None}


def _with_type_names(level: Object) -> Object:
    written = " | ".join("null" if name is None else str(name) for name in types_of(level))
    spelled = re.sub(
        r"^optional\[(.*)\]$|^(.*)\?$", r"\1\2|null", written[:200].lower().replace("typing.", "")
    )
    names = [name.strip() for name in spelled.split("|")]
    types = [kind for name in names for kind, known in _TYPE_NAMES.items() if re.fullmatch(known, name)]
    if len(types) != len(names):
        is_any = spelled in ("", "any", "*", "type_unspecified")
        return without(level, "type") if is_any else into_description(level, "type")
    is_exact = all(re.fullmatch(r"(?!byte|uuid|ur|email|date|time|file|path)\w+", name) for name in names)
    # `List[str]` and `date` say more than the type that stands for them.
    return with_types(level if is_exact else described(level, f"Type: {written}."), types)


def _from_older_drafts(level: Object) -> Object:
    """OpenAPI's keywords are among them."""
    level = without(level, "$schema", "id")
    if level.pop("nullable", None) is True and "type" in level:
        level = with_types(level, [*types_of(level), "null"])
        if isinstance(level.get("enum"), list) and None not in level["enum"]:
            level["enum"] = [*level["enum"], None]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(level.get(exclusive), bool) and level.pop(exclusive) and bound in level:
            level[exclusive] = level.pop(bound)
    if isinstance(level.get("items"), list):
        level["prefixItems"] = level.pop("items")
        level["items"] = level.pop("additionalItems", {})
    for name, needs in object_at(level, "dependencies").items():
        key = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
        level[key] = {**object_at(level, key), name: needs}
    return without(level, "dependencies")


def _with_properties_in_order(level: Object) -> Object:
    """Makes `properties` a map of schemas, and `required` a list of distinct names beside it."""
    level, properties = dict(level), _parsed(level.get("properties"))
    if isinstance(properties, list) and all(text_at(entry, "name") for entry in properties):
        properties = {entry["name"]: without(entry, "name") for entry in properties}
    required = _parsed(level.get("required"))
    if isinstance(required, dict):
        required = [name for name, is_required in required.items() if is_required]
    names = [required] if isinstance(required, str) else required_in({"required": required})
    if isinstance(properties, dict):
        level["properties"] = {}
        for name, inner in properties.items():
            if name == "required" and isinstance(inner, list):
                names += required_in(properties)
            elif type(inner) is _MISPLACED.get(name) and not _is_a_type(inner):
                level.setdefault(name, inner)
            elif (name, inner) != ("type", "object"):
                level["properties"][name] = inner
                if isinstance(inner, dict) and inner.get("required") is True:
                    names.append(name)
    if names or isinstance(required, list):
        return {**level, "required": list(dict.fromkeys(names))}
    return without(level, "required")


def _is_a_type(value: Json) -> bool:
    return isinstance(value, str) and any(re.fullmatch(known, value) for known in _TYPE_NAMES.values())


def _with_valid_values(level: Object) -> Object:
    level, invalid = dict(level), []
    for key, value in level.items():
        kinds = _KINDS.get(key)
        if kinds is None:
            continue
        if str not in kinds:
            value = _parsed(value)
        if key in ("title", "description") and not isinstance(value, str):
            value = to_text(value)
        elif list in kinds and not isinstance(value, list):
            value = [value]
        elif dict in kinds and value == []:  # PHP writes an empty object so.
            value = {}
        elif key in _SCHEMA_SLOTS:
            value = _as_schema(value)
        elif key in _COUNTS and isinstance(value, msgspec.Raw) and float(bytes(value)).is_integer():
            value = int(float(bytes(value)))
        level[key] = value
        if type(value) not in kinds or (key in _COUNTS and value < 0) or (key in _SCHEMA_LISTS and not value):
            invalid.append(key)
    return into_description(level, *invalid)


def _parsed(value: Json) -> Json:
    """Reads JSON that was sent as a string, such as "5" or "false"."""
    try:
        return decode(value) if isinstance(value, str) else value
    except ValueError:
        return value
