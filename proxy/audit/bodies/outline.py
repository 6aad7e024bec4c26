"""Finds where a body's fields and messages lie, without decoding them.

It reads one value at a time, so no call holds the interpreter for long. Given the outline of the
conversation's last body, it reads only the messages that follow those which the two share. Those that the
engine has located are only hashed.
"""

import re
import secrets
from array import array
from dataclasses import dataclass, field

import msgspec
import xxhash

from fairlead.proxy.engine.outcome import Originals
from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.jsonio import end_of_value
from fairlead.sanitizers.surrogates import mend_surrogates

Path = tuple[str, ...]

# Agents move their cache marks among the newest messages, so those are read again.
_UNSETTLED = 6
_KEY = re.compile(rb'\s*+("(?:[^"\\]|\\.)*+")\s*+:\s*+', re.DOTALL)
_SPACE = re.compile(rb"\s*+")
_BLANK, _CLOSING = b" ]"


@dataclass(slots=True)
class Outline:
    # With a secret in every hash nobody can craft two messages that pass for one.
    seed: int
    # The start and end of every value but the history, by the keys that lead to it.
    fields: dict[Path, tuple[int, int]] = field(default_factory=dict)
    # None if the body has no list of messages.
    history: Path | None = None
    # Message i is `body[offset + starts[i] : offset + ends[i]]`.
    offset: int = 0
    starts: "array[int]" = field(default_factory=lambda: array("q"))
    ends: "array[int]" = field(default_factory=lambda: array("q"))
    digests: "array[int]" = field(default_factory=lambda: array("Q"))
    # A hash of the history up to its unsettled messages.
    settled: int = 0

    def message(self, body: bytes, index: int) -> memoryview:
        return memoryview(body)[self.offset + self.starts[index] : self.offset + self.ends[index]]

    def digest(self, data: bytes | memoryview) -> int:
        return xxhash.xxh3_64_intdigest(data, self.seed)


def blank_outline() -> Outline:
    return Outline(secrets.randbits(64))


def outline_of(body: bytes, dialect: Dialect, earlier: Outline, located: Originals | None = None) -> Outline:
    """It has the seed of `earlier`. A body that cannot be taken apart is one field, whose path is empty."""
    try:
        try:
            return _Reader(body, body, dialect, earlier, located).read()
        except msgspec.DecodeError:
            # The parser refuses half a character. Mending it moves nothing.
            return _Reader(body, mend_surrogates(body), dialect, earlier, located).read()
    except (ValueError, IndexError, RecursionError):
        return Outline(earlier.seed, {(): (0, len(body))})


class _Reader:
    def __init__(
        self, body: bytes, parsable: bytes, dialect: Dialect, earlier: Outline, located: Originals | None
    ) -> None:
        self._body, self._text = memoryview(body), memoryview(parsable)
        self._dialect, self._earlier, self._found = dialect, earlier, Outline(earlier.seed)
        self._located = located if located and located.data is None else None

    def read(self) -> Outline:
        self._object(self._after_space(0), ())
        return self._found

    def _object(self, at: int, path: Path) -> int:
        """Reads the object that starts there, and returns where it ends."""
        text, found, dialect = self._text, self._found, self._dialect
        while text[at] in b"{," and (key := _KEY.match(text, at + 1)):
            inner, start = (*path, msgspec.json.decode(key[1])), key.end()
            if inner[-1] == dialect.history_key and text[start] == ord("["):
                if found.history:
                    raise ValueError("the body has two histories")
                found.history, end = inner, self._messages(start)
            elif text[start] == ord("{") and any(each[: len(inner)] == inner for each in dialect.nestings):
                end = self._object(start, inner)
            else:
                found.fields[inner] = start, (end := start + end_of_value(text[start:]))
            at = self._after_space(end)
        if text[at] != ord("}"):
            raise ValueError("the body is not an object with fields")
        return at + 1

    def _messages(self, offset: int) -> int:
        body, text, found, earlier = self._body, self._text, self._found, self._earlier
        found.offset, at, count = offset, offset, len(earlier.ends) - _UNSETTLED
        hashed = earlier.starts[count] if count > 0 else 0
        running = xxhash.xxh3_64(body[offset : offset + hashed], found.seed)
        if hashed and running.intdigest() == earlier.settled:
            found.starts, found.ends = earlier.starts[:count], earlier.ends[:count]
            found.digests, at = earlier.digests[:count], self._after_space(offset + earlier.ends[count - 1])
        elif text[first := self._after_space(offset + 1)] == _CLOSING:
            return first + 1
        if (located := self._located) and located.offset == offset:
            known, history = len(found.ends), body[offset:]
            found.starts.extend(starts := located.starts[known:])
            found.ends.extend(ends := located.ends[known:])
            found.digests.extend([found.digest(history[each]) for each in map(slice, starts, ends)])
            at = self._after_space(offset + found.ends[-1])
        while text[at] != _CLOSING:
            start = self._after_space(at + 1)
            end = start + end_of_value(text[start:])
            found.starts.append(start - offset)
            found.ends.append(end - offset)
            found.digests.append(xxhash.xxh3_64_intdigest(body[start:end], found.seed))
            at = end if text[end] > _BLANK else self._after_space(end)
        if (count := len(found.ends) - _UNSETTLED) > 0:
            if found.starts[count] < hashed:
                running.reset()
                hashed = 0
            running.update(body[offset + hashed : offset + found.starts[count]])
            found.settled = running.intdigest()
        return at + 1

    def _after_space(self, at: int) -> int:
        if self._text[at] > _BLANK:
            return at
        return _SPACE.match(self._text, at).end()  # type: ignore[union-attr]
