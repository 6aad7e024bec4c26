"""OpenAI Responses, also as Azure and a ChatGPT login serve it. Each item is one message of the view."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby
from typing import ClassVar

from msgspec import structs

from fairlead.sanitizers.apis.api import ApiPath, Deltas, End, Usage, delta_at, total, without_hosted_tools
from fairlead.sanitizers.apis.chat import AZURE_PREFIX, OPENAI, OpenAiApi
from fairlead.sanitizers.apis.dialect import ContentReader, Dialect, UnreadHalf, own_node
from fairlead.sanitizers.jsonio import Json, Object, object_at, text_at, to_text, without
from fairlead.sanitizers.media.attachments import attachment, data_url, stored
from fairlead.sanitizers.model.message import Message, Role
from fairlead.sanitizers.model.parts import (
    Attachment,
    Compaction,
    Opaque,
    Origin,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
)

CHATGPT = "https://chatgpt.com"
_RESPONSES = r"/responses(/compact|(?P<count>/input_tokens))?"

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
}
_BUILTIN_CALLS = {
    f"{tool}_call"
    for tool in ("computer", "shell", "local_shell", "apply_patch", "clock", "video_read", "video_metadata")
}
_BUILTIN_OUTPUTS = {f"{call}_output" for call in _BUILTIN_CALLS}
_INPUT_KEYS = ("arguments", "input", "action", "actions", "operation")
# These hold for the rest of the conversation, as a system message does.
_LASTING = ("additional_tools", "configuration_update", "compaction_trigger", "mcp_list_tools")
_FROM_THE_CLIENT = ("_output", "_response", "current_time_reminder", "reasoning_deadline")
# The ids of items that neither wait for the client's output nor are one.
_UNPAIRED_IDS = ("rs_", "msg_", "cmp_", "ws_", "fs_", "ci_", "ig_", "mcp_", "mcpl_", "mcpr_")
# A computer call's result must be a screenshot, so one that is cleared becomes a single pixel.
_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=="


class Responses(Dialect):
    name = "responses"
    history_key = "input"
    preamble_keys = ("instructions", "tools", "text", "input")
    mark_key = "prompt_cache_breakpoint"
    roles_that_may_be_empty = ("system", "user", "assistant", "other")
    has_items = True
    blank_reasoning: ClassVar = {
        "type": "reasoning",
        "summary": [],
        "content": [{"type": "reasoning_text", "text": " "}],
    }
    arguments_are_text = True
    files_need_names = True
    foreign_part_keys = frozenset({"citations", "time"})

    def read_message(self, node: Object, origin: Origin, read: ContentReader) -> Message | None:
        kind = text_at(node, "type") or ("message" if "role" in node else "item_reference")
        if kind == "message":
            role, content = _ROLES.get(text_at(node, "role")), node.get("content")
            if role is None or not isinstance(content, str | list) or "tool_calls" in node:
                return None
            parts = [_for_role(part, role) for part in read(content, f"{origin.path}.content")]
            return Message.of(role, parts, origin, node)
        part = self._read_item(kind, node, origin, read)
        if isinstance(part, Compaction) or kind in _LASTING:
            return Message.of("system", [part], origin, node)
        return Message.of("user" if kind.endswith(_FROM_THE_CLIENT) else "assistant", [part], origin, node)

    def _read_item(self, kind: str, node: Object, origin: Origin, read: ContentReader) -> Part:
        id, name = text_at(node, "call_id"), text_at(node, "name")
        value, is_async = node.get(_input_key(node)), node.get("async") is True
        if kind == "function_call":
            return ToolCall(id, name, value, is_async=is_async, origin=origin, node=node)
        if kind == "custom_tool_call":
            return ToolCall(id, name, value, "custom", is_async=is_async, origin=origin, node=node)
        if kind in _BUILTIN_CALLS and id:
            return ToolCall(id, kind, value, "builtin", origin=origin, node=node)
        if kind in ("function_call_output", "custom_tool_call_output", *_BUILTIN_OUTPUTS):
            if kind == "local_shell_call_output":
                id = id or text_at(node, "id")
            output = _read_output(kind, Origin(f"{origin.path}.output", node.get("output")), read)
            unpaired = node.get("call_id") is None and not id
            return ToolResult(None if unpaired else id, output, name, origin=origin, node=node)
        if kind == "reasoning":
            summary = to_text(node["summary"]) if node.get("summary") else ""
            return Reasoning(summary, text_at(node, "encrypted_content"), origin=origin, node=node)
        if kind == "compaction":
            return Compaction(
                text_at(node, "summary", "text"), text_at(node, "encrypted_content"), origin=origin, node=node
            )
        return Opaque(origin=origin, node=node)

    def read_part(self, node: Object, origin: Origin, read: ContentReader) -> Part | None:
        match node.get("type"):
            case "input_text" | "output_text" if isinstance(node.get("text"), str):
                return Text(node["text"], origin=origin, node=node)
            case "input_image" | "input_file" as kind if node.get("file_id"):
                return stored(origin, "image" if kind == "input_image" else "document")
            case "input_image" if not isinstance(node.get("image_url"), dict):
                part = attachment(origin, node.get("image_url"), "", "image", as_url=True)
                return structs.replace(part, detail=text_at(node, "detail"))
            case "input_file":
                payload, name = text_at(node, "file_data", "file_url"), text_at(node, "filename")
                return attachment(origin, payload, "", "document", name, as_url=True)
            case "function_call" | "function_call_output" | "reasoning" | "compaction" as kind:
                # An item, put where a part belongs.
                return structs.replace(self._read_item(kind, node, origin, read), foreign=True)
        return None

    def write_message(self, message: Message) -> list[Json]:
        node, role = own_node(message), message.role
        is_message = "role" in node
        written: list[Json] = []
        for are_items, group in groupby(message.parts, lambda part: _is_item(part, message)):
            parts = list(group)
            if are_items:
                written += [self.write_part(part.with_mark(None), role) for part in parts]
                continue
            start = (
                node if is_message else {"type": "message", "role": "developer" if role == "system" else role}
            )
            written.append({**start, "content": self.write_content(parts, role, start.get("content", []))})
            # An id may stand only once.
            node = without(node, "id")
        return written or ([{**node, "content": ""}] if is_message else [])

    def write_edited(self, part: Part, node: Object, role: Role) -> Json:
        match part:
            case Text():
                return {
                    **node,
                    "type": "output_text" if role == "assistant" else "input_text",
                    "text": part.text,
                }
            case Attachment(kind="image", stored=False):
                kept = (
                    node if node.get("type") == "input_image" else {"type": "input_image", "detail": "auto"}
                )
                return {**kept, "image_url": part.url or data_url(part)}
            case Attachment(stored=False):
                kept = without(node, "file_url", "file_data") if node.get("type") == "input_file" else {}
                inline = {"filename": part.name or "document.pdf", "file_data": data_url(part)}
                return {"type": "input_file", **kept, **({"file_url": part.url} if part.url else inline)}
            case ToolCall(kind="builtin") if node:
                key = _input_key(node)
                return {**node, "call_id": part.id} | ({key: part.input} if key else {})
            case ToolCall():
                key = "input" if node.get("type") == "custom_tool_call" else "arguments"
                return {
                    "type": "function_call",
                    **node,
                    "call_id": part.id,
                    "name": part.name,
                    key: part.input_text,
                }
            case ToolResult():
                paired = {} if part.call_id is None else {"call_id": part.call_id}
                return {
                    "type": "function_call_output",
                    **node,
                    **paired,
                    "output": self._write_output(part, node),
                }
        return part.node

    def _write_output(self, result: ToolResult, node: Object) -> Json:
        was, kind = node.get("output"), text_at(node, "type")
        text = "\n".join(part.text for part in result.parts if isinstance(part, Text))
        if isinstance(was, dict | list) and kind in _BUILTIN_OUTPUTS:
            if len(result.parts) == 1 and not result.parts[0].edited:
                return was
            if kind == "computer_call_output":
                shots = (data_url(part) for part in result.parts if isinstance(part, Attachment))
                return {
                    "type": "computer_screenshot",
                    "image_url": next(shots, f"data:image/png;base64,{_PIXEL}"),
                }
            if kind == "shell_call_output":
                outcome = object_at(was[-1], "outcome") if isinstance(was, list) and was else {}
                return [{"stdout": text, "stderr": "", "outcome": outcome or {"type": "timeout"}}]
        return self.write_content(result.parts, "user", was) or ""

    def result_node(self, call: ToolCall) -> Object | None:
        match "function_call" if call.foreign else text_at(call.node, "type"):
            case "function_call" | "custom_tool_call" as kind:
                return {"type": f"{kind}_output"}
            case "local_shell_call":
                return {"type": "function_call_output"}
            case "apply_patch_call":
                return {"type": "apply_patch_call_output", "status": "failed"}
            case "shell_call" | "computer_call" as kind:
                return {"type": f"{kind}_output", "output": []}
        return None

    def continues_stored(self, fields: Mapping[str, Json]) -> bool:
        return bool(fields.get("previous_response_id") or fields.get("conversation"))

    def unread_half(self, message: Message) -> UnreadHalf | None:
        if len(message.parts) != 1 or not isinstance(part := message.parts[0], Opaque):
            return None
        if part.origin is not message.origin or message.role == "other":
            return None
        kind = text_at(part.node, "type") or "item_reference"
        if kind == "item_reference":
            return None if text_at(part.node, "id").startswith(_UNPAIRED_IDS) else UnreadHalf(None)
        call_id = text_at(part.node, "call_id")
        return UnreadHalf(call_id, kind.endswith(_FROM_THE_CLIENT)) if call_id else None


def _input_key(node: Object) -> str:
    return next((key for key in _INPUT_KEYS if node.get(key) is not None), "")


def _for_role(part: Part, role: Role) -> Part:
    """Each role has its own type of text."""
    wrong = "input_text" if role == "assistant" else "output_text"
    return structs.replace(part, foreign=True) if text_at(part.node, "type") == wrong else part


def _read_output(kind: str, origin: Origin, read: ContentReader) -> tuple[Part, ...]:
    output = origin.value
    if kind == "computer_call_output" and text_at(output, "image_url"):
        shot = attachment(origin, output["image_url"], "", "image", as_url=True)
        return (structs.replace(shot, node={"type": "input_image", "image_url": output["image_url"]}),)
    if kind in _BUILTIN_OUTPUTS and isinstance(output, dict | list):
        return (Text(to_text(output), True, origin=origin, node=output),)
    return tuple(_for_role(part, "user") for part in read(output, origin.path))


def _is_item(part: Part, message: Message) -> bool:
    if isinstance(part, Opaque | Compaction | Reasoning):
        return part.origin is message.origin
    return isinstance(part, ToolCall | ToolResult)


class ResponsesApi(OpenAiApi):
    dialect = Responses()
    title = "OpenAI's Responses API"
    paths = (
        ApiPath(AZURE_PREFIX + _RESPONSES, "azure"),
        # Azure and Groq both serve this one.
        ApiPath(f"/openai/v1{_RESPONSES}"),
        ApiPath(f"/backend-api/codex{_RESPONSES}", home=CHATGPT + "{}"),
        ApiPath(_RESPONSES, home=OPENAI + "/v1{}"),
    )
    profile = replace(
        OpenAiApi.profile,
        max_messages=16_384,
        document_urls=True,
        media_in_results=True,
        media_in_system=True,
        other_files=True,
        adjacent_results=False,
    )
    hosts: ClassVar = {"openai": profile, "azure": replace(profile, max_images=50)}
    sometimes_accepted = frozenset({"duplicate-result"})
    cache_settings = (
        "reasoning.effort",
        "text.format",
        "text.verbosity",
        "tool_choice",
        "parallel_tool_calls",
        "prompt_cache_key",
        "service_tier",
    )
    output_keys = (("max_output_tokens",),)
    pings = (
        {"role": "user", "content": "Hi."},
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi."}]},
    )
    output_places = ("output", "response.output", "item", "delta")
    overflow = "Your input exceeds the context window of this model"
    prelude = frozenset(
        {
            "response.created",
            "response.queued",
            "response.in_progress",
            "keepalive",
            "ping",
            "codex.rate_limits",
        }
    )

    def make_inert(self, fields: Object, last_message: bytes) -> Object | None:
        # A conversation keeps every input, and an approval runs its call whatever `tool_choice` says.
        if fields.get("conversation") or b'"mcp_approval_response"' in last_message:
            return None
        return without_hosted_tools({**without(fields, "background"), "store": False}, "none")

    def write_stream_error(self, status: int, code: str, message: str) -> tuple[str, Object]:
        """Codex reads the failed response, and OpenAI's SDKs raise on an `error` beside it."""
        error, _ = self.write_error(status, code, message)
        return "response.failed", {
            "type": "response.failed",
            "response": {"status": "failed", **error},
            **error,
        }

    def read_usage(self, figures: Object) -> Usage | None:
        details = object_at(figures, "input_tokens_details")
        if not details:
            return None
        read, written = total(details, "cached_tokens"), total(details, "cache_write_tokens")
        return Usage(total(figures, "input_tokens"), total(figures, "output_tokens"), read, written)

    def read_deltas(self, event: Object) -> Deltas:
        kind, item = text_at(event, "type"), event.get("output_index", event.get("item_id"))
        if not kind.startswith("response."):
            return
        if kind.endswith(".delta") and not kind.endswith("audio.delta") and "reasoning" not in kind:
            channel = str(item), kind, str(event.get("content_index", event.get("command_index")))
            yield from delta_at(channel, event, "delta", is_json="arguments" in kind)
        elif kind.endswith(".done"):
            yield End(() if item is None else (str(item),))
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            yield End()
