"""Gemini generateContent. Keys come in camelCase or snake_case, and an edit keeps the spelling it found."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from fairlead.sanitizers.apis.dialect import ContentReader, Dialect, own_node
from fairlead.sanitizers.jsonio import Json, Object, object_at, text_at, to_text, without
from fairlead.sanitizers.media.attachments import attachment, stored
from fairlead.sanitizers.model.message import Message, Role
from fairlead.sanitizers.model.parts import Attachment, Origin, Part, Reasoning, Text, ToolCall, ToolResult

SIGNATURE_KEYS = ("thoughtSignature", "thought_signature")
_CALL_KEYS = ("functionCall", "function_call")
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
        return Message(
            role, read([parts] if isinstance(parts, dict) else parts, f"{origin.path}.parts"), origin, node
        )

    def read_part(self, node: Object, origin: Origin, read: ContentReader) -> Part | None:
        if "type" in node:
            return None
        if isinstance(text := node.get("text"), str):
            if node.get("thought"):
                return Reasoning(text, text_at(node, *SIGNATURE_KEYS), origin=origin, node=node)
            return Text(text, origin=origin, node=node)
        if blob := object_at(node, "inlineData", "inline_data"):
            part = attachment(origin, blob.get("data"), text_at(blob, "mimeType", "mime_type"))
            # Google's own SDK sends the URL-safe alphabet.
            return (
                replace(part, tidy=True)
                if not part.tidy and _URL_SAFE.fullmatch(text_at(blob, "data"))
                else part
            )
        if file := object_at(node, "fileData", "file_data"):
            mime, uri = text_at(file, "mimeType", "mime_type"), text_at(file, "fileUri", "file_uri")
            public = uri if "//generativelanguage." not in uri else None
            return replace(
                stored(origin, "image" if mime.startswith("image/") else "document", url=public), mime=mime
            )
        if any(isinstance(node.get(key), dict) for key in _CALL_KEYS):
            return _read_call(node, origin)
        if answer := object_at(node, key := _spelled(node, "functionResponse", "function_response")):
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
        parts = [self.write_part(part, message.role) for part in message.parts]
        role, node = "model" if message.role == "assistant" else "user", own_node(message)
        if node.get("role") in self.result_roles:
            node = without(node, "role")
        return [{"role": role, **node, "parts": parts}]

    def write_edited(self, part: Part, node: Object, role: Role) -> Json:
        match part:
            case Text():
                return {**node, "text": part.text}
            case Attachment(stored=False):
                key = _spelled(node, "inlineData", "inline_data")
                blob = object_at(node, key)
                return {
                    **node,
                    key: {**blob, _spelled(blob, "mimeType", "mime_type"): part.mime, "data": part.data},
                }
            case ToolCall():
                key = _spelled(node, "functionCall", "function_call")
                return {**node, key: {**_with_id(node, key, part.id), "name": part.name, "args": part.input}}
            case ToolResult():
                key = _spelled(node, "functionResponse", "function_response")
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
        answer = object_at(result.node, "functionResponse", "function_response")
        return not result.foreign and not isinstance(answer.get("response"), dict)

    def with_signature(self, call: Object, signature: str) -> Object:
        key = "thought_signature" if "function_call" in call else "thoughtSignature"
        return {**without(call, *SIGNATURE_KEYS), key: signature}

    def write_system(self, blocks: list[Json]) -> Json:
        return {"parts": blocks}


def _spelled(node: Object, camel: str, snake: str) -> str:
    return snake if snake in node else camel


def _with_id(node: Object, key: str, id: str | None) -> Object:
    """Some Vertex routes refuse ids, so none is added."""
    inner = object_at(node, key)
    return {**inner, "id": id} if "id" in inner else inner


def _are_responses(parts: Json) -> bool:
    return (
        isinstance(parts, list)
        and bool(parts)
        and all(object_at(part, "functionResponse", "function_response") for part in parts)
    )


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
    return [
        Text(
            lone if isinstance(lone, str) else to_text(response),
            True,
            origin=Origin(path, response),
            node=response,
        )
    ]


def _write_response(result: ToolResult, was: Json) -> Object:
    texts = [part for part in result.parts if isinstance(part, Text)]
    if isinstance(was, dict) and len(texts) == 1 and texts[0].node is was and not texts[0].edited:
        return was
    return {"error" if result.is_error else "output": "\n".join(part.text for part in texts)}
