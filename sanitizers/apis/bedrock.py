"""Bedrock Converse. A block is an object of one key, and a cache mark is a block of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from fairlead.sanitizers.apis.anthropic import CLAUDE_ON_BEDROCK, with_least_thinking
from fairlead.sanitizers.apis.api import Api, ApiPath, Deltas, End, Usage, delta_at, status_name, total
from fairlead.sanitizers.apis.dialect import ContentReader, Dialect, own_node
from fairlead.sanitizers.jsonio import Json, Object, object_at, objects_in, text_at, to_text, without
from fairlead.sanitizers.media.attachments import attachment, stored
from fairlead.sanitizers.model.message import Message, Role
from fairlead.sanitizers.model.parts import (
    PDF,
    Attachment,
    MediaKind,
    Origin,
    Part,
    Reasoning,
    ServerTool,
    Text,
    ToolCall,
    ToolResult,
)
from fairlead.sanitizers.profiles import PLAIN_CHARACTERS

_EXCEPTIONS = {
    400: "ValidationException",
    401: "UnrecognizedClientException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    429: "ThrottlingException",
    500: "InternalServerException",
    502: "ServiceUnavailableException",
    503: "ServiceUnavailableException",
    504: "ModelTimeoutException",
}

_FORMATS = {"pdf": PDF, "txt": "text/plain", "md": "text/markdown", "csv": "text/csv", "html": "text/html"}


class Bedrock(Dialect):
    name = "bedrock"
    preamble_keys = ("system", "toolConfig")
    nestings = (("input", "converse"),)
    tools_key = "toolConfig"
    system_keys = ("system",)
    merges_neighbours = False
    has_json_blocks = True
    refuses_whitespace_beside_text = True
    refuses_whole_replies = True

    def read_message(self, node: Object, origin: Origin, read: ContentReader) -> Message | None:
        role, content = node.get("role"), node.get("content")
        if (
            role not in ("user", "assistant", "system")
            or not isinstance(content, list)
            or "tool_calls" in node
        ):
            return None
        parts: list[Part] = []
        for part in read(content, f"{origin.path}.content"):
            if (point := object_at(part.node, "cachePoint")) and parts and parts[-1].mark is None:
                parts[-1] = parts[-1].with_mark(point)
            else:
                parts.append(part)
        return Message.of(role, parts, origin, node)

    def read_part(self, node: Object, origin: Origin, read: ContentReader) -> Part | None:
        # Gemini's reasoning is text with a flag.
        if "type" in node or node.get("thought"):
            return None
        if isinstance(text := node.get("text"), str):
            return Text(text, origin=origin, node=node)
        if "json" in node:
            return Text(to_text(node["json"]), True, origin=origin, node=node)
        if media := object_at(node, "image", "document"):
            return _read_media(media, origin, "image" if "image" in node else "document")
        if tool := object_at(node, "toolUse", "toolResult"):
            id = text_at(tool, "toolUseId")
            if tool.get("type") and tool["type"] != "tool_use":
                return ServerTool(id, "toolResult" in node, origin=origin, node=node)
            if "toolUse" in node:
                return ToolCall(id, text_at(tool, "name"), tool.get("input"), origin=origin, node=node)
            parts = tuple(read(tool.get("content"), f"{origin.path}.toolResult.content"))
            return ToolResult(id, parts, is_error=tool.get("status") == "error", origin=origin, node=node)
        if reasoning := object_at(node, "reasoningContent"):
            plain = object_at(reasoning, "reasoningText")
            seal = text_at(plain, "signature") or text_at(reasoning, "redactedContent")
            return Reasoning(text_at(plain, "text"), seal, origin=origin, node=node)
        return None

    def write_message(self, message: Message) -> list[Json]:
        content = self.write_parts(message.parts, message.role)
        return [{"role": message.role, **own_node(message), "content": content}]

    def write_parts(self, parts: Sequence[Part], role: Role) -> list[Json]:
        content: list[Json] = []
        for part in parts:
            content.append(self.write_part(part, role))
            if part.mark is not None:
                content.append({"cachePoint": part.mark})
        return content

    def write_edited(self, part: Part, node: Object, role: Role) -> Json:
        match part:
            case Text():
                return {**without(node, "json"), "text": part.text}
            case Attachment(stored=False):
                kind = "image" if part.kind == "image" else "document"
                media = object_at(node, kind)
                if part.kind != "file":
                    media = {**media, "format": part.mime.partition("/")[2]}
                named = {"name": part.name or "document"} if kind == "document" else {}
                return {kind: {**media, **named, "source": {"bytes": part.data}}}
            case Attachment(kind="document"):
                return {"document": {**object_at(node, "document"), "name": part.name}}
            case ToolCall():
                call = {"toolUseId": part.id, "name": part.name, "input": part.input}
                return {"toolUse": object_at(node, "toolUse") | call}
            case ToolResult():
                content = [self.write_part(inner, role) for inner in part.parts]
                # Some models take no status, so a result of our own says in words that it failed.
                status = {"status": "error"} if part.is_error and part.foreign else {}
                result = {"toolUseId": part.call_id, "content": content, **status}
                return {"toolResult": object_at(node, "toolResult") | result}
        return part.node

    def continues_stored(self, fields: Mapping[str, Json]) -> bool:
        """A managed prompt holds the first messages, the system prompt and the tools."""
        return fields.get("promptVariables") is not None


def _read_media(media: Object, origin: Origin, kind: MediaKind) -> Attachment:
    source, format, name = object_at(media, "source"), text_at(media, "format"), text_at(media, "name")
    if "bytes" not in source:
        return stored(origin, kind, text=text_at(source, "text") or None, name=name)
    if kind == "image":
        return attachment(origin, source["bytes"], f"image/{format}", kind)
    return attachment(origin, source["bytes"], _FORMATS.get(format, f"application/{format}"), kind, name)


class BedrockApi(Api):
    dialect = Bedrock()
    title = "Bedrock's Converse API"
    # A model may be an ARN, and not every client escapes its slash.
    paths = (ApiPath(r"/model/(?P<model>.+)/(converse|converse-stream|(?P<count>count-tokens))", "bedrock"),)
    profile = replace(
        CLAUDE_ON_BEDROCK,
        max_tool_id_chars=64,
        max_tool_name_chars=64,
        other_files=True,
        tool_id_characters="a-zA-Z0-9_.:-",
        tool_name_characters=PLAIN_CHARACTERS,
        system_before_reply=False,
        results_together=True,
    )
    hosts: ClassVar = {"bedrock": profile}
    sometimes_accepted = frozenset({"blank-text"})
    client_headers = ("x-amz-date",)
    caches_at_marks = True
    omits_zero_counts = True
    cache_settings = ("toolConfig.toolChoice", "additionalModelRequestFields", "outputConfig")
    output_keys = (("inferenceConfig", "maxTokens"),)
    pings = ({"role": "user", "content": [{"text": "Hi."}]},)
    output_places = ("output", "start", "delta")
    overflow = "Input is too long for requested model"

    def write_error(self, status: int, code: str, message: str) -> tuple[Object, dict[str, str]]:
        return {"message": message}, {"x-amzn-errortype": status_name(_EXCEPTIONS, status)}

    def make_inert(self, fields: Object, last_message: bytes) -> Object | None:
        # Converse has no way to forbid a tool that Bedrock runs.
        if any("systemTool" in tool for tool in objects_in(object_at(fields, "toolConfig").get("tools"))):
            return None
        extra = object_at(fields, "additionalModelRequestFields")
        return {**fields, "additionalModelRequestFields": with_least_thinking(extra)} if extra else fields

    def read_usage(self, figures: Object) -> Usage | None:
        if "inputTokens" not in figures:
            return None
        read, written = total(figures, "cacheReadInputTokens"), total(figures, "cacheWriteInputTokens")
        return Usage(
            total(figures, "inputTokens") + read + written, total(figures, "outputTokens"), read, written
        )

    def read_deltas(self, event: Object) -> Deltas:
        if "stopReason" in event:
            yield End()
        elif "contentBlockIndex" in event and "start" not in event:
            channel, delta = (str(event["contentBlockIndex"]),), object_at(event, "delta")
            yield from delta_at(channel, delta, "text")
            yield from delta_at(channel, object_at(delta, "toolUse"), "input", is_json=True)
            if not delta:
                yield End(channel)
