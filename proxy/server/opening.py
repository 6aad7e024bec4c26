"""Reads the start of a 200 stream, to tell whether it brings output or a refusal."""

import contextlib
import re
from typing import Protocol

import msgspec

from fairlead.sanitizers.jsonio import encode, object_at, text_at
from fairlead.sanitizers.profiles import DialectName

_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_EVENT_NAME = re.compile(rb"^event: ?(\S+)[\r\n]", re.MULTILINE)
# Responses events that may come before a refusal, and say nothing of the answer.
_PRELUDE = frozenset(
    {"response.created", "response.queued", "response.in_progress", "keepalive", "ping", "codex.rate_limits"}
)
_FAILURES = frozenset({"error", "response.failed"})


class Opening(Protocol):
    # The error's JSON, if the stream turned out to be a refusal.
    error: bytes | None

    def feed(self, data: bytes) -> bool:
        """Take the next bytes. True once it is known how the stream begins."""


def opening_of(dialect: DialectName, content_type: str) -> Opening | None:
    """None where refusals never come inside a 200, so that nothing need be held."""
    if content_type.startswith("application/vnd.amazon.eventstream"):
        return _AwsFrames()
    # Codex's backend has been seen to stream without naming a type.
    if dialect in ("chat", "responses") and (
        content_type.startswith("text/event-stream") or not content_type
    ):
        return _ServerSentEvents()
    return None


class _ServerSentEvents:
    def __init__(self) -> None:
        self.error: bytes | None = None
        self._rest = b""

    def feed(self, data: bytes) -> bool:
        self._rest += data
        while end := _EVENT_END.search(self._rest):
            event, self._rest = self._rest[: end.start()], self._rest[end.end() :]
            if self._settles(event):
                return True
        # Output is let through on its name alone, without waiting for the rest of the event.
        named = _EVENT_NAME.search(self._rest)
        return named is not None and named[1].decode(errors="replace") not in _PRELUDE | _FAILURES

    def _settles(self, event: bytes) -> bool:
        fields = [line.partition(b":") for line in event.splitlines()]
        # llama.cpp has sent its errors in a field of their own.
        data = b"\n".join(value for name, _, value in fields if name in (b"data", b"error")).strip()
        if not data:
            return False
        try:
            payload = msgspec.json.decode(data)
        except (ValueError, RecursionError):
            return True
        named = _EVENT_NAME.search(event)
        kind = text_at(payload, "type") or (named[1].decode(errors="replace") if named else "")
        if kind == "response.failed":
            # The event repeats the request's instructions and tools, which could pass for an error's words.
            self.error = encode({"error": object_at(object_at(payload, "response"), "error")})
        elif kind == "error" or _holds_error(payload) or any(name == b"error" for name, _, _ in fields):
            self.error = data
        return self.error is not None or kind not in _PRELUDE


def _holds_error(payload: object) -> bool:
    return isinstance(payload, dict) and bool(payload.get("error") or payload.get("object") == "error")


class _AwsFrames:
    """A frame is its length, its headers' length, a checksum, the headers, the payload and a checksum."""

    _EXCEPTION = re.compile(rb"\x0f:exception-type\x07(..)", re.DOTALL)

    def __init__(self) -> None:
        self.error: bytes | None = None
        self._frame = b""

    def feed(self, data: bytes) -> bool:
        frame = self._frame = self._frame + data
        length, payload_at = int.from_bytes(frame[:4]), 12 + int.from_bytes(frame[4:8])
        if len(frame) < payload_at:
            return False
        if not (found := self._EXCEPTION.search(frame, 12, payload_at)):
            return True
        if len(frame) < length:
            return False
        kind = frame[found.end() : found.end() + int.from_bytes(found[1])].decode(errors="replace")
        self.error = frame[payload_at : length - 4]
        with contextlib.suppress(ValueError, TypeError, RecursionError):
            self.error = encode({"__type": kind, **msgspec.json.decode(self.error)})
        return True
