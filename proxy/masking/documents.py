"""Lists the strings of some JSON, and edits them in place, so that every other byte stays as it was.

Every string counts, in any field and at any depth, unless the short lists below call it opaque. They go by
keys and not by API, since one API's parts stray into another's requests.
"""

import base64
import json
import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

from fairlead.sanitizers import bounds
from fairlead.sanitizers.jsonio import Splice, edited, encode
from fairlead.sanitizers.media.attachments import decode_base64, decode_text, parse_data_url

# In `api`, keys have the API's meaning. In `data`, such as a tool's input, they have none. A `thought` is
# masked and never restored. A `key` is an object's key, which is never changed.
Zone = Literal["api", "data", "thought", "key"]
# A path, or a place and a key or an index in it. Few are ever spelt out.
_Place = str | tuple["_Place", str | int]

# What is opaque: ids, signatures, sealed items, and credentials that are meant for the provider.
_OPAQUE_STRING = re.compile(r"id|.*(?:_ids?|Ids?|[sS]ignature)|encrypted_.*|redactedContent")
_CREDENTIAL = re.compile(
    r"(?i)authorization|(?:extra_)?headers|auth_?config|authentication|domain_secrets|api_?key|client_secret"
    r"|(?:authorization|access|refresh|session)_token|aws_secret_access_key|vertex_credentials"
)
# Media, and links that the provider fetches.
_FILE_KEYS = frozenset({"data", "bytes", "file_data", "body"})
_LINK_KEY = re.compile(r"(?:.*_)?ur[li]|fileUri")
_FETCHED = re.compile("(?:https?|gs|s3)://")
_MEDIA = re.compile("image|audio|video|pdf")
_SURELY_A_FILE = re.compile("/|base64|file_data|bytes")
_LABEL_KEYS = ("type", "media_type", "mediaType", "mime_type", "mimeType", "mime", "format")
_BASE64 = re.compile(r"(data:[^,]{0,200};base64,)?[\w+/\r\n-]*+=*+\s*+", re.ASCII)
# A longer run of base64 is a file, and a shorter key holds no credential.
_LONGEST_TOKEN, _SHORTEST_TOKEN = 8192, 20
_LONGEST_LABEL = 100
# Reasoning is opaque once it has one of these.
_SEALS = ("signature", "encrypted_content", "thoughtSignature", "thought_signature", "data")
_THOUGHT_KEYS = frozenset({"reasoning", "reasoning_content", "reasoningContent", "reasoning_text"})
_THOUGHT_TYPES = ("thinking", "redacted_thinking", "reasoning", "response.reasoning", "compaction")

# Under these, the user or a tool chooses the keys.
_DATA_KEYS = frozenset(
    {"input", "args", "arguments", "json", "action", "actions", "operation", "structuredContent"}
    | {"variables", "promptVariables", "metadata", "requestMetadata", "labels", "env"}
    | {"properties", "$defs", "default", "examples", "input_examples"}
)
_RESULT_KEYS = frozenset({("functionResponse", "response"), ("function_response", "response")})

# Objects come as tuples of pairs, so a key that stands twice hides nothing. Numbers are not needed.
_decode = json.JSONDecoder(object_pairs_hook=tuple, parse_int=len, parse_float=len).decode
# A string's literal. In a text that a tool has cut short, it may lack its closing quote.
LITERAL = re.compile(rb'"((?:[^"\\]++|\\.)*+)"?')
_ESCAPE = re.compile(rb"\\(?:u[dD][89abAB]..\\u[dD][c-fC-F]..|u....|.)", re.DOTALL)
_ESCAPED_LETTER = re.compile(rb"\\u00(?:3[0-9]|[46][1-9a-fA-F]|[57][0-9aA])")
_SIGNS_OF_A_FILE = (b"base64", b'data"', b'"bytes"', b'"body"')
_IN_A_PATH = re.compile("[A-Za-z_]{1,32}")


class _TextFile(NamedTuple):
    """A file that came in base64."""

    text: str
    encoding: str
    byte_order_mark: bytes


