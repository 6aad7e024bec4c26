"""Recognises the secrets in one text: the operator's own, those of a known format, and marked ones."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

from fairlead.proxy.masking.documents import escaped, unescaped
from fairlead.proxy.masking.formats import formats, key_lines, linear
from fairlead.proxy.masking.known import PREFIX, Search, kind_named, spellings
from fairlead.proxy.masking.looks import Finding, kind_of_setting, marked
from fairlead.proxy.masking.marks import marked_in
from fairlead.proxy.policy import SHORTEST_SECRET, SecretSources

_LONGEST_VALUE = 4096
# No format is shorter, nor any mark together with its value.
_SHORTEST_TEXT = 10
_A_NAME = re.compile(rb"[\w.-]{1,18}")
_ESCAPES = re.compile(rb'(?:\\[nrt"\\/])++')
_NUMBERED_ESCAPES = re.compile(rb"(?:\\u[0-9a-fA-F]{4})++")
_LITERAL = re.compile(rb'"((?:[^"\\]++|\\.)*+)"?')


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
        return _ESCAPES.sub(lambda found: unescaped(found[0]), _LITERAL.sub(set_apart, line))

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
