"""The one framer: it turns a reply's bytes into events, shows them to observers, and writes them back.

A reply is server-sent events, a JSON array whose elements arrive one by one, AWS's binary frames, or one
JSON value. Most chunks are whole server-sent events that no observer wants, and those are never parsed.
"""

import base64
import re
import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from fairlead.sanitizers.jsonio import Object, decode, encode, split_object

AWS_STREAM = "application/vnd.amazon.eventstream"
LARGEST_EVENT = 64 << 20
# Of a longer event that is only watched, only the ends are kept: its type comes first and its usage last.
_KEPT_START, _KEPT_END = 1 << 16, 1 << 19
_BLANK_LINES = (b"\n\n", b"\r\n\r\n", b"\n\r\n", b"\r\r")
_AWS_EXCEPTION = b"\x0d:message-type\x07\0\x09exception\x0f:exception-type\x07\0\x19modelStreamErrorException"


class Unframed(ValueError):
    """The reply is not framed as it says, or one of its events is too large to hold."""


class Event(NamedTuple):
    # The event's JSON. It is empty in a comment.
    data: bytes
    # The type that the framing gives it.
    name: str = ""
    # Whether the framing says that it is an error.
    is_error: bool = False
    # Its bytes as they came.
    raw: bytes = b""
    # What the framing needs to write it again.
    before: bytes = b""
    after: bytes = b""
    # Whether it is all of a reply that is not streamed.
    is_whole: bool = False
    is_edited: bool = False

    def with_data(self, data: bytes) -> "Event":
        return self if data == self.data else self._replace(data=data, is_edited=True)

    def as_error(self, name: str, data: bytes) -> "Event":
        """Returns an error in this event's framing. `name` is that of a server-sent event that needs one."""
        before, after = self.before, self.after
        if b"\x0d:message-type" in before:
            before, after = _AWS_EXCEPTION, b""
            error = decode(data)
            data = encode(error.get("error", error))
        elif before.strip(b", \t\r\n"):
            before, after = (b"event: %s\ndata: " % name.encode() if name else b"data: "), b"\n\n"
        return Event(data, name, True, self.raw, before, after, is_edited=True)

    def decoded(self) -> Object | None:
        """Returns the data if it is a JSON object."""
        try:
            value = decode(self.data)
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None


class Observer:
    """Sees each event of one reply. It may change, add and hold back events only if it `edits`."""

    edits = False

    def wants(self, data: bytes) -> bool:
        """Whether any event in these bytes could matter to it."""
        return True

    def see(self, event: Event) -> list[Event]:
        """Returns the events that go on in this one's place."""
        return [event]

    def end(self) -> list[Event]:
        """Returns the events that it still holds when the reply ends."""
        return []

    def notes(self) -> list[str]:
        """Returns what the request's record should say of this reply."""
        return []


class Framer:
    """Takes a reply's plain bytes in any chunks. What it returns is of use only if an observer edits."""

    def __init__(self, content_type: str, observers: Sequence[Observer]) -> None:
        self._is_aws, self._observers = content_type.lower().startswith(AWS_STREAM), observers
        self.edits = any(observer.edits for observer in observers)
        self._format: _Format | None = None
        # The start of an event whose end has not come.
        self.pending = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """Returns what may be relayed now. Raises Unframed."""
        if self._format is None:
            # Some servers send blanks while the model thinks.
            if not (first_byte := chunk.lstrip()[:1]):
                return chunk
            self._format = _format_of(first_byte, self._is_aws)
        if not self.pending and self._format.ends_an_event(chunk):
            for observer in self._observers:
                if observer.wants(chunk):
                    break
            else:
                return chunk
        events, start = [], 0
        for end in self._format.ends(chunk, self.pending):
            events.append(self._format.read(self._take(chunk[start:end])))
            start = end
        self._hold(chunk[start:])
        for observer in self._observers:
            events = _shown(observer, events)
        return self._format.write(events) if self.edits else b""

    def end(self) -> bytes:
        """Returns all that is still held. Raises Unframed."""
        self._format = self._format or _Format()
        last = self._format.read(self._take(b""))
        events, trailer = ([last], b"") if last.data else ([], last.raw)
        for observer in self._observers:
            events = _shown(observer, events) + observer.end()
        return self._format.write(events) + trailer if self.edits else b""

    def _hold(self, data: bytes) -> None:
        size = len(self.pending) + len(data)
        if size > 2 * _KEPT_END and not (self.edits or self._is_aws):
            self.pending += data[:_KEPT_START]
            data = data[max(_KEPT_START, len(data) - _KEPT_END) :]
            del self.pending[_KEPT_START : len(self.pending) + len(data) - _KEPT_END]
        elif size > LARGEST_EVENT:
            raise Unframed(f"an event is larger than {LARGEST_EVENT} bytes")
        self.pending += data

    def _take(self, rest: bytes) -> bytes:
        """Returns the event that these bytes complete."""
        raw = b"".join((self.pending, rest))
        self.pending.clear()
        return raw


