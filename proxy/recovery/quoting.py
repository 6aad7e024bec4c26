"""Tells a provider's own words from what its error quotes of the request.

A quote may be cut short, escaped or in another letter case. So both texts are compared squashed: without
escapes, case, spaces and punctuation.
"""

import html
import re
from collections.abc import Collection, Iterable
from urllib.parse import unquote

from fairlead.proxy.recovery.wordings import words
from fairlead.sanitizers.rules import RULES

_LONGEST = 500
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


class RequestText:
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
        text = _unescaped(html.unescape(unquote(message[:_LONGEST]))).encode(errors="replace").decode()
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
