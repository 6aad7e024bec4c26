"""Past tool calls: their ids, names and arguments, and the shape of what they returned.

A new id depends on the old one alone, so a call and its result agree.
"""

import hashlib
import re
from collections import Counter, deque

from fairlead.sanitizers.apis.dialect import own_node
from fairlead.sanitizers.jsonio import text_at, to_text, without
from fairlead.sanitizers.model.arguments import parse_object, trim_input
from fairlead.sanitizers.model.parts import Text, ToolCall, ToolResult
from fairlead.sanitizers.profiles import Profile
from fairlead.sanitizers.rules.rule import Context, Edit, Surroundings, history_rule, part_rule, repaired

_NINE = re.compile("[a-zA-Z0-9]{9}")
_NOT_PLAIN = re.compile("[^a-zA-Z0-9_-]")
_ALPHABET = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
_HASH_CHARS = 12


@part_rule(
    ToolCall,
    limits=("max_tool_name_chars",),
    errors=(
        "Invalid 'input[3].name': string does not match pattern. Expected a string that matches the pattern '^[a-zA-Z0-9_-]+$'.",
        "tool_use.name: String should have at most 200 characters",
    ),
)
def tool_name(part: ToolCall, where: Surroundings) -> Edit | None:
    """Rewrites the name in a past call, where a model made up one that the API refuses."""
    if part.kind == "fragment" and not part.foreign:
        return None
    profile, name = where.profile, part.name
    if profile.tool_name_characters:
        name = re.sub(f"[^{profile.tool_name_characters}]", "_", name)
    name = name[: profile.max_tool_name_chars] or "unnamed"
    return (
        None if name == part.name else repaired(part.edit(name=name), "the provider refuses this tool name")
    )


@part_rule(
    ToolCall,
    errors=(
        "tool_use.input: Input should be an object",
        "Invalid type for 'messages[1].tool_calls[0].function.arguments': expected a string.",
    ),
)
def tool_arguments(part: ToolCall, where: Surroundings) -> Edit | None:
    """Gives a call's arguments the type that the API wants: an object, or a string of JSON. A value that
    is no object is wrapped in one.
    """
    value = part.input
    if where.dialect.arguments_are_text:
        if isinstance(value, str) or part.kind == "builtin":
            return None
        return repaired(
            part.edit(input=to_text({} if value is None else value)), "arguments must be a string"
        )
    return (
        None
        if isinstance(value, dict)
        else repaired(part.edit(input=_as_object(value)), "arguments must be an object")
    )


@part_rule(
    ToolCall,
    dialects=("chat", "responses"),
    on_refusal=r"arguments.{0,40}json|json.{0,40}arguments|unterminated string|expecting (value|property name|'.' delimiter)|extra data: line",
    group="spelling",
    errors=(
        "Failed to parse tool call arguments as JSON",
        "Unterminated string starting at",
    ),
)
def json_arguments(part: ToolCall, where: Surroundings) -> Edit | None:
    """Wraps arguments that are not a JSON object, for servers that parse them."""
    if part.kind != "function" or not isinstance(part.input, str) or parse_object(part.input) is not None:
        return None
    return repaired(part.edit(input=to_text(_as_object(part.input))), "arguments were not a JSON object")


def _as_object(value: object) -> dict[str, object]:
    if value is None or value == "":
        return {}
    parsed = parse_object(value) if isinstance(value, str) else None
    return {"input": value} if parsed is None else parsed


@part_rule(
    ToolCall,
    limits=("max_arguments_chars",),
    errors=("Invalid 'input[3].arguments': string too long. Expected a string with maximum length 1048576",),
)
def long_arguments(part: ToolCall, where: Surroundings) -> Edit | None:
    """Trims arguments that are over the API's length limit, largest strings first."""
    limit = where.profile.max_arguments_chars
    if limit is None or part.kind != "function" or len(part.input_text) <= limit:
        return None
    return Edit([trim_input(part, limit, at_any_cost=True)], f"over {limit} characters", True, "trimmed")


@part_rule(
    ToolResult,
    dialects=("gemini", "bedrock"),
    errors=(
        "Invalid value at 'contents[2].parts[0].function_response.response' (type.googleapis.com/google.protobuf.Struct)",
        "Provide a json object for the field and try again.",
    ),
)
def result_shape(part: ToolResult, where: Surroundings) -> Edit | None:
    """Wraps a tool's JSON in an object, or makes it text, where the API takes only objects."""
    if where.dialect.lacks_response_object(part):
        return repaired(part.edit(), "a response must be an object")
    if not where.dialect.has_json_blocks:
        return None
    parts = tuple(
        inner.edit()
        if isinstance(inner, Text) and inner.is_data and not inner.text.startswith("{")
        else inner
        for inner in part.parts
    )
    return (
        None if parts == part.parts else repaired(part.edit(parts=parts), "a json block must hold an object")
    )


@part_rule(ToolResult, dialects=("anthropic",))
def result_status(part: ToolResult, where: Surroundings) -> Edit | None:
    """Keeps one of `status` and `is_error` on a result that has both, which exclude each other."""
    if not own_node(part).keys() >= {"status", "is_error"}:
        return None
    redundant = "status" if part.is_error else "is_error"
    return repaired(part.with_node(without(part.node, redundant)), "it had both status and is_error")


@history_rule(dialects=("anthropic",), on_refusal=r"toolset_name", group="spelling")
def result_toolset(context: Context) -> None:
    """Gives each result the `toolset_name` of its call, which it must echo."""
    toolsets = {
        call.id: text_at(call.node, "toolset_name") for message in context.messages for call in message.calls
    }
    for message in context.messages:
        for result in message.results:
            toolset = toolsets.get(result.call_id or "")
            if toolset not in (None, text_at(result.node, "toolset_name")):
                node = without(own_node(result), "toolset_name") | (
                    {"toolset_name": toolset} if toolset else {}
                )
                echoed = result.edit(node=node, foreign=False)
                context.replace(result, repaired(echoed, "it did not echo its call's toolset"))


