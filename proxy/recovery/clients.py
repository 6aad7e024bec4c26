"""What a request's headers and parameters say about its sender."""

import hashlib
from collections.abc import Mapping

from fairlead.proxy.recovery.refusal import Refusal
from fairlead.sanitizers.jsonio import Json

_SESSION_HEADERS = ("x-claude-code-session-id", "thread-id", "session-id", "x-session-id")
_OUTPUT_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens", "maxTokens")


def session_of(headers: Mapping[str, str]) -> str:
    return next(filter(None, map(headers.get, _SESSION_HEADERS)), "")


def conversation_id(session: str, opening: str) -> str:
    """One session holds side requests and rewritten histories, and many sessions open alike."""
    return hashlib.sha256(f"{session}\n{opening}".encode(errors="replace")).hexdigest()[:16]


def is_claude_code(headers: Mapping[str, str]) -> bool:
    return "x-claude-code-session-id" in headers or headers.get("user-agent", "").startswith("claude-cli/")


def answers_with_a_summary(refusal: Refusal) -> bool:
    """Any other wording makes Claude Code retry, and give up features as it does."""
    return refusal.status == 413 or bool(
        refusal.search("prompt is too long|input is too long for requested model")
    )


def max_output(values: Mapping[str, Json]) -> int:
    nested = [values.get(key) for key in ("generationConfig", "generation_config", "inferenceConfig")]
    for holder in (values, *(each for each in nested if isinstance(each, dict))):
        for key in _OUTPUT_KEYS:
            if isinstance(value := holder.get(key), int):
                return max(value, 0)
    return 0
