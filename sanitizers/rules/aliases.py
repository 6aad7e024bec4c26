"""Aliases for the names of tools and of their properties, where the provider refuses the agent's own.

An alias is some of the name, to be recognisable, and a hash of it, to be distinct. So it is the same in every
request. The rules note each in `Context.aliases`, from which `AliasRestorer` gives the reply the agent's
names back.
"""

import hashlib
import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TypeVar

from fairlead.sanitizers.apis.api import Delta
from fairlead.sanitizers.deltas import DeltaRewriter
from fairlead.sanitizers.jsonio import Json, Object, decode, encode, object_at, text_at, to_text
from fairlead.sanitizers.model.arguments import arguments_of
from fairlead.sanitizers.model.parts import Opaque, Part, ServerTool, ToolCall, ToolResult
from fairlead.sanitizers.rules.declarations import (
    CHOICE_FIELDS,
    SCHEMA_KEYS,
    Tool,
    called_name,
    declaring_items,
    edit_tools,
    tools_in,
)
from fairlead.sanitizers.rules.rule import Context, Edit, history_rule, repaired
from fairlead.sanitizers.rules.schema_repair import described, each_level, levels_of, unescaped

T = TypeVar("T")

_LONGEST, _HASH_CHARS = 64, 8
_PLAIN_NAME = r"[a-zA-Z][a-zA-Z0-9_]{0,63}"
_PLAIN_KEY = r"[a-zA-Z_][a-zA-Z0-9_]{0,63}"
_CLAUDES_KEY = r"[a-zA-Z0-9_.-]{1,64}"
# Outside a schema and a call's arguments, these keys hold a tool's name.
_NAME_KEYS = frozenset({"name", "namespace", "tool_name", "allowedFunctionNames", "allowed_function_names"})
# Under these keys a string may be an alias. Responses repeats the declarations, with their `required`.
_PLACES = _NAME_KEYS | {"input", "args", "required"}


def aliases_for(names: Iterable[str], pattern: str, longest: int | None = None) -> dict[str, str]:
    """Returns an alias for each name that does not match or is too long. None is another's name or alias."""
    taken, aliases = set(names), {}
    for name in sorted(taken):
        if not re.fullmatch(pattern, name) or len(name) > (longest or len(name)):
            candidates = (
                _alias(name, attempt, min(longest or _LONGEST, _LONGEST)) for attempt in itertools.count()
            )
            aliases[name] = next(alias for alias in candidates if alias not in taken)
            taken.add(aliases[name])
    return aliases


def _alias(name: str, attempt: int, longest: int) -> str:
    digest = hashlib.sha256(f"{attempt} {name}".encode()).hexdigest()[:_HASH_CHARS]
    stem = re.sub(r"[^a-zA-Z0-9]", "_", name).strip("_")
    stem = stem if stem[:1].isalpha() else f"x{stem}"
    room = max(longest - _HASH_CHARS - 1, 1)
    if len(stem) > room:
        # The start says whose tool it is, and the end what it does.
        start = room // 3 + 1
        stem = stem[:start] + stem[len(stem) - room + start :]
    return f"{stem}_{digest}"


def _known_as(node: Object, name: str) -> Object:
    """The system prompt and the user still use the agent's name, so the model must be able to find it."""
    return described(node, f"Also called {to_text(name)}.") if isinstance(node, dict) else node


@history_rule(
    limits=("max_tool_name_chars",),
    errors=(
        "tools.0.custom.name: String should match pattern '^[a-zA-Z0-9_-]{1,128}$'",
        "Invalid 'tools[0].function.name': string too long. Expected a string with maximum length 64",
        "Invalid function name. Must start with a letter or an underscore.",
    ),
)
def tool_alias(context: Context) -> None:
    """Gives an alias to a tool whose name the API refuses. The agent gets its own name back."""
    if plain_tool_alias.name not in context.profile.rules_on:
        _alias_names(context, context.profile.declared_tool_name)


@history_rule(on_refusal=r"name.{0,40}must start with a letter")
def plain_tool_alias(context: Context) -> None:
    """Gives an alias to a tool whose name is more than a letter and up to 63 letters, digits and underscores."""
    _alias_names(context, _PLAIN_NAME)


