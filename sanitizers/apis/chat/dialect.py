"""OpenAI Chat Completions, and the many servers that speak it."""

from itertools import groupby

from msgspec.structs import replace

from fairlead.sanitizers.apis.dialect import ContentReader, Dialect, own_node
from fairlead.sanitizers.jsonio import Json, Object, object_at, text_at, to_text, without
from fairlead.sanitizers.media.attachments import attachment, data_url, stored
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.model.message import Message, Role
from fairlead.sanitizers.model.parts import (
    Attachment,
    Opaque,
    Origin,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)

REASONING_KEYS = ("reasoning_content", "reasoning", "reasoning_details")
_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "function": "other",
}


class Chat(Dialect):
    name = "chat"
    preamble_keys = ("tools", "functions", "response_format")
    mark_key = "cache_control"
    has_fields_beside_content = True
    merges_neighbours = False
    arguments_are_text = True
    results_are_messages = True
    files_need_names = True
    foreign_part_keys = frozenset({"time"})

    def read_message(self, node: Object, origin: Origin, read: ContentReader) -> Message | None:
        role = text_at(node, "role")
        if (role != "tool" and role not in _ROLES) or ("parts" in node and "content" not in node):
            return None
        parts = read(node.get("content"), f"{origin.path}.content")
        if role == "tool":
            if "tool_call_id" not in node and any(isinstance(part, ToolResult) for part in parts):
                return None
            id, name = text_at(node, "tool_call_id"), text_at(node, "name")
            return Message(
                "user", [ToolResult(id, tuple(parts), name, origin=origin, node=node)], origin, node
            )
        if role == "assistant":
            parts = [*_read_reasoning(node, origin), *parts]
            if isinstance(calls := node.get("tool_calls"), list):
                path = f"{origin.path}.tool_calls"
                parts += [_read_call(Origin(f"{path}.{index}", call)) for index, call in enumerate(calls)]
        return Message(_ROLES[role], parts, origin, node)

    def read_part(self, node: Object, origin: Origin, read: ContentReader) -> Part | None:
        match node.get("type"):
            case "text" if isinstance(node.get("text"), str):
                return Text(node["text"], origin=origin, node=node)
            case "image_url" if isinstance(image := node.get("image_url"), dict):
                part = attachment(origin, image.get("url"), "", "image", as_url=True)
                return replace(part, detail=text_at(image, "detail"))
            case "image_url" if text_at(node, "image_url").startswith("gs://"):  # Vertex's.
                return stored(origin, "image", url=node["image_url"])
            case "file" if isinstance(file := node.get("file"), dict):
                if file.get("file_id"):
                    return stored(origin, "document")
                name = text_at(file, "filename")
                return attachment(origin, file.get("file_data"), "", "document", name, as_url=True)
            case "thinking" if isinstance(node.get("thinking"), list):  # Mistral's.
                return Reasoning(to_text(node["thinking"]), origin=origin, node=node)
            case "document_url":  # Mistral's too. It may hold a data URL, and is right as it is.
                return Opaque(origin=origin, node=node)
        return None

    def keys_read_as_parts(self, message: Message) -> tuple[str, ...]:
        node = own_node(message) if message.role == "assistant" else {}
        return tuple(key for key in REASONING_KEYS if node.get(key))

    def write_message(self, message: Message) -> list[Json]:
        node = own_node(message)
        if node.get("role") == "tool":
            node = {}
        written: list[Json] = []
        for are_results, parts in groupby(message.parts, lambda part: isinstance(part, ToolResult)):
            if are_results:
                written += [self.write_part(part.with_mark(None), "user") for part in map(_sink_mark, parts)]
            else:
                written.append(self._write_turn(list(parts), node, message.role))
        return written or [self._write_turn([], node, message.role)]

    def _write_turn(self, parts: list[Part], node: Object, role: Role) -> Object:
        calls = [self.write_part(part, role) for part in parts if isinstance(part, ToolCall)]
        fields = [part for part in parts if isinstance(part, Reasoning) and part.is_field]
        content = [part for part in parts if not isinstance(part, ToolCall) and part not in fields]
        written = {"role": role, **without(node, "tool_calls", *(k for k in REASONING_KEYS if node.get(k)))}
        for field in fields:
            written |= field.node
        if content:
            written["content"] = self.write_content(_marks_on_text(content), role, node.get("content"))
        elif node.get("content") != "" and not (calls and "tool_calls" in node and "content" not in node):
            written["content"] = None if calls or "function_call" in node else ""
        return {**written, "tool_calls": calls} if calls else written

    def write_edited(self, part: Part, node: Object, role: Role) -> Json:
        match part:
            case Text():
                return {"type": "text", **node, "text": part.text}
            case Attachment(kind="image", stored=False):
                image = {**object_at(node, "image_url"), "url": part.url or data_url(part)}
                return {"type": "image_url", **without(node, "type", "file"), "image_url": image}
            case Attachment(stored=False):
                file = {**object_at(node, "file"), "filename": part.name or "document.pdf"}
                file["file_data"] = part.url or data_url(part)
                return {"type": "file", **without(node, "type", "image_url"), "file": file}
            case ToolCall():
                kind, key = ("custom", "input") if object_at(node, "custom") else ("function", "arguments")
                call = {**object_at(node, kind), "name": part.name, key: part.input_text}
                return {**node, "id": part.id, "type": kind, kind: call}
            case ToolResult():
                content = self.write_content(part.parts, role, node.get("content")) or ""
                return {"role": "tool", **node, "tool_call_id": part.call_id, "content": content}
        return part.node

    def with_signature(self, call: Object, signature: str) -> Object:
        extra = {**object_at(call, "extra_content"), "google": {"thought_signature": signature}}
        return {**call, "extra_content": extra}


def _read_call(origin: Origin) -> ToolCall:
    node = origin.value
    call, custom = object_at(node, "function", "custom"), bool(object_at(node, "custom"))
    value = call.get("input" if custom else "arguments")
    id, name = text_at(node, "id"), text_at(call, "name")
    return ToolCall(id, name, value, "custom" if custom else "function", origin=origin, node=node)


def _read_reasoning(node: Object, origin: Origin) -> list[Part]:
    return [
        Reasoning(
            text_at(node, key), is_field=True, origin=Origin(f"{origin.path}.{key}", value), node={key: value}
        )
        for key in REASONING_KEYS
        if (value := node.get(key))
    ]


def _marks_on_text(parts: list[Part]) -> list[Part]:
    """Servers that take cache marks take them on text, so a converted attachment hands its mark on."""
    moved: list[Part] = []
    for part in parts:
        if isinstance(part, Attachment) and part.foreign and part.edited and part.mark is not None:
            moved += [part.with_mark(None), notes.made(notes.note("end of attachment")).with_mark(part.mark)]
        else:
            moved.append(part)
    return moved


def _sink_mark(result: Part) -> Part:
    """A tool message has no mark of its own; its last text carries it."""
    if isinstance(result, ToolResult) and result.mark is not None and result.parts:
        return result.edit(parts=(*result.parts[:-1], result.parts[-1].with_mark(result.mark)))
    return result