@part_rule(
    Text,
    dialects=("gemini",),
    on_refusal=r"does not match to a display_name",
    group="spelling",
    errors=("The referenced name `X` in function_response.response does not match to a display_name",),
)
def result_refs(part: Text, where: Surroundings) -> Edit | None:
    """Sends a tool's JSON as a string when it has a `$ref` key, which Gemini takes for a link to an attachment."""
    if not part.is_data or part.edited or '"$ref":' not in to_text(part.node):
        return None
    return repaired(part.edit(), "the response has a $ref key")


@part_rule(
    (ToolCall, ToolResult),
    limits=("max_tool_id_chars",),
    errors=(
        "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'",
        "Invalid 'input[2].call_id': string too long. Expected a string with maximum length 64",
        "Invalid 'input[2].call_id': empty string.",
    ),
)
def tool_id(part: ToolCall | ToolResult, where: Surroundings) -> Edit | None:
    """Rewrites an id that is empty, too long or has characters that the target refuses."""
    id, profile = _id_of(part), where.profile
    if id is None or profile.results_by_position or _is_acceptable(id, profile):
        return None
    return _with_id(part, derived_id(id, id, profile), "the provider refuses this form of id")


@part_rule(
    (ToolCall, ToolResult),
    on_refusal=r"tool_use[._]id: String should match pattern",
    group="ids",
    errors=(
        "The model returned the following errors: messages.1.content.0.tool_use.id: String should match pattern",
    ),
)
def plain_tool_ids(part: ToolCall | ToolResult, where: Surroundings) -> Edit | None:
    """Rewrites an id that the API allows, but the model behind it does not: Claude on Bedrock, or behind
    an OpenAI-compatible gateway.
    """
    id = _id_of(part)
    if not id or not _NOT_PLAIN.search(id):
        return None
    return _with_id(part, derived_id(id, id, where.profile), "the model refuses this form of id")


@part_rule(
    (ToolCall, ToolResult),
    on_refusal=r"with a length of 9|alphanumeric strings with length 9",
    group="ids",
    errors=("Tool call id was call_abc but must be a-z, A-Z, 0-9, with a length of 9.",),
)
def nine_character_ids(part: ToolCall | ToolResult, where: Surroundings) -> Edit | None:
    """Rewrites ids as Mistral's models want them."""
    id = _id_of(part)
    if id is None or _NINE.fullmatch(id):
        return None
    return _with_id(part, _nine(id), "this model takes only ids of 9 letters and digits")


@history_rule(
    limits=("unique_tool_ids",),
    errors=(
        "`tool_use` ids must be unique",
        "The toolUse blocks at messages.1.content contain duplicate Ids",
    ),
)
def repeated_tool_id(context: Context) -> None:
    """Gives each later use of an id a new one. Results go with their calls by position."""
    profile = context.profile
    if profile.results_by_position:
        return
    ids = [id for message in context.messages for id in message.facts.call_ids]
    if len(set(ids)) == len(ids):
        return
    why = "an earlier call has the same id"
    uses: Counter[str] = Counter()
    # For each id of the current step, the ids that its results take in turn.
    waiting: dict[str | None, deque[str | None]] = {}
    answering = False
    for message in context.messages:
        facts = message.facts
        if facts.call_ids and answering:
            answering = False
            waiting |= {id: deque() for id in facts.call_ids}
            if not profile.unique_tool_ids:
                uses.clear()
        answering |= message.role != "assistant"
        new_ids: list[str | None] = []
        for id in facts.call_ids:
            uses[id] += 1
            distinct = id if uses[id] == 1 else derived_id(id, f"{id}\n{uses[id]}", profile)
            waiting.setdefault(id, deque()).append(distinct)
            new_ids.append(distinct)
        for old in facts.result_ids:
            queue = waiting.get(old) or deque([old])
            new_ids.append(queue.popleft() if len(queue) > 1 else queue[0])
        if new_ids != [*facts.call_ids, *facts.result_ids]:
            for part, new in zip(message.calls + message.results, new_ids, strict=True):
                if new and new != _id_of(part):
                    context.replace(part, _with_id(part, new, why))


def _id_of(part: ToolCall | ToolResult) -> str | None:
    return part.id if isinstance(part, ToolCall) else part.call_id


def _with_id(part: ToolCall | ToolResult, id: str, why: str) -> Edit:
    return repaired(part.edit(id=id) if isinstance(part, ToolCall) else part.edit(call_id=id), why)


def _is_acceptable(id: str, profile: Profile) -> bool:
    if not id or len(id) > (profile.max_tool_id_chars or len(id)):
        return False
    return not profile.tool_id_characters or re.fullmatch(f"[{profile.tool_id_characters}]+", id) is not None


def derived_id(id: str, seed: str, profile: Profile) -> str:
    """Returns some of the old id, to be recognisable, and a hash, to be distinct."""
    room = min(profile.max_tool_id_chars or 40, 40) - _HASH_CHARS - 1
    if room <= 0 or "nine-character-ids" in profile.rules_on:
        return _nine(seed)
    return f"{_NOT_PLAIN.sub('_', id[:room]) or 'call'}_{hashlib.sha256(seed.encode()).hexdigest()[:_HASH_CHARS]}"


def _nine(seed: str) -> str:
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in hashlib.sha256(seed.encode()).digest()[:9])
