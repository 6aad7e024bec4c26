"""Anthropic Messages, also as Vertex and Bedrock InvokeModel serve it."""

from collections.abc import Mapping
from typing import ClassVar

from msgspec.structs import replace

from fairlead.sanitizers.apis.dialect import ContentReader, Dialect, own_node
from fairlead.sanitizers.jsonio import Json, Object, object_at, text_at, to_text
from fairlead.sanitizers.media.attachments import attachment, stored
from fairlead.sanitizers.model.message import Message, Role
from fairlead.sanitizers.model.parts import (
    Attachment,
    Compaction,
    MediaKind,
    Opaque,
    Origin,
    Part,
    Reasoning,
    ServerTool,
    Text,
    ToolCall,
    ToolResult,
)


class Anthropic(Dialect):
    name = "anthropic"
    preamble_keys = ("system", "tools")
    mark_key = "cache_control"
    system_keys = ("system",)
    roles_that_may_be_empty = ("system", "assistant", "other")
    blank_reasoning: ClassVar = {"type": "thinking", "thinking": " ", "signature": ""}
    refuses_blank_text_in_results = True
    foreign_part_keys = frozenset({"id", "annotations", "time"})
    foreign_message_keys = frozenset(
        {"tool_calls", "tool_call_id", "function_call", "refusal", "reasoning_content", "name"}
    )
    refuses_whole_replies = True

    def read_message(self, node: Object, origin: Origin, read: ContentReader) -> Message | None:
        role, content = node.get("role"), node.get("content")
        if role not in ("user", "assistant", "system") or node.get("tool_calls"):
            return None
        if not isinstance(content, str | list) and (
            role != "system" or content is not None or "parts" in node
        ):
            return None
        return Message(role, read(content, f"{origin.path}.content"), origin, node)

    def read_part(self, node: Object, origin: Origin, read: ContentReader) -> Part | None:
        match text_at(node, "type"):
            case "text" if isinstance(node.get("text"), str):
                return Text(node["text"], origin=origin, node=node)
            case "tool_use":
                id, name = text_at(node, "id"), text_at(node, "name")
                return ToolCall(id, name, node.get("input"), origin=origin, node=node)
            case "tool_result":
                return ToolResult(
                    text_at(node, "tool_use_id"),
                    tuple(read(node.get("content"), f"{origin.path}.content")),
                    is_error=node.get("is_error") is True,
                    running=node.get("status") == "running",
                    origin=origin,
                    node=node,
                )
            case "thinking" | "redacted_thinking":
                text, seal = text_at(node, "thinking"), text_at(node, "signature", "data")
                return Reasoning(text, seal, origin=origin, node=node)
            case "image" | "document" as kind if isinstance(node.get("source"), dict):
                return _read_source(node, origin, "image" if kind == "image" else "document")
            case "compaction" if "content" in node:
                summary = text_at(node, "content")
                seal = text_at(node, "encrypted_content", "signature")
                return Compaction(summary, seal, resets=bool(summary), origin=origin, node=node)
            case "server_tool_use" | "mcp_tool_use":
                return ServerTool(text_at(node, "id"), False, origin=origin, node=node)
            case kind if kind.endswith("_tool_result"):
                return ServerTool(text_at(node, "tool_use_id"), True, origin=origin, node=node)
            case "search_result" | "browser_state":
                return Opaque(origin=origin, node=node)
        return None

    def write_message(self, message: Message) -> list[Json]:
        node = own_node(message)
        content = self.write_content(message.parts, message.role, node.get("content", []))
        return [{"role": message.role, **node, "content": content}]

    def write_edited(self, part: Part, node: Object, role: Role) -> Json:
        match part:
            case Text():
                return {"type": "text", **node, "text": part.text}
            case Attachment() if not part.stored:
                kind = "image" if part.kind == "image" else "document"
                source = {"type": "base64", "media_type": part.mime, "data": part.data}
                kept = node if node.get("type") == kind else {"type": kind}
                return {**kept, "source": source if part.data else {"type": "url", "url": part.url}}
            case ToolCall():
                return {"type": "tool_use", **node, "id": part.id, "name": part.name, "input": part.input}
            case ToolResult():
                content = self.write_content(part.parts, role, node.get("content"))
                flag = {"is_error": True} if part.is_error else {}
                return {
                    "type": "tool_result",
                    **node,
                    "tool_use_id": part.call_id,
                    "content": content,
                    **flag,
                }
        return part.node

    def result_node(self, call: ToolCall) -> Object | None:
        toolset = text_at(call.node, "toolset_name")
        return {"toolset_name": toolset} if toolset else {}

    def continues_stored(self, fields: Mapping[str, Json]) -> bool:
        return text_at(fields.get("thread"), "type") == "continue"


def _read_source(node: Object, origin: Origin, kind: MediaKind) -> Attachment:
    source, title = object_at(node, "source"), text_at(node, "title")
    match source.get("type"):
        case "base64":
            return attachment(origin, source.get("data"), text_at(source, "media_type"), kind, title)
        case "url":
            part = attachment(origin, source.get("url"), "", kind, title, as_url=True)
            # Unlike OpenAI, Anthropic takes no data URL as a URL.
            return replace(part, tidy=False) if part.data else part
        case "text":
            return stored(origin, "file", text_at(source, "data"))
        case "content":
            return stored(origin, "file", text_at(source, "content") or to_text(source.get("content")))
    return stored(origin, kind)
