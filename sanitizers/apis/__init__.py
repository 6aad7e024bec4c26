"""One module for each API, with its `Api` and its `Dialect`."""

import re
from dataclasses import replace

from fairlead.sanitizers.apis.anthropic import AnthropicApi
from fairlead.sanitizers.apis.api import Api, Deltas, End
from fairlead.sanitizers.apis.bedrock import BedrockApi
from fairlead.sanitizers.apis.chat import ChatApi
from fairlead.sanitizers.apis.gemini import GeminiApi
from fairlead.sanitizers.apis.responses import ResponsesApi
from fairlead.sanitizers.jsonio import Json, Object, object_at, objects_in, text_at
from fairlead.sanitizers.profiles import DialectName, Profile, Provider, family_of

APIS: dict[DialectName, Api] = {
    api.dialect.name: api for api in (AnthropicApi(), ChatApi(), ResponsesApi(), GeminiApi(), BedrockApi())
}

# Azure, Bedrock and Google's Code Assist also serve other makers' models, behind checks of their own.
_GUESTS: dict[Provider, re.Pattern[str]] = {
    "azure": re.compile(r"(?i)deepseek|stral|llama|grok|phi-|kimi|cohere|qwen|claude|gpt-oss|mai-"),
    "bedrock": re.compile(r"(?i)^(?!.*(claude|anthropic))"),
    "gemini": re.compile(r"(?i)claude|gpt-oss"),
}
_BEDROCK_KEYS = {"toolConfig", "inferenceConfig", "modelId", "additionalModelRequestFields"}
_ANTHROPIC_KEYS = {"system", "anthropic_version", "stop_sequences", "context_management", "output_config"}
_CHAT_KEYS = {"max_completion_tokens", "response_format", "stream_options", "reasoning_effort", "stop", "n"}
# These keys say what a piece of output is, and are no output themselves.
_LABELS = frozenset({"type", "role", "id", "status", "phase", "stop_reason", "stop_sequence", "stop_details"})


def has_table(dialect: DialectName, provider: Provider | None, model: str) -> bool:
    """Whether the API's profile was written for this model at this provider."""
    if provider is None or provider not in APIS[dialect].hosts:
        return False
    return not (provider in _GUESTS and _GUESTS[provider].search(model))


def profile_for(dialect: DialectName, provider: Provider | None = None, model: str = "") -> Profile:
    """Returns the API's profile at this provider. An unknown provider is taken for the API's own."""
    api = APIS[dialect]
    profile = api.hosts.get(provider, api.profile) if provider else api.profile
    if family := family_of(model, provider):
        return replace(profile, tokenizer=family[0], image_pricing=family[1])
    return profile


def deltas_in(event: Object) -> Deltas:
    """Yields the pieces of text in a stream's event, whichever API it is of."""
    if event.get("type") == "error" or event.get("error"):
        yield End()
        return
    for api in APIS.values():
        yield from api.read_deltas(event)


def has_output(payload: Object) -> bool:
    """Whether a reply, or an event of its stream, holds text, reasoning, a call or a file, in any API."""
    places = [place for api in APIS.values() for place in api.output_places]
    return any(_has_text(payload, place) for place in places if place.partition(".")[0] in payload)


def _has_text(value: Json, place: str = "") -> bool:
    if isinstance(value, list):
        return any(_has_text(entry, place) for entry in value)
    if not isinstance(value, dict):
        return not place and isinstance(value, str) and bool(value.strip())
    if place:
        key, _, rest = place.partition(".")
        return _has_text(value.get(key), rest)
    return any(_has_text(inner) for key, inner in value.items() if key not in _LABELS)


def guess_dialect(body: Object) -> DialectName | None:
    """Tells the API of a saved request, which comes with no path. Foreign parts must not mislead it."""
    if "contents" in body or "generateContentRequest" in body or "contents" in object_at(body, "request"):
        return "gemini"
    if "messages" not in body:
        return "responses" if "input" in body else None
    messages, tools = objects_in(body["messages"]), objects_in(body.get("tools"))
    blocks = [block for message in messages for block in objects_in(message.get("content"))]
    if body.keys() & _BEDROCK_KEYS or ("model" not in body and blocks and "type" not in blocks[0]):
        return "bedrock"
    if body.keys() & _ANTHROPIC_KEYS or any("input_schema" in tool for tool in tools):
        return "anthropic"
    if body.keys() & _CHAT_KEYS or any("function" in tool for tool in tools):
        return "chat"
    if text_at(body, "model").startswith("claude"):
        return "anthropic"
    if "max_tokens" not in body or any(
        text_at(message, "role") in ("system", "tool") for message in messages
    ):
        return "chat"
    own = any(text_at(block, "type") in ("tool_use", "tool_result", "thinking") for block in blocks)
    return "anthropic" if own else "chat"
