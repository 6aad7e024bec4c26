"""Reads a message in the target's dialect, and whatever has strayed into it from another."""

import re

from msgspec.structs import replace

from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.apis.dialect import ContentReader, Dialect
from fairlead.sanitizers.bounds import MAX_PARTS_IN_A_MESSAGE, check_count
from fairlead.sanitizers.jsonio import Json, Object, object_at, text_at, to_text, without
from fairlead.sanitizers.media.attachments import attachment
from fairlead.sanitizers.model.message import Message, Role
from fairlead.sanitizers.model.parts import Opaque, Origin, Part, Reasoning, Text, ToolCall, ToolResult

_ROLE_NAMES: dict[str, Role] = {
    **dict.fromkeys(("user", "human", "tool", "function"), "user"),
    **dict.fromkeys(("assistant", "model", "ai", "bot"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
}
_MEDIA_TYPES = (
    *("file", "image", "image_url", "input_image", "media"),
    *("image-data", "image-url", "file-data", "file-url"),
)
_PAYLOAD_KEYS = ("url", "data", "image", "image_url", "base64", "blob", "file_data")
_LABEL_KEYS = ("mime", "mimeType", "mediaType", "mime_type", "media_type")
_SEARCH_DEPTH = 3
# A quote inside a string is escaped, so these match only real keys.
_MARK_KEY = rb'"cache_control"\s{0,99}:\s{0,99}\{[^{}]{0,200}\}'
_MARK_BLOCK = rb'\{\s{0,99}"cachePoint"\s{0,99}:\s{0,99}\{[^{}]{0,200}\}\s{0,99}\}'
_MARK = re.compile(rb",\s{0,99}(?:%b|%b)|%b\s{0,99},\s{0,99}" % (_MARK_KEY, _MARK_BLOCK, _MARK_KEY))


class Reader:
    """It counts the parts of the message that it is at, so threads do not share one."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._others = [api.dialect for api in APIS.values() if api.dialect is not dialect]
        self.parts_read = 0

    def message(self, node: Json, path: str) -> Message:
        origin, self.parts_read = Origin(path, node), 0
        if isinstance(node, dict):
            if isinstance(calls := node.get("tool_calls"), list):
                self._count(calls)
            message = self._dialect.read_message(node, origin, self.content) or self._stray(node, origin)
            if message:
                return message
        return Message.of("other", [Opaque(origin=origin, node=node)], origin, node)

    def content(self, content: Json, path: str) -> list[Part]:
        if isinstance(content, list):
            self._count(content)
            return [self.part(node, f"{path}.{index}") for index, node in enumerate(content)]
        if content is None or content == "":
            return []
        if isinstance(content, str):
            return [Text(content, origin=Origin(path, content), node=content)]
        # No API takes a bare value here, but tools return them.
        part = self.part(content, path)
        if isinstance(part, Opaque):
            part = Text(to_text(content), origin=part.origin, node=content)
        return [replace(part, foreign=True)]

    def part(self, node: Json, path: str) -> Part:
        if isinstance(node, str):
            return Text(node, origin=Origin(path, node), node=node, foreign=True)
        if not isinstance(node, dict):
            return Opaque(origin=Origin(path, node), node=node)
        key = self._dialect.mark_key
        if key and (mark := node.get(key)) is not None:
            return self.part(without(node, key), path).with_mark(mark)
        origin = Origin(path, node)
        if part := self._dialect.read_part(node, origin, self.content):
            return part
        for reader in (*(other.read_part for other in self._others), _read_library_part):
            if part := reader(node, origin, self.content):
                return _as_foreign(part)
        return Opaque(origin=origin, node=node)

    def _count(self, parts: list[Json]) -> None:
        self.parts_read += len(parts)
        check_count(self.parts_read, MAX_PARTS_IN_A_MESSAGE, "parts", "a message")

    def _stray(self, node: Object, origin: Origin) -> Message | None:
        """A message in another dialect's shape, or under another name for its role."""
        named = text_at(node, "role").lower()
        for other in self._others:
            message = other.read_message(node, origin, self.content)
            # An item that nobody knows may be a new one of the target's own.
            if message and message.role != "other" and (named or _is_known(message)):
                parts = [_as_foreign(part) if _is_framing(part, origin) else part for part in message.parts]
                return Message.of(message.role, parts, origin, node, foreign=True)
        if role := _ROLE_NAMES.get(named):
            key = "parts" if "parts" in node else "content"
            return Message.of(
                role, self.content(node.get(key), f"{origin.path}.{key}"), origin, node, foreign=True
            )
        return None


def _as_foreign(part: Part) -> Part:
    """A tool's JSON is no block of any dialect, so it is foreign whenever its result is."""
    if isinstance(part, ToolResult):
        inner = (
            _as_foreign(leaf) if isinstance(leaf, Text) and leaf.is_data else leaf for leaf in part.parts
        )
        part = replace(part, parts=tuple(inner))
    return replace(part, foreign=True)


def _is_known(message: Message) -> bool:
    return bool(message.parts) and not isinstance(message.parts[0], Opaque)


def _is_framing(part: Part, origin: Origin) -> bool:
    """Whether the other dialect made this part of the message's own keys."""
    return (
        part.origin is origin
        or isinstance(part, ToolCall | ToolResult)
        or (isinstance(part, Reasoning) and part.is_field)
    )


def _read_library_part(node: Object, origin: Origin, read: ContentReader) -> Part | None:
    """Reads a shape of an agent or a library, and of no API: OpenCode, the AI SDK, MCP, LangChain."""
    kind = text_at(node, "type")
    label, name = text_at(node, *_LABEL_KEYS), text_at(node, "filename", "name")
    if kind in _MEDIA_TYPES and (label or any(key in node for key in _PAYLOAD_KEYS)):
        payload = text_at(node, *_PAYLOAD_KEYS) or text_at(object_at(node, *_PAYLOAD_KEYS), "url", "data")
        return attachment(origin, payload, label, "image" if "image" in kind else "file", name)
    match kind:
        case "resource" if resource := object_at(node, "resource"):
            if "blob" in resource:
                return attachment(origin, resource["blob"], text_at(resource, *_LABEL_KEYS))
            return Text(text_at(resource, "text"), origin=origin, node=node)
        case "audio" if "mimeType" in node:
            return attachment(origin, node.get("data"), label)
        case "tool-call":
            id, value = text_at(node, "toolCallId"), node.get("input", node.get("args"))
            return ToolCall(id, text_at(node, "toolName"), value, origin=origin, node=node)
        case "tool-result":
            return _read_tool_result(node, origin, read)
    if url := _find_data_url(node, _SEARCH_DEPTH):
        part = attachment(origin, url, label, "file", name)
        # Audio and video under an unknown type are more likely a server's own extension.
        if part.kind != "file" or part.text is not None:
            return part
    return None


def _read_tool_result(node: Object, origin: Origin, read: ContentReader) -> ToolResult:
    output: Json = node.get("output", node.get("result"))
    kind = text_at(output, "type")
    value = output.get("value") if kind and "value" in output else output
    content = value if kind == "content" or isinstance(value, str) else to_text(value)
    parts = tuple(read(content, f"{origin.path}.output"))
    id, name = text_at(node, "toolCallId"), text_at(node, "toolName")
    is_error = kind.startswith("error") or node.get("isError") is True
    return ToolResult(id, parts, name, is_error, origin=origin, node=node)


def _find_data_url(value: Json, depth: int) -> str:
    if isinstance(value, str):
        return value if value[:5].lower() == "data:" and ";base64," in value[:300].lower() else ""
    if isinstance(value, dict) and depth:
        return next(filter(None, (_find_data_url(inner, depth - 1) for inner in value.values())), "")
    return ""


def around_marks(raw: memoryview, marks: int) -> list[tuple[int, int]]:
    """Returns the stretches that spell a message less its cache marks, which agents move on each request.

    If more are found than it has, one is in a tool's own JSON, and the message stays whole.
    """
    found = [match.span() for match in _MARK.finditer(raw)] if marks else []
    edges = [0, *(edge for span in found if len(found) == marks for edge in span), len(raw)]
    return list(zip(edges[::2], edges[1::2], strict=True))
