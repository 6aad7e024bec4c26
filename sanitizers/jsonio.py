"""JSON in and out, keeping numbers exactly as the agent wrote them."""

from typing import Any, TypeAlias

import msgspec

Json: TypeAlias = Any
Object: TypeAlias = dict[str, Any]

# A float stays as its own text: 1.10 and 1e400 survive an edit of the message around them.
decode = msgspec.json.Decoder(float_hook=msgspec.Raw).decode
# It leaves the values as they are written.
split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
encode = msgspec.json.Encoder().encode
_skip = msgspec.json.Decoder(msgspec.Raw).decode
_TRAILING = "JSON is malformed: trailing characters (byte "


def end_of_value(text: memoryview) -> int:
    """Where the first value ends, in JSON that goes on after it. Raises ValueError.

    msgspec cannot read one value of many, but its error says where the next thing starts.
    """
    try:
        _skip(text)
    except msgspec.DecodeError as error:
        if not (words := str(error)).startswith(_TRAILING):
            raise
        end = int(words[len(_TRAILING) : -1]) - 1
        while text[end - 1] <= ord(" "):
            end -= 1
        return end
    raise ValueError("the body is cut off")


def to_text(value: Json) -> str:
    return encode(value).decode()


def text_at(node: Json, *keys: str) -> str:
    """The first of these keys that holds a non-empty string, or ""."""
    if isinstance(node, dict):
        for key in keys:
            if isinstance(value := node.get(key), str) and value:
                return value
    return ""


def object_at(node: Json, *keys: str) -> Object:
    """The first of these keys that holds an object, or {}."""
    if isinstance(node, dict):
        for key in keys:
            if isinstance(value := node.get(key), dict):
                return value
    return {}


def objects_in(value: Json) -> list[Object]:
    """The objects in a list, or [] if the value is no list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def without(node: Object, *keys: str) -> Object:
    return {key: value for key, value in node.items() if key not in keys}