def _shown(observer: Observer, events: list[Event]) -> list[Event]:
    return [result for event in events for result in observer.see(event)]


class _Format:
    """One way to frame events. This one has a single event, which ends with the reply."""

    def ends_an_event(self, chunk: bytes) -> bool:
        """Whether a chunk that starts with an event also ends with one, and may be searched as text."""
        return False

    def ends(self, chunk: bytes, pending: bytearray) -> list[int]:
        """Returns the offsets in the chunk at which events end."""
        return []

    def read(self, raw: bytes) -> Event:
        return Event(raw, raw=raw, is_whole=True)

    def write(self, events: list[Event]) -> bytes:
        return b"".join([self._written(event) if event.is_edited else event.raw for event in events])

    def _written(self, event: Event) -> bytes:
        return event.before + event.data + event.after


def _format_of(first_byte: bytes, is_aws: bool) -> _Format:
    """Servers stream under any content type or none, so the first byte decides."""
    if is_aws and first_byte < b"\4":
        return _AwsFrames()
    return {b"{": _Format, b"[": _JsonArray}.get(first_byte, _ServerSentEvents)()


_EVENT_NAME = re.compile(rb"(?:\A|[\r\n])event: ?([^\r\n]*+)[\r\n]")


def event_name(raw: bytes | bytearray) -> str:
    """Returns the name of a server-sent event, of which the start is enough."""
    named = _EVENT_NAME.search(raw)
    return named[1].decode(errors="replace").strip() if named else ""


class _ServerSentEvents(_Format):
    _BLANK_LINE = re.compile(rb"\r\n\r\n|\n\r?\n|\r\r")
    # llama.cpp has sent its errors in a field of their own.
    _DATA = re.compile(rb"(?<![^\r\n])(data|error): ?([^\r\n]*+(?:(?:\r\n?|\n)data:[^\r\n]*+)*+)")
    _NEXT_LINE = re.compile(rb"(?:\r\n?|\n)data:")
    # Most streams have no CR and one line of data for each event. These read them many times as fast, which
    # matters where events repeat all the request's tools.
    _PLAIN_BLANK_LINE = re.compile(rb"\n\n")
    _PLAIN_EVENT = re.compile(rb"(?:event:.*+\n)?(data): ?(.*+)\n\n")

    def ends_an_event(self, chunk: bytes) -> bool:
        return chunk.endswith(_BLANK_LINES)

    def ends(self, chunk: bytes, pending: bytearray) -> list[int]:
        overlap = bytes(pending[-3:]) if pending.endswith((b"\r", b"\n")) else b""
        text = overlap + chunk
        blank_line = self._BLANK_LINE if b"\r" in text else self._PLAIN_BLANK_LINE
        return [found.end() - len(overlap) for found in blank_line.finditer(text)]

    def read(self, raw: bytes) -> Event:
        plain = b"\r" not in raw and self._PLAIN_EVENT.fullmatch(raw)
        field = plain or self._DATA.search(raw)
        if not field:
            # Gemini ends a stream that fails with bare JSON.
            return Event(raw if raw.lstrip().startswith(b"{") else b"", raw=raw)
        before, after = raw[: field.start(2)], raw[field.end(2) :]
        name = event_name(before + after)
        is_error = field[1] == b"error" or name == "error"
        data = field[2] if plain else self._NEXT_LINE.sub(b" ", field[2])
        return Event(data, name, is_error, raw, before, after)

    def write(self, events: list[Event]) -> bytes:
        pieces = [self._written(event) if event.is_edited else event.raw for event in events]
        # The reply's last event may lack its blank line, and what was held comes after it.
        ended = [piece if piece.endswith(_BLANK_LINES) else piece + b"\n\n" for piece in pieces[:-1]]
        return b"".join(ended + pieces[-1:])


