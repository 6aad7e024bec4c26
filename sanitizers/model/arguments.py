"""Reading and shortening a tool call's arguments."""

from fairlead.sanitizers import bounds
from fairlead.sanitizers.jsonio import Json, Object, to_text
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.parts import ToolCall

_NOTE_CHARS = 70
# Strings this short are names and paths, which are worth more than they cost.
_SHORTEST = 200


def parse_object(text: str) -> Object | None:
    try:
        raw = text.encode()
        bounds.check_values(raw)
        value = bounds.decode_within_depth(raw)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def arguments_of(call: ToolCall) -> Json:
    """Returns a call's input as an object where it is one, also if the API sends that as a string."""
    if isinstance(call.input, str) and call.kind == "function":
        return parse_object(call.input) or call.input
    return call.input


def strings_in(value: Json) -> list[str]:
    """Lists every string in a value, at any depth, but for its keys."""
    strings, waiting = [], [value]
    while waiting:
        node = waiting.pop()
        if isinstance(node, str):
            strings.append(node)
        elif isinstance(node, dict | list):
            waiting += reversed(node.values() if isinstance(node, dict) else node)
    return strings


def trim_input(call: ToolCall, limit: int, at_any_cost: bool = False) -> ToolCall:
    """Cuts the largest strings until the input is within `limit` characters. JSON keeps every key.

    An input made of many small values may stay over the limit, unless it must fit `at_any_cost`.
    """
    ref = call.origin.original.ref
    is_encoded = isinstance(call.input, str)
    value = parse_object(call.input) if is_encoded and call.kind == "function" else None
    if is_encoded and value is None:
        return call.edit(input=notes.head_and_tail(call.input, max(limit - _NOTE_CHARS, 0), ref))
    value = value if is_encoded else call.input
    lengths, trimmed, text = sorted(map(len, strings_in(value)), reverse=True), value, to_text(value)
    excess, cap = len(text) - limit, 0
    # Escapes make a character cost more than one, so the first cut may fall short.
    while len(text) > limit and cap != _SHORTEST:
        cap = _cap_for(lengths, excess)
        trimmed = _capped(value, cap, ref)
        text = to_text(trimmed)
        excess += max(len(text) - limit, _NOTE_CHARS)
    if len(text) > limit and at_any_cost:
        trimmed = {"input": notes.head_and_tail(text, limit // 8, ref)}
        text = to_text(trimmed)
    return call.edit(input=text if is_encoded else trimmed)


def _cap_for(lengths: list[int], excess: int) -> int:
    """Finds the length to which the longest strings must be cut to save that many characters."""
    total = 0
    for count, length in enumerate(lengths, 1):
        total += length - _NOTE_CHARS
        cap = (total - excess) // count
        if count == len(lengths) or cap + _NOTE_CHARS >= lengths[count]:
            return max(cap, _SHORTEST)
    return _SHORTEST


def _capped(value: Json, cap: int, ref: str) -> Json:
    if isinstance(value, str):
        return notes.head_and_tail(value, cap, ref) if len(value) > cap + _NOTE_CHARS else value
    if isinstance(value, dict):
        return {key: _capped(inner, cap, ref) for key, inner in value.items()}
    return [_capped(inner, cap, ref) for inner in value] if isinstance(value, list) else value
