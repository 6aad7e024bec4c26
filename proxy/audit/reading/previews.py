"""An original as a person reads it: an outline of its JSON, and the files that are encoded in it."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import msgspec

from fairlead.proxy.records.readable import size
from fairlead.sanitizers.jsonio import Json, decode, text_at, to_text
from fairlead.sanitizers.media.attachments import decode_base64, parse_data_url
from fairlead.sanitizers.media.probe import probe

# A browser shows these, and none of them can hold a script.
_PICTURES = frozenset(f"image/{kind}" for kind in ("png", "jpeg", "gif", "webp", "avif", "bmp"))
_BASE64_KEYS = frozenset({"data", "bytes", "blob", "base64", "file_data", "image", "result"})
_TYPE_KEYS = ("media_type", "mediaType", "mime_type", "mimeType", "mime")
# A string in JSON, which may be cut off, and the key before it.
_STRING = re.compile(rb'(?:"(\w+)":\s*)?"((?:[^"\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+)"?')
_TEXT_KEYS = frozenset({b"text", b"content", b"output", b"thinking", b"arguments", b"result"})
_MIME = re.compile(rb'"(?:data:)?((?:image|audio|video|application)/[\w.+-]{1,80})[";]')
_EXCERPT_CHARS = 140
# A shorter start of a text may be in what was sent by chance.
_CHANCE_CHARS = 40
_MAX_DEPTH = 40
_MAX_FILES = 24
_MAX_PIECES = 20_000


@dataclass(frozen=True, slots=True)
class File:
    data: bytes
    mime: str
    # Judged by the bytes alone.
    is_picture: bool
    label: str


@dataclass(frozen=True, slots=True)
class Preview:
    text: str
    # The text stops short of the end.
    cut: bool
    files: list[File]


def preview_of(body: bytes, max_chars: int = 3000) -> Preview:
    try:
        value = decode(body)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        value = body[: max_chars + 1].decode(errors="replace")
    files: list[File] = []
    pieces = list(islice(_outline(value, None, "", 0, files), _MAX_PIECES))
    text = "".join(pieces).removeprefix("\n")
    return Preview(text[:max_chars], len(text) > max_chars or len(pieces) == _MAX_PIECES, files)


def all_words(body: bytes) -> str:
    """Returns every string in some JSON, with single spaces."""
    return " ".join(_plain(found[2]) for found in _STRING.finditer(body))


def excerpt_of(start: bytes, sent: str) -> str:
    """Returns the first words in the start of an original that are not in `sent`, or else its file's type."""
    otherwise = ""
    for found in _STRING.finditer(start):
        words = _plain(found[2])
        # The rest are ids, types and encoded files.
        if found[1] not in _TEXT_KEYS and " " not in words:
            continue
        # The length of the longest start of these words that the model still gets.
        kept = bisect_left(range(len(words)), True, key=lambda end: words[: end + 1] not in sent)
        if kept < len(words):
            gone = words if kept < _CHANCE_CHARS else "…" + words[kept:]
            return gone if len(gone) <= _EXCERPT_CHARS else gone[:_EXCERPT_CHARS] + "…"
        if words:
            otherwise = "None: the model still gets them elsewhere."
    mime = _MIME.search(start)
    return f"‹{mime[1].decode()}›" if mime else otherwise


def _plain(escaped: bytes) -> str:
    return " ".join(json.loads(f'"{escaped.decode(errors="ignore")}"', strict=False).split())


def _outline(value: Json, parent: Json, key: str, depth: int, files: list[File]) -> Iterator[str]:
    indent = "\n" + "  " * depth
    if isinstance(value, str):
        file = _file_in(value, parent, key) if len(files) < _MAX_FILES else None
        if file:
            files.append(file)
            yield f"‹{file.label}›"
        else:
            # Text keeps its own lines, which is what makes a tool's output readable.
            yield f"\n{value}" if depth and "\n" in value else value
    elif not (value and isinstance(value, dict | list)):
        yield to_text(value)
    elif depth >= _MAX_DEPTH:
        yield "…"
    elif depth and isinstance(value, dict) and value.keys() == {"type", "text"} and value["type"] == "text":
        yield from _outline(value["text"], value, "text", depth + 1, files)
    elif depth and isinstance(value, list) and len(value) == 1:
        yield from _outline(value[0], parent, key, depth + 1, files)
    else:
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield f"{indent}{name}: "
            yield from _outline(inner, value, str(name), depth + 1, files)


def _file_in(text: str, parent: Json, key: str) -> File | None:
    declared = text_at(parent, *_TYPE_KEYS)
    if url := parse_data_url(text):
        data, declared = url.data, url.mime or "file"
    elif (
        (key in _BASE64_KEYS or parent is None) and " " not in text[:80] and text_at(parent, "type") != "text"
    ):
        data = decode_base64(text)[0]
    else:
        return None
    if not data:
        return None
    found = probe(data)
    if not (found.mime or declared):
        return None
    mime = found.mime or declared[:100]
    pixels = f", {found.width}×{found.height}" if found.width else ""
    return File(data, mime, found.mime in _PICTURES, f"{mime}{pixels}, {size(len(data))}")