class _JsonArray(_Format):
    """Gemini's stream without `alt=sse`."""

    # A bracket, or a string. The group matches where the chunk ends inside the string.
    _TOKEN = re.compile(rb'[][{}]|"(?:[^"\\]++|\\.)*+(?:"|(\\?)\Z)', re.DOTALL)

    def __init__(self) -> None:
        self._depth, self._has_written = 0, False
        # What puts the next chunk back inside the string in which the last one ended.
        self._reopening = b""

    def ends(self, chunk: bytes, pending: bytearray) -> list[int]:
        ends, reopening, self._reopening = [], self._reopening, b""
        for token in self._TOKEN.finditer(reopening + chunk):
            if token[1] is not None:
                self._reopening = b'"' + token[1]
            elif token[0] in (b"[", b"{"):
                self._depth += 1
            elif token[0] in (b"]", b"}"):
                self._depth -= 1
            if (self._depth, token[0]) in ((1, b"["), (1, b"}")):
                ends.append(token.end() - len(reopening))
        return ends

    def read(self, raw: bytes) -> Event:
        element = raw.lstrip(b", \t\r\n")
        if not element.startswith(b"{"):
            return Event(b"", raw=raw)
        return Event(element, raw=raw, before=raw.removesuffix(element))

    def write(self, events: list[Event]) -> bytes:
        """Observers add and drop elements, so each comma is placed anew."""
        pieces = []
        for event in events:
            gap = event.before
            if not event.data:
                gap = event.raw
            elif not self._has_written:
                gap, self._has_written = gap.replace(b",", b""), True
            elif b"," not in gap:
                gap = b"," + gap
            pieces += [gap, event.data]
        return b"".join(pieces)


class _AwsFrames(_Format):
    """A frame is its length, its headers' length, a checksum, the headers, the payload and a checksum."""

    _PRELUDE, _CHECKSUM = 12, 4
    _EXCEPTION = re.compile(rb"(?:\x0f:exception-type|\x0b:error-code)\x07..([A-Za-z]+)", re.DOTALL)

    def ends(self, chunk: bytes, pending: bytearray) -> list[int]:
        ends, start, prefix = [], -len(pending), (bytes(pending[:4]) + chunk[:4])[:4]
        while len(prefix) == 4:
            length = int.from_bytes(prefix)
            if length < self._PRELUDE + self._CHECKSUM:
                raise Unframed("a frame is shorter than its own prelude")
            start += length
            if start > len(chunk):
                break
            ends.append(start)
            prefix = chunk[start : start + 4]
        return ends

    def read(self, raw: bytes) -> Event:
        if int.from_bytes(raw[:4]) != len(raw):
            return Event(b"", raw=raw)
        payload_at = self._PRELUDE + int.from_bytes(raw[4:8])
        headers, data, wrapper = raw[self._PRELUDE : payload_at], raw[payload_at : -self._CHECKSUM], b""
        if b'"bytes"' in data:
            # InvokeModel wraps the model's event in base64. One of Converse's may hold the key deeper down.
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                data, wrapper = base64.b64decode(decode(split_object(data)["bytes"])), data
        exception = self._EXCEPTION.search(headers)
        return Event(data, exception[1].decode() if exception else "", bool(exception), raw, headers, wrapper)

    def _written(self, event: Event) -> bytes:
        # A new checksum must not vouch for a frame that was damaged on its way here.
        if _summed(event.raw[: -self._CHECKSUM]) != event.raw:
            raise Unframed("a frame's checksum is wrong")
        headers, payload = event.before, event.data
        if event.after:
            payload = encode(split_object(event.after) | {"bytes": base64.b64encode(payload).decode()})
        length = self._PRELUDE + len(headers) + len(payload) + self._CHECKSUM
        return _summed(_summed(struct.pack(">II", length, len(headers))) + headers + payload)


def _summed(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(4)
