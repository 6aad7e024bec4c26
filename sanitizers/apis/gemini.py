"""Gemini generateContent, also as Vertex and Code Assist serve it.

Keys come in camelCase or snake_case, and an edit keeps the spelling that it found.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from msgspec import structs

from fairlead.sanitizers.apis.api import MODEL, Api, ApiPath, Deltas, End, Usage, delta_at, status_name, total
from fairlead.sanitizers.apis.dialect import ContentReader, Dialect, own_node
from fairlead.sanitizers.jsonio import Json, Object, object_at, objects_in, text_at, to_text, without
from fairlead.sanitizers.media.attachments import attachment, stored
from fairlead.sanitizers.model.message import Message, Role
from fairlead.sanitizers.model.parts import Attachment, Origin, Part, Reasoning, Text, ToolCall, ToolResult
from fairlead.sanitizers.profiles import MIB, WEB_IMAGES, Profile

GEMINI = "https://generativelanguage.googleapis.com"
CODE_ASSIST = "https://cloudcode-pa.googleapis.com"
_VERB = r":(generateContent|streamGenerateContent|(?P<count>countTokens))"
_DECLARATIONS = {"functionDeclarations", "function_declarations"}
_STATUS_NAMES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}

SIGNATURE_KEYS = ("thoughtSignature", "thought_signature")
_CALL_KEYS = ("functionCall", "function_call")
_RESULT_KEYS = ("functionResponse", "function_response")
_BLOB_KEYS = ("inlineData", "inline_data")
_MIME_KEYS = ("mimeType", "mime_type")
_ROLES: dict[str, Role] = {"": "user", "user": "user", "model": "assistant"}
_URL_SAFE = re.compile(r"[\w+/-]+=*", re.ASCII)


class Gemini(Dialect):
    name = "gemini"
    history_key = "contents"
    preamble_keys = ("systemInstruction", "system_instruction", "tools", "contents")
    # The second is Code Assist's, which Gemini CLI calls after a Google login.
    nestings = (("generateContentRequest",), ("request",))
    system_keys = ("systemInstruction", "system_instruction")
    has_system_role = False
    # Google's SDK stores a streamed reply as one entry for each chunk, and the API reads them as one turn.
    merges_neighbours = True
    # Google's own SDKs and examples write these.
    result_roles = ("tool", "function")
    # Vertex reads it as the model's turn.
    text_after_results_is_prefill = True

    def read_message(self, node: Object, origin: Origin, read: ContentReader) -> Message | None:
        role, parts = _ROLES.get(text_at(node, "role")), node.get("parts")
        if node.get("role") in self.result_roles and _are_responses(parts):
            role = "user"
        if role is None or "content" in node or "type" in node or isinstance(parts, str):
            return None
        # The API takes a lone part in place of a list.
        return Message.of(
            role, read([parts] if isinstance(parts, dict) else parts, f"{origin.path}.parts"), origin, node
        )

    def read_part(self, node: Object, origin: Origin, read: ContentReader) -> Part | None:
        if "type" in node:
            return None
        if isinstance(text := node.get("text"), str):
            if node.get("thought"):
                return Reasoning(text, text_at(node, *SIGNATURE_KEYS), origin=origin, node=node)
            return Text(text, origin=origin, node=node)
        if blob := object_at(node, *_BLOB_KEYS):
            part = attachment(origin, blob.get("data"), text_at(blob, *_MIME_KEYS))
            # Google's own SDK sends the URL-safe alphabet.
            return (
                structs.replace(part, tidy=True)
                if not part.tidy and _URL_SAFE.fullmatch(text_at(blob, "data"))
                else part
            )
        if file := object_at(node, "fileData", "file_data"):
            mime, uri = text_at(file, *_MIME_KEYS), text_at(file, "fileUri", "file_uri")
            public = uri if "//generativelanguage." not in uri else None
            return stored(origin, "image" if mime.startswith("image/") else "document", url=public, mime=mime)
        if any(isinstance(node.get(key), dict) for key in _CALL_KEYS):
            return _read_call(node, origin)
        key = _spelled(node, _RESULT_KEYS)
        if answer := object_at(node, key):
            path = f"{origin.path}.{key}"
            parts = (
                *_read_response(answer.get("response"), f"{path}.response"),
                *read(answer.get("parts"), f"{path}.parts"),
            )
            failed = bool(object_at(answer, "response").get("error"))
            return ToolResult(
                text_at(answer, "id"), parts, text_at(answer, "name"), failed, origin=origin, node=node
            )
        return None

    def write_message(self, message: Message) -> list[Json]:
        parts = self.write_parts(message.parts, message.role)
        role, node = "model" if message.role == "assistant" else "user", own_node(message)
        if node.get("role") in self.result_roles:
            node = without(node, "role")
        return [{"role": role, **node, "parts": parts}]

    def write_edited(self, part: Part, node: Object, role: Role) -> Json:
        match part:
            case Text():
                return {**node, "text": part.text}
            case Attachment(stored=False):
                key = _spelled(node, _BLOB_KEYS)
                blob = object_at(node, key)
                return {
                    **node,
                    key: {**blob, _spelled(blob, _MIME_KEYS): part.mime, "data": part.data},
                }
            case ToolCall():
                key = _spelled(node, _CALL_KEYS)
                return {**node, key: {**_with_id(node, key, part.id), "name": part.name, "args": part.input}}
            case ToolResult():
                key = _spelled(node, _RESULT_KEYS)
                answer = without(_with_id(node, key, part.call_id), "parts")
                answer |= {"name": part.name, "response": _write_response(part, answer.get("response"))}
                media = [self.write_part(inner, role) for inner in part.parts if not isinstance(inner, Text)]
                return {**node, key: {**answer, "parts": media} if media else answer}
        return part.node

    def result_node(self, call: ToolCall) -> Object | None:
        has_id = not call.foreign and text_at(object_at(call.node, *_CALL_KEYS), "id")
        return {"functionResponse": {"id": call.id} if has_id else {}}

    def continues_stored(self, fields: Mapping[str, Json]) -> bool:
        return bool(fields.get("cachedContent") or fields.get("cached_content"))

    def lacks_response_object(self, result: ToolResult) -> bool:
        answer = object_at(result.node, *_RESULT_KEYS)
        return not result.foreign and not isinstance(answer.get("response"), dict)

    def with_signature(self, call: Object, signature: str) -> Object:
        key = "thought_signature" if "function_call" in call else "thoughtSignature"
        return {**without(call, *SIGNATURE_KEYS), key: signature}

    def write_system(self, blocks: list[Json]) -> Json:
        return {"parts": blocks}


def _spelled(node: Object, spellings: tuple[str, str]) -> str:
    camel, snake = spellings
    return snake if snake in node else camel


def _with_id(node: Object, key: str, id: str | None) -> Object:
    """Some Vertex routes refuse ids, so none is added."""
    inner = object_at(node, key)
    return {**inner, "id": id} if "id" in inner else inner


def _are_responses(parts: Json) -> bool:
    return isinstance(parts, list) and bool(parts) and all(object_at(part, *_RESULT_KEYS) for part in parts)


def _read_call(node: Object, origin: Origin) -> ToolCall:
    call = object_at(node, *_CALL_KEYS)
    value = call.get("args")
    return ToolCall(
        text_at(call, "id"),
        text_at(call, "name"),
        {} if value is None else value,
        "fragment" if call.get("name") is None and value is None else "function",
        goes_on=bool(call.get("willContinue") or call.get("will_continue")),
        origin=origin,
        node=node,
    )


def _read_response(response: Json, path: str) -> list[Part]:
    if response is None or response == {}:
        return []
    lone = next(iter(response.values())) if isinstance(response, dict) and len(response) == 1 else response
    text = lone if isinstance(lone, str) else to_text(response)
    return [Text(text, is_data=True, origin=Origin(path, response), node=response)]


def _write_response(result: ToolResult, was: Json) -> Object:
    texts = [part for part in result.parts if isinstance(part, Text)]
    if isinstance(was, dict) and len(texts) == 1 and texts[0].node is was and not texts[0].edited:
        return was
    return {"error" if result.is_error else "output": "\n".join(part.text for part in texts)}


class GeminiApi(Api):
    dialect = Gemini()
    title = "the Gemini API"
    paths = (
        ApiPath(rf"/(publishers/[^/]+/models|endpoints)/{MODEL}{_VERB}", "vertex"),
        ApiPath(rf"/v1\w*/(models|tunedModels)/{MODEL}{_VERB}", home=GEMINI + "{}"),
        ApiPath(rf"/(models|tunedModels)/{MODEL}{_VERB}", home=GEMINI + "/v1beta{}"),
        ApiPath(rf"/v1internal{_VERB}", home=CODE_ASSIST + "{}"),
    )
    profile = Profile(
        max_request_bytes=100 * MIB,
        max_images=3600,
        max_document_bytes=50 * MIB * 4 // 3,
        max_pdf_pages=1000,
        image_types=WEB_IMAGES | {"image/heic", "image/heif", "image/avif", "image/jpg"},
        declared_tool_name="[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}",
        image_urls=False,
        document_urls=False,
        other_files=True,
        other_types=("audio/", "video/"),
        media_in_replies=True,
        results_together=True,
        results_by_position=True,
        tokenizer="gemini",
        image_pricing="gemini",
    )
    hosts: ClassVar = {
        "gemini": profile,
        "vertex": replace(
            profile, max_request_bytes=500 * MIB, max_images=3000, max_image_bytes=7 * MIB * 4 // 3
        ),
    }
    key_header = "x-goog-api-key"
    client_headers = ("x-goog-api-key", "x-goog-api-client")
    omits_zero_counts = True
    cache_settings = (
        *("toolConfig", "cachedContent", "generationConfig.thinkingConfig"),
        *("tool_config", "cached_content", "generation_config.thinking_config"),
    )
    output_keys = (("generationConfig", "maxOutputTokens"), ("generation_config", "max_output_tokens"))
    pings = ({"role": "user", "parts": [{"text": "Hi."}]},)
    output_places = ("candidates.content", "response.candidates.content")
    overflow = "The input token count ({needed}) exceeds the maximum number of tokens allowed ({limit})"

    def write_error(self, status: int, code: str, message: str) -> tuple[Object, dict[str, str]]:
        return {
            "error": {"code": status, "message": message, "status": status_name(_STATUS_NAMES, status)}
        }, {}

    def make_inert(self, fields: Object, last_message: bytes) -> Object | None:
        declared = [tool for tool in objects_in(fields.get("tools")) if tool.keys() <= _DECLARATIONS]
        return {**fields, "tools": declared} if declared else without(fields, "tools")

    def read_usage(self, figures: Object) -> Usage | None:
        if "promptTokenCount" not in figures:
            return None
        return Usage(
            total(figures, "promptTokenCount", "toolUsePromptTokenCount"),
            total(figures, "candidatesTokenCount", "thoughtsTokenCount"),
            total(figures, "cachedContentTokenCount"),
        )

    def read_deltas(self, event: Object) -> Deltas:
        for candidate in _candidates(event):
            yield from _candidate_deltas(candidate)

    def is_hollow(self, event: Object) -> bool:
        candidates = _candidates(event)
        if len(candidates) != 1 or without(candidates[0], "content", "index"):
            return False
        return object_at(candidates[0], "content").get("parts") == [{"text": ""}]


def _candidates(event: Object) -> list[Object]:
    """Code Assist wraps each chunk in `response`."""
    return objects_in(event.get("candidates") or object_at(event, "response").get("candidates"))


def _candidate_deltas(candidate: Object) -> Deltas:
    index = str(candidate.get("index", 0))
    for part in objects_in(object_at(candidate, "content").get("parts")):
        if "text" in part and not part.get("thought"):
            yield from delta_at((index, "text"), part, "text")
        else:
            yield End((index, "text"))
        # Vertex can stream the strings among a call's arguments.
        for piece in objects_in(object_at(part, "functionCall").get("partialArgs")):
            channel = index, "argument", text_at(piece, "jsonPath")
            yield from delta_at(channel, piece, "stringValue")
            if not piece.get("willContinue"):
                yield End(channel)
    if candidate.get("finishReason"):
        yield End((index,))
