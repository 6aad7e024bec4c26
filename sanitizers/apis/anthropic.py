"""Anthropic Messages, also as Vertex and Bedrock InvokeModel serve it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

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
from fairlead.sanitizers.jsonio import Json, Object, object_at, objects_in, text_at, to_text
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
from fairlead.sanitizers.profiles import MIB, PLAIN_CHARACTERS, Profile

ANTHROPIC = "https://api.anthropic.com"
_PROFILE = Profile(
    max_request_bytes=128 * MIB,
    max_media=600,
    max_messages=100_000,
    max_image_bytes=10 * MIB,
    max_image_side=8000,
    many_images_side=3000,
    max_pdf_pages=600,
    max_tool_name_chars=200,
    declared_tool_name=f"[{PLAIN_CHARACTERS}]{{1,128}}",
    checks_property_keys=True,
    max_cache_marks=4,
    media_in_error_results=False,
    checks_media_labels=True,
    https_only=True,
    tool_id_characters=PLAIN_CHARACTERS,
    unique_tool_ids=True,
    blank_text=False,
    system_before_reply=True,
    binds_reasoning=True,
    tokenizer="claude-5",
    image_pricing="claude-large",
)
_HOSTED = replace(_PROFILE, image_urls=False, document_urls=False)
CLAUDE_ON_BEDROCK = replace(_HOSTED, max_request_bytes=25_000_000, max_image_bytes=5 * MIB)
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    503: "overloaded_error",
    504: "timeout_error",
}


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
        return Message.of(role, read(content, f"{origin.path}.content"), origin, node)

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
            case "image" | "document" if isinstance(node.get("source"), dict):
                return _read_source(node, origin, node["type"])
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
            return structs.replace(part, tidy=False) if part.data else part
        case "text":
            return stored(origin, "file", text=text_at(source, "data"))
        case "content":
            return stored(origin, "file", text=text_at(source, "content") or to_text(source.get("content")))
    return stored(origin, kind)


def with_least_thinking(fields: Object) -> Object:
    thinking = object_at(fields, "thinking")
    return (
        {**fields, "thinking": {**thinking, "budget_tokens": 1024}} if "budget_tokens" in thinking else fields
    )


class AnthropicApi(Api):
    dialect = Anthropic()
    title = "Anthropic's Messages API"
    paths = (
        # Vertex counts tokens under the name of a model, with the real one in the body.
        ApiPath(
            rf"/publishers/anthropic/models/((?P<count>count-tokens)|{MODEL}):(r|streamR)awPredict", "vertex"
        ),
        ApiPath(
            r"/model/(?P<model>.+)/(invoke|invoke-with-response-stream)",
            "bedrock",
            errors="bedrock",
            marker=b'"anthropic_version"',
        ),
        ApiPath(r"/messages(?P<count>/count_tokens)?", home=ANTHROPIC + "/v1{}"),
    )
    profile = _PROFILE
    hosts: ClassVar = {
        "anthropic": _PROFILE,
        "vertex": replace(_HOSTED, max_request_bytes=30 * MIB),
        "bedrock": CLAUDE_ON_BEDROCK,
    }
    sometimes_accepted = frozenset({"repeated-tool-id"})
    key_header = "x-api-key"
    client_headers = ("anthropic-version", "anthropic-beta", "x-api-key")
    caches_at_marks = True
    cache_settings = ("thinking", "tool_choice", "output_config", "output_format", "speed")
    output_places = ("content", "message.content", "content_block", "delta")
    overflow = "prompt is too long: {needed} tokens > {limit} maximum"

    def write_error(self, status: int, code: str, message: str) -> tuple[Object, dict[str, str]]:
        return {"type": "error", "error": {"type": status_name(_ERROR_TYPES, status), "message": message}}, {}

    def make_inert(self, fields: Object, last_message: bytes) -> Object | None:
        # A thread is stored, and a paused turn goes on with its server tool.
        if fields.get("thread") or b'"server_tool_use"' in last_message or b'"mcp_tool_use"' in last_message:
            return None
        return with_least_thinking(without_hosted_tools(fields, {"type": "none"}))

    def write_stream_error(self, status: int, code: str, message: str) -> tuple[str, Object]:
        return "error", self.write_error(status, code, message)[0]

    def read_usage(self, figures: Object) -> Usage | None:
        is_openais = "prompt_tokens" in figures or object_at(figures, "input_tokens_details")
        if is_openais or not figures.keys() & {"input_tokens", "output_tokens"}:
            return None
        fresh = output = read = written = 0
        for step in figures, *uncounted_steps(figures):
            fresh += total(step, "input_tokens")
            output += total(step, "output_tokens")
            read += total(step, "cache_read_input_tokens")
            written += total(step, "cache_creation_input_tokens")
        return Usage(fresh + read + written, output, read, written)

    def read_deltas(self, event: Object) -> Deltas:
        kind, channel = text_at(event, "type"), (str(event.get("index")),)
        if kind == "content_block_delta":
            delta = object_at(event, "delta")
            key = "text" if "text" in delta else "partial_json"
            yield from delta_at(channel, delta, key, is_json=key != "text")
        elif kind == "content_block_stop":
            yield End(channel)
        elif kind.startswith("message_"):
            yield End()


def uncounted_steps(figures: Object) -> list[Object]:
    """Anthropic bills a compaction and an advisor's turn, but leaves them out of the reply's totals."""
    steps = objects_in(figures.get("iterations"))
    return [step for step in steps if step.get("type") in ("compaction", "advisor_message")]
