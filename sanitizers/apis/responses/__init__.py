"""OpenAI Responses, also as Azure and a ChatGPT login serve it."""

from dataclasses import replace
from typing import ClassVar

from fairlead.sanitizers.apis.api import ApiPath, Deltas, End, Usage, delta_at, total, without_hosted_tools
from fairlead.sanitizers.apis.chat import AZURE_PREFIX, OPENAI, OpenAiApi
from fairlead.sanitizers.apis.responses.dialect import Responses
from fairlead.sanitizers.jsonio import Object, object_at, text_at, without

CHATGPT = "https://chatgpt.com"
_RESPONSES = r"/responses(/compact|(?P<count>/input_tokens))?"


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