@history_rule(errors=("Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'",))
def property_alias(context: Context) -> None:
    """Gives an alias to a tool's property whose key Claude refuses. The agent gets its own key back."""
    profile = context.profile
    if plain_property_alias.name in profile.rules_on:
        return
    if property_alias.name in profile.rules_on:
        _alias_keys(context, _CLAUDES_KEY, _all_keys)
    elif profile.checks_property_keys:
        # Only the arguments' own keys are known to be refused, and not those inside them.
        _alias_keys(context, _CLAUDES_KEY, _top_keys)


@history_rule(on_refusal=r"(parameter|property) (name|key)s? must start with")
def plain_property_alias(context: Context) -> None:
    """Gives an alias to a property whose key is more than up to 64 letters, digits and underscores."""
    _alias_keys(context, _PLAIN_KEY, _all_keys)


def _alias_names(context: Context, pattern: str) -> None:
    longest, why = context.profile.max_tool_name_chars, "the provider refuses a tool's name"

    def declared(tool: Tool) -> Iterable[str]:
        return filter(None, (text_at(tool.node, "name"), tool.namespace))

    def refused(tool: Tool) -> Iterable[str]:
        return aliases_for(declared(tool), pattern, longest)

    if not _from_declarations(context, refused):
        return
    aliases = aliases_for(_from_declarations(context, declared), pattern, longest)

    def in_declaration(tool: Tool) -> Object:
        if tool.name not in aliases:
            return tool.node
        return _known_as({**tool.node, "name": aliases[tool.name]}, tool.name)

    def in_part(part: Part) -> Edit | None:
        node = _with_names(part.node, aliases)
        match part:
            case ToolCall() if called_name(part) in aliases or text_at(part.node, "namespace") in aliases:
                return repaired(part.edit(name=aliases.get(called_name(part), part.name), node=node), why)
            case ToolResult() if part.name in aliases or text_at(part.node, "name") in aliases:
                return repaired(part.edit(name=aliases.get(part.name, part.name), node=node), why)
            case Opaque() | ServerTool() if node != part.node:
                return repaired(part.with_node(node), why)
        return None

    edit_tools(context, in_declaration, why, memo=to_text(aliases))
    # A choice names tools, and a namespace stands around its declarations.
    for key in ("tools", *CHOICE_FIELDS):
        renamed = _with_names(context.value(key), aliases)
        if renamed != context.value(key):
            context.set_field(key, renamed, why)
    _edit_history(context, aliases, in_part, to_text(aliases))


def _with_names(value: Json, aliases: Mapping[str, str], key: str = "") -> Json:
    if isinstance(value, str):
        return aliases.get(value, value) if key in _NAME_KEYS else value
    if isinstance(value, list):
        return [_with_names(entry, aliases, key) for entry in value]
    if isinstance(value, dict) and key not in (*SCHEMA_KEYS, "input", "args", "response"):
        return {name: _with_names(inner, aliases, name) for name, inner in value.items()}
    return value


def _top_keys(schema: Json) -> set[str]:
    return set(object_at(schema, "properties"))


def _all_keys(schema: Json) -> set[str]:
    return {key for level in levels_of(schema) for key in _top_keys(level)}


def _alias_keys(context: Context, pattern: str, keys_of: Callable[[Json], set[str]]) -> None:
    def refused(tool: Tool) -> Iterable[tuple[str, str, str]]:
        """Returns the tool's name, a key and its alias, for each key that needs one."""
        return [(tool.name, key, alias) for key, alias in aliases_for(keys_of(tool.schema), pattern).items()]

    found = sorted(_from_declarations(context, refused))
    if not found:
        return
    why = "the provider refuses a property's key"
    by_tool: dict[str, dict[str, str]] = {}
    for name, key, alias in found:
        by_tool.setdefault(name, {})[key] = alias

    def in_declaration(tool: Tool) -> Object:
        if tool.name not in by_tool:
            return tool.node
        return tool.with_schema(
            each_level(tool.schema, partial(_level_with_keys, aliases=by_tool[tool.name]))
        )

    def in_part(part: Part) -> Edit | None:
        if not isinstance(part, ToolCall) or called_name(part) not in by_tool:
            return None
        arguments = arguments_of(part)
        renamed = _with_keys(arguments, by_tool[called_name(part)])
        if renamed == arguments:
            return None
        return repaired(part.edit(input=to_text(renamed) if isinstance(part.input, str) else renamed), why)

    edit_tools(context, in_declaration, why, memo=to_text(found))
    _edit_history(context, {key: alias for _, key, alias in found}, in_part, to_text(found))


