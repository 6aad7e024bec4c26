"""Reads a provider's error, in any of the shapes that servers and gateways give it."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fairlead.proxy.recovery.wordings import OVER_A_MINUTES_TOKENS, words

_LONGEST_TEXT = 16_000
_DEEPEST = 12
# From 520 on, they are Cloudflare's for an origin that is down or slow, and Anthropic's for an overload.
_PASSING_STATUSES = (402, 407, 408, 429, 503, 504, *range(520, 531))
_STATUS = r"^(?:\w*(?:[cC]ode|[sS]tatus)=)?([45]\d\d)$"
_CODES = {
    429: r"rate.?limit|throttl|resource.exhausted|quota|slow.down",
    503: r"overload|unavailable|not.?ready",
    504: r"timeout|deadline",
    401: r"authentication|unauthori[sz]ed",
    403: r"permission|access.?denied",
    500: r"server.?error|api.?error|internal|stream.?error|upstream",
}
_HTML = re.compile(rb"\s*(<\?xml[^>]*>\s*)?<(!doctype|html|head|body|title|h1)\b", re.IGNORECASE)
# Request ids, counts and positions, which differ between two refusals for one cause.
_INCIDENTAL = re.compile(r"\b[a-zA-Z_-]*+[0-9][a-zA-Z0-9_-]*|[0-9]+")
_CODE = re.compile(r"param: .*|error|[A-Z]+|(?=.*(?:[_\d]|[a-z][A-Z]))[\w.=-]+|", re.ASCII)
# These hold the request's own content, which could say anything.
_ECHOES = words("input failed_generation instructions tools metadata output text id request_id")
# Servers written in Python quote it inside their message, in one of pydantic's two forms.
_ECHO_IN_A_MESSAGE = re.compile(
    r"input_value=.*?(?=, input_type=|$)|'input': .*?(?=, '(?:ctx|url)': |\}, \{'type': '\w+', 'loc'|$)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Refusal:
    """`body` is the decompressed reply, or an error event from inside a stream whose `status` is 200."""

    status: int
    body: bytes
    # Whether the reply has a Retry-After header.
    asks_to_wait: bool = False

    @cached_property
    def text(self) -> str:
        """Every message, code and parameter in it, one a line. Numbers follow their keys."""
        raw = self.body.decode(errors="replace")
        return "\n".join(_lines(raw, "", _DEEPEST))[:_LONGEST_TEXT]

    def search(self, pattern: str) -> re.Match[str] | None:
        return re.search(pattern, self.text, re.IGNORECASE)

    @cached_property
    def message(self) -> str:
        """The line that is meant for a person: the longest, unless that is only a code."""
        if self.is_a_page:
            return "an HTML page"
        return max(self.text.split("\n"), key=lambda line: (not _CODE.fullmatch(line), len(line)))

    @property
    def wording(self) -> str:
        """A hash of what two refusals for one cause have in common."""
        return hashlib.sha256(ascii((self.status, _INCIDENTAL.sub("", self.text))).encode()).hexdigest()[:12]

    @property
    def is_a_page(self) -> bool:
        return _HTML.match(self.body) is not None

    @property
    def is_passing(self) -> bool:
        """Tells a rate limit, an overload or a front end's page by its form. The client waits these out."""
        # No wait gets past a single request that is over a minute's tokens.
        if self.named_status == 413 or self.search(OVER_A_MINUTES_TOKENS):
            return False
        return self.named_status in _PASSING_STATUSES or self.asks_to_wait or self.is_a_page

    @property
    def count_of_errors(self) -> int:
        listed = self.search(r"(\d{1,6}) validation errors?")
        return int(listed[1]) if listed else self.text.count("param: ")

    @cached_property
    def named_status(self) -> int:
        """Its status. An error inside a 200 has the one that it names, or that its code stands for."""
        if self.status >= 400:
            return self.status
        if named := re.search(_STATUS, self.text, re.MULTILINE):
            return int(named[1])
        codes = " ".join(filter(_CODE.fullmatch, self.text.split("\n")))
        return next((status for status, code in _CODES.items() if re.search(code, codes, re.IGNORECASE)), 400)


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
        return [f"param: {value}" if key in ("param", "paths") else _ECHO_IN_A_MESSAGE.sub("", value)]
    if isinstance(value, dict):
        kept = (
            (name, inner)
            for name, inner in value.items()
            if name not in _ECHOES or (name == "metadata" and "message" in value)
        )
        return [line for name, inner in kept for line in _lines(inner, name, depth - 1)]
    if isinstance(value, list):
        if key == "loc":
            return ["param: " + ".".join(map(str, value))]
        return [line for item in value for line in _lines(item, key, depth - 1)]
    return [f"{key}={value}"] if isinstance(value, int) and not isinstance(value, bool) else []
