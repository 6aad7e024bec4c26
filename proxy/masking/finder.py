"""Recognises the secrets in one text: the operator's own, those of a known format, and marked ones.

Kingfisher's rules know the formats. Its validators never run.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

import re2
from kingfisher_sdk import Rules, Scanner

from fairlead.proxy.masking.documents import LITERAL, escaped, unescaped
from fairlead.proxy.masking.known import PREFIX, Search, kind_named, spellings
from fairlead.proxy.masking.looks import Finding, could_be_secret, kind_of_setting, marked, reads_as_words
from fairlead.proxy.masking.marks import RE2_MEMORY, linear, marked_in
from fairlead.proxy.policy import SHORTEST_SECRET, SecretSources

_LONGEST_VALUE = 4096
# No format is shorter, nor any mark together with its value.
_SHORTEST_TEXT = 10
_A_NAME = re.compile(rb"[\w.-]{1,18}")
_ESCAPES = re.compile(rb'(?:\\[nrt"\\/])++')
_NUMBERED_ESCAPES = re.compile(rb"(?:\\u[0-9a-fA-F]{4})++")

# The scanner hides what is only half of a credential. These halves are the secret ones.
_SECRET_HALF = re.compile(r"secret-access-key|api-secret|passphrase|security-token")
# Fairlead finds a URL's or a command's password itself, and the model may as well see the rest.
_NOT_WANTED = re.compile(
    r"client-id|public-key|pub-(api-)?key|credential-uri|connection-string|^curl-|aws-access-token"
)
_ANY_FORTY_LETTERS, _OF_AWS = "aws-secret-access-key", re.compile(rb"(?i)aws|AKIA|ASIA|secret_?access_?key")

# A rule for a token that stands by itself starts with letters, and says nothing of the text round it.
_OPENS_A_TOKEN = re.compile(r"(?:\(\?i\))?(?:\\b|\((?:\?:)?)*\w")
_READS_CONTEXT = re.compile(r"""\\[sS]|\.[|*{]|://|["' ]|\(\?P""")
# How such a rule asks for a space or a quote after the token.
_BOUNDARIES = re.compile(r"\\b|\(\?:(?:\\\\\?)?\[[^]]*\]\|[^()]*\)$")
_ESCAPE_ENDS = re.compile(rb"(?:%[0-9A-Fa-f]{2}|\\[nrt]|\\[ux][0-9A-Fa-f]{2,4}|\[[\d;]*m|\s-\w)\Z")
_HAS_A_PREFIX = re.compile(rb"[A-Za-z0-9]{2,8}[_-]")
# The rule for a JWT takes slashes, and so runs on into a path or an escaped line.
_AFTER_A_JWT = re.compile(rb"(?:/[a-z]{3,30}){1,5}\Z|\\[nrt].*")

_ARMOUR = re.compile(rb"-----BEGIN[ A-Z0-9_-]{0,100}PRIVATE KEY(?: BLOCK)?-----")
_LINE_BREAK = re.compile(rb"\n|\\++n")
# A line's first "+" may be a diff's, so it is left out.
_BASE64 = re.compile(rb"[A-Za-z0-9/][A-Za-z0-9+/=]{7,}")
_NO_WORD = re.compile(rb"[0-9=]|[a-z][A-Z]")
# The width of a line of a key's body, at the least, and how many lines of headers may come before those.
_FULL_LINE, _HEADER_LINES = 40, 6


class Finder:
    def __init__(self, sources: SecretSources) -> None:
        self._patterns, self._formats = sources.patterns, formats(sources.cache_dir)
        self.allowed = {line for value in sources.allowed for line in (value, *key_lines(value))}
        self._listed = {
            spelt: Finding(line, name or ("listed-value" if line == value else "private-key"), name)
            for value, name in reversed(sources.known)
            for line in list(key_lines(value)) or [value]
            for spelt in spellings(line)
        }
        self._search = Search(self._listed)

    def passes_over(self, text: bytes) -> bool:
        """Tells at a glance that a role, a type or a tool's name holds nothing to recognise."""
        return not self._patterns and bool(_A_NAME.fullmatch(text)) and not self._search.within(text)

    def secrets_in(self, text: bytes, key: str, on_candidate: Callable[[], None]) -> list[Finding]:
        """Lists the findings, the surest first. `key` is the text's own key in a tool's data.

        `on_candidate` is called before each place is looked at closely, which is where the time goes.
        """
        return [
            finding._replace(kind=kind_named(finding.kind))
            for finding in self._candidates(text, key.encode(errors="replace"), on_candidate)
            if len(finding.value) >= SHORTEST_SECRET
            and PREFIX not in finding.value
            and finding.value not in self.allowed
        ]

    def _candidates(self, text: bytes, key: bytes, on_candidate: Callable[[], None]) -> Iterator[Finding]:
        for spelt, _, _ in self._search.within(text):
            yield self._listed[spelt]
        for kind, pattern in self._patterns:
            for found in linear(pattern.encode()).finditer(text):
                on_candidate()
                yield Finding(found[1 if found.re.groups else 0] or b"", kind)
        if len(text) >= _SHORTEST_TEXT:
            plain = _with_lines_unescaped(text)
            for finding in (*self._formats.found_in(plain), *marked_in(plain, on_candidate)):
                yield from _as_it_stands(finding, plain, text)
        if key and len(text) <= _LONGEST_VALUE and (key_kind := kind_of_setting(key, text, "quoted")):
            yield marked(text, key_kind, key, 0)


finder_for = lru_cache(16)(Finder)


def _with_lines_unescaped(text: bytes) -> bytes:
    """Undoes the escapes of a file that a tool printed as JSON, where a line's end is two more letters."""
    if b"\\n" not in text and b'\\"' not in text:
        return text

    def is_json(line: bytes) -> bool:
        return line.count(b"\\n") > 1 or (b'":' in line and (b"\\n" in line or line.count(b'\\"') > 1))

    def set_apart(literal: re.Match[bytes]) -> bytes:
        return b'"\n%s\n"' % literal[1] if b"\\n" in literal[1] else literal[0]

    def plain(line: bytes) -> bytes:
        return _ESCAPES.sub(lambda found: unescaped(found[0]), LITERAL.sub(set_apart, line))

    return b"\n".join([plain(line) if is_json(line) else line for line in text.split(b"\n")])


def _as_it_stands(finding: Finding, plain: bytes, text: bytes) -> Iterator[Finding]:
    """Turns what was found in the unescaped text into findings in the text itself."""
    value = finding.value
    if finding.word_at is not None and plain is not text:
        # A word has no escapes, so it is the same occurrence in both.
        rest = text.split(value, plain.count(value, 0, finding.word_at) + 1)[-1]
        at = len(text) - len(rest) - len(value)
        finding = finding._replace(word_at=at if text.startswith(value, at) else None)
    yield finding
    # Encoders differ in which characters they write by number, so those escapes stay as they were found.
    if (meant := _NUMBERED_ESCAPES.sub(lambda found: unescaped(found[0]), value)) != value:
        yield finding._replace(value=meant)
        yield finding._replace(value=escaped(value).replace(b"\\\\u", b"\\u"))


class Formats:
    def __init__(self, cache_dir: str | None) -> None:
        """Compiling the rules takes seconds, and loading them from `cache_dir` a tenth of that."""
        rules = Rules(cache_dir=cache_dir)
        self._scanner = Scanner(rules, base64=False)
        patterns = [rules.detail(rule["id"])["pattern"] for rule in rules.metadata() if rule["visible"]]
        self._tokens = [
            f"(?:{bare})".encode()
            for bare in (_BOUNDARIES.sub("", pattern) for pattern in patterns)
            if _OPENS_A_TOKEN.match(bare) and not _READS_CONTEXT.search(bare)
        ]
        self._options = re2.Options()
        self._options.max_mem = RE2_MEMORY
        self._options.longest_match = self._options.never_capture = True
        self._token_set = re2.Set.SearchSet(self._options)
        for token in self._tokens:
            self._token_set.Add(token)
        self._token_set.Compile()

    def _tokens_in(self, text: bytes) -> list[bytes]:
        """Asks first which formats are there. One pattern for all is slow to find a token's start."""
        if not (numbers := self._token_set.Match(text)):
            return []
        pattern = re2.compile(b"|".join([self._tokens[number] for number in numbers]), self._options)
        re2.purge()  # Its cache would keep the memory of each combination.
        return [found[0] for found in pattern.finditer(text) if _stands_apart(found, text)]

    def found_in(self, text: bytes) -> Iterator[Finding]:
        if b"PRIVATE KEY" in text:
            yield from (Finding(line, "private-key") for line in key_lines(text))
        # Most rules miss a token beside a full stop or a bracket, so each is shown again on its own line.
        alone = self._tokens_in(text)
        # NULs would have the scanner read the text as UTF-16.
        shown = b"\n\n".join([text, *dict.fromkeys(alone)]).replace(b"\0", b" ")
        for found in self._scanner.scan(shown):
            kind = re.sub(r"^(betterleaks\.|.*/)|\.\d+$", "", found.rule_id)
            value = found.secret.encode().strip(b"\"'")
            if kind == "jwt":
                value = _AFTER_A_JWT.sub(b"", value)
            if _counts(kind, found.visible, value, text):
                yield Finding(value, kind)


formats = cache(Formats)


def _stands_apart(token: Any, text: bytes) -> bool:
    """Tells a token from a stretch of base64 or of a long name that happens to have its shape."""
    before, after = text[max(token.start() - 16, 0) : token.start()], text[token.end() : token.end() + 1]
    is_glued = after.isalnum() or (before[-1:].isalnum() and not _ESCAPE_ENDS.search(before))
    return not reads_as_words(token[0]) and (not is_glued or bool(_HAS_A_PREFIX.match(token[0])))


def _counts(kind: str, is_visible: bool, value: bytes, text: bytes) -> bool:
    # Some rules match a whole key or file of credentials, whose secrets are found one by one.
    is_a_file = kind == "private-key" or value.startswith(b"{") or b"\n" in value
    if is_a_file or _NOT_WANTED.search(kind) or not could_be_secret(value) or reads_as_words(value):
        return False
    if kind == _ANY_FORTY_LETTERS:
        at = text.find(value)
        return bool(_OF_AWS.search(text, max(at - 200, 0), at))
    return bool(is_visible or _SECRET_HALF.search(kind))


def key_lines(text: bytes) -> Iterator[bytes]:
    """Yields the lines of base64 of any private keys in the text, whole or cut short.

    Each is a secret of its own. The model then sees what stands between them (line numbers, a diff's signs,
    indents or escapes), and can write the key again in another layout.
    """
    for key in _ARMOUR.split(text)[1:]:
        has_begun = False
        for number, line in enumerate(_LINE_BREAK.split(key.partition(b"-----END")[0])):
            runs = _BASE64.findall(line)
            if full := [run for run in runs if len(run) >= _FULL_LINE and not reads_as_words(run)]:
                has_begun = True
                yield from full
                if len(full) > 1:  # Spaces took the place of line breaks, so the short last line is here.
                    yield runs[-1]
            elif has_begun or number > _HEADER_LINES:
                if has_begun and runs and _NO_WORD.search(runs[-1]):
                    yield runs[-1]
                break
