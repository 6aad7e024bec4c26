"""Reads a provider's error in any shape, and tells its own words from what it quotes of the request."""

import hashlib
import html
import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from fairlead.proxy.recovery.wordings import OVER_A_MINUTES_TOKENS, words
from fairlead.sanitizers.rules import RULES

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

_LONGEST_LOGGED = 500
_GONE = "…"
_RUN = 3
_PUNCTUATION = bytes(byte for byte in range(128) if not chr(byte).isalnum())
_QUOTED = re.compile(
    r"""(?<!\w)'[^']*'?|"[^"]*"?|`[^`]*`?|<(?![ =])[^>]*>?|\{.*|“[^”]*”?|‘[^’]*’?|「[^」]*」?"""
)
_NAME = re.compile(r".[\w.\[\]/+^$-]{1,48}.", re.ASCII)
_LIKE_A_KEY = re.compile(
    r"\S*(\*\*\*|://|\\x|(?=[\w+/=-]{20})[\w+/=-]*[0-9]|\b(sk|pk|gsk|xai|hf|fl)[-_]|AIza|AKIA)\S*", re.ASCII
)
# An index in a path, a word, or a run of another script.
_WORD = re.compile(r"(?P<index>(?<=[a-z][.\[])\d{1,4}\b)|[\wÀ-ɏ]+|[^\0-ɏ…“”‘’「」]+", re.ASCII)
# The APIs' own words, as the errors that the rules declare use them.
_API_WORDS = frozenset(re.findall(r"\w+", " ".join(error for rule in RULES for error in rule.errors).lower()))
_ERROR_WORDS = _API_WORDS | words(
    "access account again allowed api available bad billing body busy capacity completion context decoding "
    "denied exceeded exceeds filter flagged however incorrect internal key large later limit long minute "
    "moderation near overloaded per policy prompt provider quota rate reached read reduce requested "
    "resulted retry server service timeout token tokens too try unauthorized unavailable window "
    "you your"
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


class RequestText:
    """Finds quotes of a request, which may be cut short, escaped or in another letter case.

    So both texts are compared squashed: without escapes, case, spaces and punctuation.
    """

    def __init__(self, body: bytes, fields: Collection[str] = ()) -> None:
        """`fields` are the names of the request's own settings."""
        self._body, self._fields = body.lower(), {name.lower() for name in fields}
        self._squashed = _squashed(body.decode(errors="replace"))

    def _holds(self, text: str) -> bool:
        return _squashed(text) in self._squashed

    def _is_structure(self, word: str) -> bool:
        """Whether the word is a setting, a type, a role or the model, which are not the user's words."""
        name = re.escape(word.lower().encode(errors="replace"))
        return word.lower() in self._fields or bool(
            re.search(rb'"(type|role|model)": ?"%s"' % name, self._body)
        )

    def removed_from(self, error: str) -> str:
        """Returns the error without its links, and without the request's names and texts."""

        def without_name(found: re.Match[str]) -> str:
            name = found[0].lower()
            is_own = f'"{name}"'.encode(errors="replace") in self._body and name not in _API_WORDS
            return "" if is_own and not self._is_structure(name) else found[0]

        def without_text(found: re.Match[str]) -> str:
            text, before = found[0].strip("'\"`: "), found.string[: found.start()].rpartition("\n")[2]
            is_prose = " " in text or not text.isascii()
            # If the words before it are in the request too, the history only quotes this same error.
            return "" if is_prose and self._holds(text[:60]) and not self._holds(before) else found[0]

        error = _QUOTED.sub(without_text, re.sub(r"https?://\S+", "", error))
        error = re.sub(r": (?:(?!: ).)+", without_text, error)
        # A plain word is a name only in quotes, or where the error calls it one.
        names = (
            r"""(?<=['"`])[\w.-]+(?=['"`])|(?<=tool )[\w.-]*\w|(?<=function )[\w.-]*\w|\b\w+\.[a-z]{2,4}\b"""
        )
        error = re.sub(names, without_name, error)
        return re.sub(r"\b\w+?(?:[_-]|[a-z][A-Z])[\w-]*", without_name, error)

    def loggable(self, message: str, credentials: Iterable[str]) -> str:
        """Keeps of a message only the words that are shown to be neither content nor a credential."""
        for credential in filter(None, credentials):
            message = message.replace(credential, _GONE)
        text = _unescaped(html.unescape(unquote(message[:_LONGEST_LOGGED]))).encode(errors="replace").decode()
        text = _LIKE_A_KEY.sub(_GONE, " ".join(text.split()))
        # The provider may quote what it stores or has decoded, so only a name may stay in quotes.
        text = _QUOTED.sub(lambda quote: quote[0] if _NAME.fullmatch(quote[0]) else f"'{_GONE}'", text)
        found = list(_WORD.finditer(text))
        gone = {word for word in found if not word["index"] and self._may_be_content(word[0])}
        for run in zip(*(found[start:] for start in range(_RUN)), strict=False):
            phrase = text[run[0].start() : run[-1].end()]
            if phrase.count(" ") >= _RUN - 1 and self._holds(phrase):
                gone.update(run)
        for word in reversed(found):
            if word in gone:
                text = text[: word.start()] + _GONE + text[word.end() :]
        return re.sub(f"{_GONE}( ?{_GONE})+", _GONE, text)

    def _may_be_content(self, word: str) -> bool:
        if not word.isascii():
            # Some scripts put no space between a quote and the words around it.
            pieces = [word[start : start + _RUN] for start in range(max(1, len(word) - _RUN + 1))]
            return max(word) > "\uffff" or any(map(self._holds, pieces))
        is_known = len(word) < _RUN or word.lower() in _ERROR_WORDS
        return not is_known and self._holds(word) and not self._is_structure(word)


def _unescaped(text: str) -> str:
    text = re.sub(r"\\\\*[nrt]", " ", text)
    if "\\u" not in text:
        return text
    # A call's arguments are JSON inside JSON, so their escapes are doubled.
    single = re.sub(r"\\\\+(?=u[0-9a-fA-F]{4})", r"\\", text)
    return single.encode("raw_unicode_escape").decode("raw_unicode_escape", "replace")


def _squashed(text: str) -> bytes:
    return _unescaped(text).casefold().encode(errors="replace").translate(None, _PUNCTUATION)
