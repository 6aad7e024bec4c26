"""Shapes that belong to an agent or a library, not to any API: OpenCode, the AI SDK, MCP, LangChain."""

from msgspec.structs import replace

from fairlead.sanitizers.apis.dialect import ContentReader
from fairlead.sanitizers.jsonio import Json, Object, object_at, text_at, to_text
from fairlead.sanitizers.media.attachments import attachment
from fairlead.sanitizers.model.parts import Origin, Part, Text, ToolCall, ToolResult

_MEDIA_TYPES = (
    *("file", "image", "image_url", "input_image", "media"),
    *("image-data", "image-url", "file-data", "file-url"),
)
_PAYLOAD_KEYS = ("url", "data", "image", "image_url", "base64", "blob", "file_data")
_LABEL_KEYS = ("mime", "mimeType", "mediaType", "mime_type", "media_type")
_SEARCH_DEPTH = 3


def read_part(node: Object, origin: Origin, read: ContentReader) -> Part | None:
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
    result = ToolResult(
        text_at(node, "toolCallId"), parts, text_at(node, "toolName"), origin=origin, node=node
    )
    return replace(result, is_error=kind.startswith("error") or node.get("isError") is True)


def _find_data_url(value: Json, depth: int) -> str:
    if isinstance(value, str):
        return value if value[:5].lower() == "data:" and ";base64," in value[:300].lower() else ""
    if isinstance(value, dict) and depth:
        return next(filter(None, (_find_data_url(inner, depth - 1) for inner in value.values())), "")
    return ""
