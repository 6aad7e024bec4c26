"""OpenAI Chat Completions, and the many servers that speak it."""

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
    without_hosted_tools,
)
from fairlead.sanitizers.apis.chat.dialect import Chat
from fairlead.sanitizers.apis.gemini import GEMINI
from fairlead.sanitizers.jsonio import Object, object_at, objects_in, text_at, without
from fairlead.sanitizers.profiles import MIB, PLAIN_CHARACTERS, Profile

OPENAI = "https://api.openai.com"
AZURE_PREFIX = rf"/openai(/deployments/{MODEL})?"
_ERROR_TYPES = {400: "invalid_request_error", 429: "rate_limit_error", 500: "server_error"}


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
        kind, key = ("custom", "input") if object_at(call, "custom") else ("function", "arguments")
        channel, holder = (index, "call", str(call.get("index", 0))), object_at(call, kind)
        yield End((index, "said"))
        if call.get("id") and text_at(holder, "name"):
            # Some servers give every call the same index.
            yield End(channel)
        yield from delta_at((*channel, "name"), holder, "name", is_json=False)
        yield from delta_at(channel, holder, key, is_json=kind == "function")
    yield from delta_at(
        (index, "function_call"), object_at(delta, "function_call"), "arguments", is_json=True
    )
    if choice.get("finish_reason"):
        yield End((index,))
