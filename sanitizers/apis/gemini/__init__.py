"""Gemini generateContent, also as Vertex and Code Assist serve it."""

from dataclasses import replace
from typing import ClassVar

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
)
from fairlead.sanitizers.apis.gemini.dialect import Gemini
from fairlead.sanitizers.jsonio import Object, object_at, objects_in, text_at, without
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
