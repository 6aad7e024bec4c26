"""JSON in and out, keeping numbers exactly as the agent wrote them, and mending half characters."""

import re
from collections.abc import Iterable
from typing import Any, TypeAlias

import msgspec

Json: TypeAlias = Any
Object: TypeAlias = dict[str, Any]
# The bytes from a start to an end, and what takes their place.
Splice: TypeAlias = tuple[int, int, bytes]

# A float stays as its own text: 1.10 and 1e400 survive an edit of the message around them.
decode = msgspec.json.Decoder(float_hook=msgspec.Raw).decode
# These leave the values as they are written.
split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
encode = msgspec.json.Encoder().encode

_ESCAPED_HALF = re.compile(
    rb"""\\u[dD](?:
        [89abAB][0-9a-fA-F][0-9a-fA-F] (?!\\u[dD][c-fC-F])                 # A first half with no second.
      | [c-fC-F] (?<!\\u[dD][89abAB]..\\u..) [0-9a-fA-F][0-9a-fA-F]        # A second half with no first.
    )""",
    re.VERBOSE,
)
_RAW_HALF = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]")
# No JSON holds these bytes, so they can stand in for an escaped backslash.
_STAND_IN = b"\0\0"


def to_text(value: Json) -> str:
    return encode(value).decode()


def text_at(node: Json, *keys: str) -> str:
    """Returns the first non-empty string under these keys, or ""."""
    if isinstance(node, dict):
        for key in keys:
            if isinstance(value := node.get(key), str) and value:
                return value
    return ""


def object_at(node: Json, *keys: str) -> Object:
    """Returns the first object under these keys, or {}."""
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


def edited(data: bytes, edits: Iterable[Splice]) -> bytes:
    """Applies edits that are in order and do not overlap."""
    view, pieces, position = memoryview(data), list[bytes | memoryview](), 0
    for start, end, new in edits:
        pieces += (view[position:start], new)
        position = end
    return b"".join([*pieces, view[position:]]) if pieces else data


def mend_surrogates(body: bytes) -> bytes:
    """Replaces half of a character, which a tool leaves when it cuts its output, with U+FFFD."""
    if b"\0" in body:
        return body
    # With escaped backslashes out of the way, each backslash that is left starts an escape.
    plain = body.replace(b"\\\\", _STAND_IN)
    # Each replacement is as long as what it replaces, so nothing moves.
    mended = _RAW_HALF.sub("\ufffd".encode(), _ESCAPED_HALF.sub(rb"\\ufffd", plain))
    return body if mended == plain else mended.replace(_STAND_IN, b"\\\\")
