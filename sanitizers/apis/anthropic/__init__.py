"""Anthropic Messages, also as Vertex and Bedrock InvokeModel serve it."""

from dataclasses import replace
from typing import ClassVar

from fairlead.sanitizers.apis.anthropic.dialect import Anthropic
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
from fairlead.sanitizers.jsonio import Object, object_at, objects_in, text_at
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
        steps = [figures, *uncounted_steps(figures)]
        fresh, output, read, written = (
            sum(total(step, f"{name}_tokens") for step in steps)
            for name in ("input", "output", "cache_read_input", "cache_creation_input")
        )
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