@dataclass(eq=False)
class JsonString:
    """One string of a `Document`, as UTF-8. For a text file in base64, `data` is the file's text."""

    document: "Document"
    # Its place among the document's strings, keys included.
    number: int
    data: bytes
    place: _Place
    # The key that it, or the list that it is in, stands under.
    key: str
    zone: Zone
    file: _TextFile | None = None

    @cached_property
    def path(self) -> str:
        place, steps = self.place, list[str]()
        while isinstance(place, tuple):
            place, step = place
            steps.append(step_for(step) if isinstance(step, str) else str(step))
        return ".".join([place, *reversed(steps)])

    def edits(self, wanted: Sequence[Splice]) -> list[Splice]:
        """Turns edits of `data` into edits of the outermost JSON."""
        if self.file and wanted:
            first, last = self.document.literals[self.number]
            was = unescaped(self.document.raw[first:last])
            write = base64.urlsafe_b64encode if re.search(b"[_-][^,]*+$", was) else base64.b64encode
            header = was[: was.find(b",") + 1]
            text = edited(self.data, wanted).decode(errors="replace")
            content = self.file.byte_order_mark + text.encode(self.file.encoding, "replace")
            return [(first, last, escaped(header + write(content)))]
        outer = [(self._offset(start), self._offset(end), escaped(new)) for start, end, new in wanted]
        return self.document.holder.edits(outer) if self.document.holder else outer

    def _offset(self, at: int) -> int:
        offsets, shifts = self._shifts
        return at + shifts[bisect_right(offsets, at) - 1]

    @cached_property
    def _shifts(self) -> tuple[list[int], list[int]]:
        """Lists the offsets in `data` that follow an escape, and how much further on the JSON is there."""
        first, last = self.document.literals[self.number]
        offsets, shifts = [0], [first]
        for escape in _ESCAPE.finditer(self.document.raw, first, last):
            size = 1 if len(escape[0]) == 2 else len(unescaped(escape[0]))
            offsets.append(escape.start() - shifts[-1] + size)
            shifts.append(escape.end() - offsets[-1])
        return offsets, shifts


class Document:
    """Some JSON. `holder` is the text that it is the content of, as a call's arguments may be."""

    def __init__(self, raw: bytes, holder: JsonString | None = None) -> None:
        self.raw, self.holder = raw, holder
        self.value = _decode(raw.decode(errors="surrogatepass"))

    @cached_property
    def literals(self) -> list[tuple[int, int]]:
        """Lists the span between the quotes of every string, keys included, in order."""
        return [found.span(1) for found in LITERAL.finditer(self.raw)]

    @property
    def is_the_models(self) -> bool:
        """Tells whether it is a message that the model wrote."""
        fields = dict(self.value) if isinstance(self.value, tuple) else {}
        return fields.get("role") in ("assistant", "model") or str(fields.get("type")).endswith("_call")

    def texts(self, path: _Place = "", key: str = "", zone: Zone = "api") -> list[JsonString]:
        """Lists the strings that are not opaque, in order. `key` is the one that the JSON stands under."""
        walk = _Walk(self)
        walk.visit(self.value, path, key, _zone_under(key, self.value, zone))
        return walk.texts


