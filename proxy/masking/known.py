"""A secret, its placeholder, and the set of secrets that are known for one caller.

A placeholder is FLSECRET_, the secret's kind, and a keyed hash. JSON, shells and URLs take it as it is.
"""

import base64
import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import quote

from fairlead.proxy.masking.documents import escaped, may_hide

PREFIX = b"FLSECRET_"
KIND_CHARS, HASH_DIGITS = 40, 16
# A placeholder, or what a model makes of one that it copies wrongly.
PLACEHOLDER = re.compile(
    rb"%s(?:[a-z0-9-]{1,%d}_[0-9a-f]{%d}|(?:(?!FLS)[\w-]){0,48}?[0-9a-fA-F]{8}[0-9a-zA-Z]{0,8})"
    % (PREFIX, KIND_CHARS, HASH_DIGITS)
)
# A value that stands in a text, with its start and its end.
Hit = tuple[bytes, int, int]
# The most that one request may hold, and that are remembered for one caller.
MAX_SECRETS = 10_000
# A shorter value in base64 is too likely to stand in other base64.
_SHORTEST_IN_BASE64 = 9
# What marks a word that is known to be a secret, and what shows that it is only part of a longer name.
_GIVEN_TO_A_NAME = re.compile(
    rb"""(?i)(?:pass(?:word|wd|phrase)?|pwd?|secret|key)["'`*\]]{0,3} ?(?:=>|:=|[=:(]|is)[ "'`*\\]{0,4}\Z"""
)
_GOES_ON = re.compile(rb"[\w(/]|[.-]\w")


def kind_named(name: str) -> str:
    """Spells a rule's or a variable's name in the letters that a placeholder may hold."""
    return re.sub("[^a-z0-9]+", "-", name.lower())[:KIND_CHARS].strip("-") or "secret"


def key_for(master: str, caller: str) -> bytes:
    """Gives each caller a key of its own, so that none can test a guess against another's placeholder."""
    return hashlib.blake2b(f"placeholders\0{master}\0{caller}".encode(errors="replace")).digest()


@dataclass(frozen=True)
class Secret:
    value: bytes = field(repr=False)
    kind: str
    # What marked it, such as DB_PASSWORD, if anything did.
    name: str
    # A word is masked only where something marks it. Any other secret is hunted everywhere.
    is_word: bool
    # The key of its placeholders. It stays with the secret when a login's token is renewed.
    key: bytes = field(repr=False)

    @property
    def placeholder(self) -> bytes:
        return self.placeholders[self.value]

    @property
    def label(self) -> str:
        return self.name or self.kind

    @cached_property
    def placeholders(self) -> dict[bytes, bytes]:
        """Gives each spelling a placeholder of its own, so that it is restored as it stood."""
        digests = {
            spelt: hashlib.blake2b(spelt, key=self.key, digest_size=HASH_DIGITS // 2).hexdigest()
            for spelt in spellings(self.value)
        }
        return {spelt: PREFIX + f"{self.kind}_{digest}".encode() for spelt, digest in digests.items()}


def spellings(value: bytes) -> list[bytes]:
    """Lists the value as it is, in a URL, in base64, and in the JSON of most encoders, PHP's and Go's."""
    plain, in_ascii = escaped(value), json.dumps(value.decode(errors="replace"))[1:-1].encode()
    for_html = re.sub(b"[&<>]", lambda found: b"\\u%04x" % found[0][0], plain)
    ways = [value, plain, in_ascii, in_ascii.replace(b"/", b"\\/"), for_html, quote(value, safe="").encode()]
    if len(value) >= _SHORTEST_IN_BASE64:
        ways += [base64.b64encode(value), base64.b64encode(value + b"\n")]
    return list(dict.fromkeys(ways))


class Search:
    """Finds any number of values in one pass. Where two overlap, the first and then the longest counts."""

    def __init__(self, values: Iterable[bytes]) -> None:
        from ahocorasick_rs import BytesAhoCorasick, MatchKind

        self._values = list(values)
        self._automaton = BytesAhoCorasick(self._values, MatchKind.LeftmostLongest)

    def within(self, text: bytes) -> list[Hit]:
        found = self._automaton.find_matches_as_indexes(text) if self._values else ()
        return [(self._values[index], start, end) for index, start, end in found]


class Known:
    """A set of secrets that never changes, with the indexes that masking and restoring need."""

    def __init__(self, secrets: Iterable[Secret] = ()) -> None:
        self.secrets = {secret.value: secret for secret in secrets}

    def __reduce__(self) -> tuple[object, ...]:
        return Known, (list(self.secrets.values()),)  # A worker process makes the indexes anew.

    def plus(self, secrets: Iterable[Secret]) -> "Known":
        new = [secret for secret in secrets if self.secrets.get(secret.value) != secret]
        return Known([*self.secrets.values(), *new]) if new else self

    @cached_property
    def version(self) -> bytes:
        """Is the same for equal sets, in every process."""
        names = sorted(b"%s %d" % (secret.placeholder, secret.is_word) for secret in self.secrets.values())
        return hashlib.blake2b(b"".join(names), digest_size=16).digest()

    @cached_property
    def by_placeholder(self) -> dict[bytes, tuple[bytes, Secret]]:
        """Maps a placeholder to the spelling that it stands for, and its secret."""
        return {
            placeholder: (spelt, secret)
            for secret in self.secrets.values()
            for spelt, placeholder in secret.placeholders.items()
        }

    @cached_property
    def hunted(self) -> dict[bytes, Secret]:
        """Maps each spelling that is masked wherever it stands to its secret."""
        own = {value: secret for value, secret in sorted(self.secrets.items()) if not secret.is_word}
        return {spelt: secret for secret in own.values() for spelt in secret.placeholders} | own

    @cached_property
    def search(self) -> Search:
        return Search(self.hunted)

    def words_in(self, text: bytes) -> list[Hit]:
        """Lists the known words that follow a name such as "password", even in a program or a sentence.

        That is too weak a mark for a new word, but it is where the model puts a word's placeholder.
        """
        return [
            (word, start, end)
            for word, start, end in self._words.within(text)
            if _GIVEN_TO_A_NAME.search(text, max(start - 24, 0), start) and not _GOES_ON.match(text, end)
        ]

    @cached_property
    def _words(self) -> Search:
        return Search(value for value, secret in self.secrets.items() if secret.is_word)

    def may_be_in(self, raw: bytes) -> bool:
        """Looks at JSON without decoding it, so that one more secret costs no reading of the history."""
        if not self.secrets:
            return False
        return not self._giveaways or may_hide(raw) or bool(self._giveaways.within(raw))

    @cached_property
    def _giveaways(self) -> Search | None:
        """Searches for each value's longest run of letters and digits, which JSON leaves as it is."""
        runs = {max(re.split(rb"[^A-Za-z0-9]+", value), key=len) for value in (*self.hunted, *self.secrets)}
        return Search(runs) if all(runs) else None