def _level_with_keys(level: Object, aliases: Mapping[str, str]) -> Object:
    def renamed(keys: Json) -> Json:
        return (
            [aliases.get(key, key) if isinstance(key, str) else key for key in keys]
            if isinstance(keys, list)
            else keys
        )

    level = dict(level)
    for keyword, value in level.items():
        if keyword == "properties" and isinstance(value, dict):
            level[keyword] = {
                aliases.get(key, key): _known_as(inner, key) if key in aliases else inner
                for key, inner in value.items()
            }
        elif keyword in ("dependentRequired", "dependentSchemas", "dependencies") and isinstance(value, dict):
            level[keyword] = {aliases.get(key, key): renamed(inner) for key, inner in value.items()}
        elif keyword in ("required", "propertyOrdering"):
            level[keyword] = renamed(value)
        elif keyword in ("default", "const", "enum", "examples"):
            level[keyword] = _with_keys(value, aliases)
        elif keyword == "$ref" and isinstance(value, str):
            level[keyword] = re.sub(
                r"(?<=/properties/)[^/]+",
                lambda key: aliases.get(unescaped(key[0]), key[0]),
                value,
            )
    return level


def _with_keys(value: Json, aliases: Mapping[str, str]) -> Json:
    if isinstance(value, dict):
        return {aliases.get(key, key): _with_keys(inner, aliases) for key, inner in value.items()}
    return [_with_keys(entry, aliases) for entry in value] if isinstance(value, list) else value


def _from_declarations(context: Context, find: Callable[[Tool], Iterable[T]]) -> set[T]:
    def in_tools(value: Json) -> set[T]:
        return {found for tool in tools_in(value) for found in find(tool)}

    field = context.fields.get(context.dialect.tools_key)
    found = (
        context.recall.of_field(field, f"{find.__name__} for {context.rule}", in_tools) if field else set()
    )
    return found.union(*(in_tools(item.parts[0].node.get("tools")) for item in declaring_items(context)))


def _edit_history(
    context: Context, aliases: Mapping[str, str], fix: Callable[[Part], Edit | None], memo: str
) -> None:
    """Offers each part of each message to `fix`, and notes the aliases for the reply."""
    context.apply_swaps()
    context.replace_parts(context.messages, fix, hashlib.sha256(memo.encode()).hexdigest())
    context.aliases = context.aliases | {alias: name for name, alias in aliases.items()}


class AliasRestorer(DeltaRewriter):
    """Gives a reply the agent's own names. Text and reasoning stay as they are, since they may be signed."""

    def __init__(self, names: Mapping[str, str]) -> None:
        """`names` are the agent's, by alias."""
        super().__init__()
        self._names = names
        aliases = "|".join(names)
        self._quoted, self._any = re.compile(f'"({aliases})"'), re.compile(aliases.encode())

    def may_matter(self, data: bytes) -> bool:
        return True

    def is_unfinished(self, ending: str, is_json: bool) -> bool:
        if not is_json:
            return any(alias.startswith(ending) and alias != ending for alias in self._names)
        _, quote, start = ending.rpartition('"')
        return bool(quote) and any(alias.startswith(start) for alias in self._names)

    def in_text(self, text: str, delta: Delta) -> str:
        if delta.key == "name":
            return self._names.get(text, text)
        return self._in_arguments(text) if delta.is_json else text

    def in_json(self, raw: bytes) -> bytes:
        if not self._any.search(raw):
            return raw
        try:
            value = decode(raw)
            restored = self._restored(value)
        except (ValueError, RecursionError):
            return raw
        return raw if restored == value else encode(restored)

    def _in_arguments(self, text: str) -> str:
        return self._quoted.sub(lambda found: to_text(self._names[found[1]]), text)

    def _restored(self, value: Json, key: str = "", is_in_a_place: bool = False) -> Json:
        if isinstance(value, list):
            return [self._restored(entry, key, is_in_a_place) for entry in value]
        if isinstance(value, dict):
            return {
                self._names.get(name, name): self._restored(inner, name, is_in_a_place or name in _PLACES)
                for name, inner in value.items()
            }
        if not isinstance(value, str):
            return value
        if key == "jsonPath":  # Vertex streams each argument under its path.
            return re.sub(r"\.(\w+)", self._in_path, value)
        if is_in_a_place:
            return self._names.get(value, value)
        return self._in_arguments(value) if key == "arguments" else value

    def _in_path(self, step: re.Match[str]) -> str:
        return f"[{to_text(self._names[step[1]])}]" if step[1] in self._names else step[0]