class _Walk:
    """Counts every string, so that a text's number leads to its literal. A zone of None is opaque."""

    def __init__(self, document: Document) -> None:
        self._document, self._strings = document, 0
        self.texts: list[JsonString] = []

    def visit(
        self, value: object, path: _Place, key: str, zone: Zone | None, labels: str = "", depth: int = 0
    ) -> None:
        if depth > bounds.MAX_DEPTH:
            raise bounds.too_deep()
        if isinstance(value, str):
            self._strings += 1
            if value and zone:
                self._string(value, path, key, zone, labels)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                self.visit(item, (path, index) if zone == "api" else path, key, zone, labels, depth + 1)
        elif isinstance(value, tuple):
            if zone in ("api", "thought"):
                fields = dict(value)
                zone, labels = _zone_of(fields, zone), labels + _labels_of(fields, key)
            for name, item in value:
                self._strings += 1
                if zone and len(name) >= _SHORTEST_TOKEN:
                    self._add(name.encode(errors="surrogatepass"), path, "", "key")
                is_result = zone == "api" and (key, name) in _RESULT_KEYS
                inner = "data" if is_result else _zone_under(name, item, zone)
                inner_path = (path, name) if zone == "api" else path
                self.visit(item, inner_path, name, inner, labels, depth + 1)

    def _string(self, value: str, path: _Place, key: str, zone: Zone, labels: str) -> None:
        in_media = labels and _MEDIA.search(labels)
        may_be_a_file = zone == "api" and key in _FILE_KEYS
        is_long = len(value) > _LONGEST_TOKEN
        if (may_be_a_file or is_long or value.startswith("data:")) and (coded := _BASE64.fullmatch(value)):
            if in_media or _MEDIA.search(coded[1] or ""):
                return
            file = _text_file_in(value) if (coded[1] or may_be_a_file) and not self._document.holder else None
            # Any word is the base64 of something in Latin-1, so other encodings need a sign of a file.
            is_surely_a_file = coded[1] or is_long or _SURELY_A_FILE.search(key + labels)
            if file and (is_surely_a_file or file.encoding == "utf-8"):
                self._add(file.text.encode(errors="surrogatepass"), path, key, zone).file = file
                return
            # A short word under such a key may be a plain text after all.
            if is_long and (may_be_a_file or "\n" not in value):
                return
        is_a_link = zone == "api" and _FETCHED.match(value)
        if is_a_link and (_LINK_KEY.fullmatch(key) or (may_be_a_file and in_media)):
            return
        text = self._add(value.encode(errors="surrogatepass"), path, key, zone)
        if key == "arguments" and zone == "api":
            # Arguments that were cut short stay a text like any other.
            with suppress(ValueError, RecursionError):
                self.texts[-1:] = Document(text.data, text).texts(path, zone="data")

    def _add(self, data: bytes, path: _Place, key: str, zone: Zone) -> JsonString:
        self.texts.append(JsonString(self._document, self._strings - 1, data, path, key, zone))
        return self.texts[-1]


def _zone_of(fields: Mapping[str, Any], zone: Zone) -> Zone | None:
    kind = fields.get("type")
    if zone == "thought" or fields.get("thought") or str(kind).startswith(_THOUGHT_TYPES):
        return None if any(map(fields.get, _SEALS)) else "thought"
    # Anthropic's plain document is never base64.
    return "data" if kind == "text" and "data" in fields else zone


def _labels_of(fields: Mapping[str, Any], key: str) -> str:
    """Returns the words by which an object that may hold a file says what kind it is."""
    if _FILE_KEYS.isdisjoint(fields) and "source" not in fields:
        return ""
    names = [name for name in map(fields.get, _LABEL_KEYS) if isinstance(name, str)]
    return "".join(f" {word[:_LONGEST_LABEL]}" for word in (key, *names))


def _zone_under(key: str, value: object, zone: Zone | None) -> Zone | None:
    return (
        zone if zone in (None, "data") or len(key) > 64 else _zone_by_key(key, isinstance(value, str), zone)
    )


@lru_cache(1024)
def _zone_by_key(key: str, is_string: bool, zone: Zone) -> Zone | None:
    if _CREDENTIAL.fullmatch(key) or (is_string and _OPAQUE_STRING.fullmatch(key)):
        return None
    if zone == "api" and key in _DATA_KEYS and not is_string:
        return "data"
    return "thought" if key in _THOUGHT_KEYS else zone


def step_for(key: str) -> str:
    """Names a key in a path. One of another shape may be a user's text, which a record must not hold."""
    return key if _IN_A_PATH.fullmatch(key) else "*"


def _text_file_in(value: str) -> _TextFile | None:
    """Decodes base64 or a data URL, if it holds a text. Agents mislabel files, so the first bytes decide."""
    url = parse_data_url(value)
    data = url.data if url else decode_base64(value)[0]
    if not data or data.startswith(b"%PDF"):
        return None
    text, encoding = decode_text(data, (url and url.charset) or json.detect_encoding(data))
    if not text or "\0" in text[:768]:
        return None
    mark = "\ufeff".encode(encoding, "ignore")
    return _TextFile(text, encoding, mark if data.startswith(mark) else b"")


def may_hide(raw: bytes) -> bool:
    """Tells whether this JSON escapes a letter or a digit, or could hold a file."""
    return bool(_ESCAPED_LETTER.search(raw)) or any(map(raw.__contains__, _SIGNS_OF_A_FILE))


def escaped(text: bytes) -> bytes:
    return encode(text.decode(errors="replace"))[1:-1]


def unescaped(text: bytes) -> bytes:
    meant: str = json.loads(f'"{text.decode(errors="surrogatepass")}"')
    return meant.encode(errors="surrogatepass")
