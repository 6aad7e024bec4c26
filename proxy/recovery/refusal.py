"""Reads a provider's error, in any of the shapes that servers and gateways give it."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

_LONGEST_TEXT = 16_000
_DEEPEST = 12
# No change to a history may get around these, and none would help.
_POLICY = re.compile(
    r"content[ _-]?(policy|filter|management)|usage polic|safety (system|filter|setting)|moderation|flagged|"
    r"prohibited|guardrail|invalid_prompt|inappropriate|ResponsibleAI|data_inspection|high risk|content exists risk",
    re.IGNORECASE,
)
_ACCOUNT = re.compile(
    r"credit balance|billing|quota|api[ _]key|usage limit|has been disabled|overloaded", re.IGNORECASE
)
# Gemini says this of an upload once its 48 hours are over.
EXPIRED_FILE = r"permission to access the file"
# These hold the request's own content, which could say anything.
_ECHOES = (
    "input",
    "failed_generation",
    "instructions",
    "tools",
    "metadata",
    "output",
    "text",
    "id",
    "request_id",
)


@dataclass(frozen=True)
class Refusal:
    """`body` is the decompressed reply, or an error event from inside a stream whose `status` is 200."""

    status: int
    body: bytes

    @cached_property
    def text(self) -> str:
        """Every message, code and parameter in it, one a line. Numbers follow their keys."""
        raw = self.body.decode(errors="replace")
        return "\n".join(_lines(raw, "", _DEEPEST))[:_LONGEST_TEXT]

    def search(self, pattern: str) -> re.Match[str] | None:
        return re.search(pattern, self.text, re.IGNORECASE)

    @property
    def may_be_the_history(self) -> bool:
        """Wording decides the rest, since a history is also refused with 404, 429 and 500."""
        if self.status == 403 and self.search(EXPIRED_FILE):
            return True
        return (
            self.status not in (401, 402, 403, 407)
            and not _POLICY.search(self.text)
            and not _ACCOUNT.search(self.text[:300])
        )


def _lines(value: Any, key: str, depth: int) -> list[str]:
    if not depth:
        return []
    if isinstance(value, str):
        # Gateways put the provider's own error inside theirs, as a string.
        if value.lstrip()[:1] in ("{", "["):
            try:
                return _lines(json.loads(value), key, depth - 1)
            except (ValueError, RecursionError):
                pass
        return [f"param: {value}" if key in ("param", "paths") else value]
    if isinstance(value, dict):
        inner = (
            (name, each)
            for name, each in value.items()
            if name not in _ECHOES or (name == "metadata" and "message" in value)
        )
        return [line for name, each in inner for line in _lines(each, name, depth - 1)]
    if isinstance(value, list):
        if key == "loc":
            return ["param: " + ".".join(map(str, value))]
        return [line for each in value for line in _lines(each, key, depth - 1)]
    return [f"{key}={value}"] if isinstance(value, int) and not isinstance(value, bool) else []
