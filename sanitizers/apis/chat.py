"""OpenAI Chat Completions, and the many servers that speak it."""

from dataclasses import replace
from itertools import groupby
from typing import ClassVar, Literal

from msgspec import structs

from fairlead.sanitizers.apis.api import (
    MODEL,
    Api,
    ApiPath,
    Deltas,
    End,
    Usage,
    delta_at,
    status_name,
    total,
    without_hosted_tools,
)
from fairlead.sanitizers.apis.dialect import ContentReader, Dialect, own_node
from fairlead.sanitizers.apis.gemini import GEMINI
from fairlead.sanitizers.jsonio import Json, Object, object_at, objects_in, text_at, to_text, without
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
from fairlead.sanitizers.profiles import MIB, PLAIN_CHARACTERS, Profile

OPENAI = "https://api.openai.com"
AZURE_PREFIX = rf"/openai(/deployments/{MODEL})?"
_ERROR_TYPES = {400: "invalid_request_error", 429: "rate_limit_error", 500: "server_error"}

_REASONING_KEYS = ("reasoning_content", "reasoning", "reasoning_details")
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
            return Message.of(
                "user", [ToolResult(id, tuple(parts), name, origin=origin, node=node)], origin, node
            )
        if role == "assistant":
            parts = [*_read_reasoning(node, origin), *parts]
            if isinstance(calls := node.get("tool_calls"), list):
                path = f"{origin.path}.tool_calls"
                parts += [_read_call(Origin(f"{path}.{index}", call)) for index, call in enumerate(calls)]
        return Message.of(_ROLES[role], parts, origin, node)

    def read_part(self, node: Object, origin: Origin, read: ContentReader) -> Part | None:
        match node.get("type"):
            case "text" if isinstance(node.get("text"), str):
                return Text(node["text"], origin=origin, node=node)
            case "image_url" if isinstance(image := node.get("image_url"), dict):
                part = attachment(origin, image.get("url"), "", "image", as_url=True)
                return structs.replace(part, detail=text_at(image, "detail"))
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
        return tuple(key for key in _REASONING_KEYS if node.get(key))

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
        written = {"role": role, **without(node, "tool_calls", *(k for k in _REASONING_KEYS if node.get(k)))}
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
                kind, key = _call_keys(node)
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
    call, (kind, key) = object_at(node, "function", "custom"), _call_keys(node)
    return ToolCall(text_at(node, "id"), text_at(call, "name"), call.get(key), kind, origin=origin, node=node)


def _call_keys(call: Json) -> tuple[Literal["custom", "function"], str]:
    """Returns the key of the object that describes a call, and the key of the input in that object."""
    return ("custom", "input") if object_at(call, "custom") else ("function", "arguments")


def _read_reasoning(node: Object, origin: Origin) -> list[Part]:
    return [
        Reasoning(
            text_at(node, key), is_field=True, origin=Origin(f"{origin.path}.{key}", value), node={key: value}
        )
        for key in _REASONING_KEYS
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


class OpenAiApi(Api):
    """What Chat Completions and Responses share."""

    profile = Profile(
        max_request_bytes=512 * MIB,
        max_images=1500,
        max_document_bytes=50 * MIB * 4 // 3,
        max_text_chars=10 * MIB,
        max_arguments_chars=MIB,
        max_tool_id_chars=64,
        document_urls=False,
        media_in_results=False,
        tool_name_characters=PLAIN_CHARACTERS,
    )
    client_headers = ("openai-organization", "openai-project", "openai-beta")
    prelude = frozenset({"keepalive", "ping"})

    def write_error(self, status: int, code: str, message: str) -> tuple[Object, dict[str, str]]:
        kind = status_name(_ERROR_TYPES, status)
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}, {}


class ChatApi(OpenAiApi):
    dialect = Chat()
    title = "OpenAI's Chat Completions API"
    paths = (
        ApiPath(r"/v1beta/openai/chat/completions", home=GEMINI + "{}"),
        ApiPath(rf"{AZURE_PREFIX}/chat/completions", "azure"),
        # Azure and Groq both serve this one.
        ApiPath(r"/openai/v1/chat/completions"),
        ApiPath(r"/chat/completions", home=OPENAI + "/v1{}"),
    )
    hosts: ClassVar = {"openai": OpenAiApi.profile, "azure": replace(OpenAiApi.profile, max_images=50)}
    cache_settings = (
        "reasoning_effort",
        "verbosity",
        "response_format",
        "tool_choice",
        "parallel_tool_calls",
        "prompt_cache_key",
        "service_tier",
    )
    output_keys = (("max_tokens",), ("max_completion_tokens",))
    output_places = ("choices.message", "choices.delta")
    overflow = (
        "This model's maximum context length is {limit} tokens. "
        "However, your messages resulted in {needed} tokens"
    )

    def make_inert(self, fields: Object, last_message: bytes) -> Object | None:
        return without_hosted_tools(without(fields, "store", "web_search_options", "plugins"), "none")

    def read_usage(self, figures: Object) -> Usage | None:
        if "prompt_tokens" not in figures:
            return None
        details = object_at(figures, "prompt_tokens_details")
        # DeepSeek has a name of its own for cache reads.
        read = total(details, "cached_tokens") or total(figures, "prompt_cache_hit_tokens")
        written = total(details, "cache_write_tokens")
        return Usage(total(figures, "prompt_tokens"), total(figures, "completion_tokens"), read, written)

    def read_deltas(self, event: Object) -> Deltas:
        for choice in objects_in(event.get("choices")):
            yield from _choice_deltas(choice)


def _choice_deltas(choice: Object) -> Deltas:
    index, delta = str(choice.get("index", 0)), object_at(choice, "delta")
    for key in ("content", "refusal"):
        yield from delta_at((index, "said", key), delta, key)
    for call in objects_in(delta.get("tool_calls")):
        kind, key = _call_keys(call)
        channel, holder = (index, "call", str(call.get("index", 0))), object_at(call, kind)
        yield End((index, "said"))
        if call.get("id") and text_at(holder, "name"):
            # Some servers give every call the same index.
            yield End(channel)
        yield from delta_at((*channel, "name"), holder, "name")
        yield from delta_at(channel, holder, key, is_json=kind == "function")
    yield from delta_at(
        (index, "function_call"), object_at(delta, "function_call"), "arguments", is_json=True
    )
    if choice.get("finish_reason"):
        yield End((index,))
