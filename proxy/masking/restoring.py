"""Gives a reply its secrets back, or stops it if it names one that is not known."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from fairlead.proxy.masking.documents import Document, escaped
from fairlead.proxy.masking.known import HASH_DIGITS, KIND_CHARS, PLACEHOLDER, PREFIX, Known
from fairlead.proxy.records.record import SECRET_GIVEN, UNKNOWN_PLACEHOLDER
from fairlead.proxy.wire.errors import Rejection
from fairlead.sanitizers.apis import APIS
from fairlead.sanitizers.apis.api import Delta, End
from fairlead.sanitizers.deltas import DeltaRewriter
from fairlead.sanitizers.framing import Event
from fairlead.sanitizers.jsonio import Json, Splice, decode, edited, encode, text_at
from fairlead.sanitizers.model import notes
from fairlead.sanitizers.profiles import DialectName

_PREFIX = PREFIX.decode()
# F, FL, FLS and so on, up to the whole prefix.
_OPENING = "(?:".join(_PREFIX) + ")?" * (len(_PREFIX) - 1)
_REST = rf"[\w-]{{0,{KIND_CHARS + 1 + HASH_DIGITS}}}(?<!_[0-9a-f]{{{HASH_DIGITS}}})"
_UNFINISHED = re.compile(rf"(?:{_OPENING}|{_PREFIX}{_REST})\Z")
# The prefix, or a string that ends with some of it.
_MAY_MATTER = re.compile(f'{_OPENING}(?:"|(?<={_PREFIX}))'.encode())
_TOOL_NAME = re.compile(rb'"name"\s*:\s*"([^"\\]+)')
# Too little of a placeholder for `PLACEHOLDER` to match.
_CUT_SHORT = re.compile(rb"%s[a-z0-9-]+_[0-9a-f]{1,7}\b" % PREFIX)
_MOST_NOTES = 20


class UnknownPlaceholder(Rejection, ValueError):
    """A reply names a secret that is not known: the model copied it wrongly, or it has expired."""

    def __init__(self, placeholder: bytes) -> None:
        # The message does not quote it. An agent may send that back, and the placeholder would then pass.
        message = (
            "Fairlead stopped this reply, because it used a placeholder that stands for no known secret. "
            "Try again, or have the model read the secret's file again."
        )
        super().__init__(502, "reply_stopped", message, outcome="failed")
        self.placeholder = placeholder.decode()


class Restorer(DeltaRewriter):
    """Restores one reply. Reasoning, ids and media stay as they are."""

    def __init__(self, known: Known, quoted: Collection[bytes], api: DialectName) -> None:
        """`quoted` are texts that the agent itself sent. They pass although they stand for nothing."""
        super().__init__()
        self._known, self._quoted, self._api = known, quoted, APIS[api]
        # The tool that the stream named last.
        self._tool = "a tool"
        self._notes: dict[str, None] = {}
        self._is_stopped = False

    def wants(self, data: bytes) -> bool:
        return self._is_stopped or b'"name"' in data or super().wants(data)

    def see(self, event: Event) -> list[Event]:
        if self._is_stopped:
            return [] if event.data else [event]
        if named := _TOOL_NAME.search(event.data):
            self._tool = notes.name(named[1].decode(errors="replace"))
        return super().see(event)

    def advance(self, steps: list[Delta | End]) -> list[Event]:
        """Raises UnknownPlaceholder for a whole reply. A stream ends in the API's own error instead."""
        try:
            return [] if self._is_stopped else super().advance(steps)
        except UnknownPlaceholder as error:
            self._is_stopped = True
            self._notes[f"{UNKNOWN_PLACEHOLDER}: {error.placeholder}"] = None
            event = self.held[0].event
            if event.is_whole:
                raise
            name, data = self._api.write_stream_error(error.status, error.code, error.message)
            return [event.as_error(name, encode(data))]

    def notes(self) -> list[str]:
        return list(self._notes)

    def may_matter(self, data: bytes) -> bool:
        return bool(_MAY_MATTER.search(data))

    def is_unfinished(self, ending: str, is_json: bool) -> bool:
        return bool(_UNFINISHED.search(ending))

    def in_text(self, text: str, delta: Delta) -> str:
        data = text.encode()
        edits = self._edits(data, delta.is_json)
        if delta.is_json or not {"call", "argument"}.isdisjoint(delta.channel):
            self._check_call(self._tool, data)
        return edited(data, edits).decode(errors="replace")

    def in_json(self, raw: bytes) -> bytes:
        if PREFIX not in raw:
            return raw
        try:
            texts = Document(raw).texts()
        except (ValueError, RecursionError):
            # What cannot be restored cannot be passed on either.
            found = PLACEHOLDER.findall(raw)
            if any(map(self._known.by_placeholder.get, found)):
                raise UnknownPlaceholder(found[0]) from None
            return raw
        restorable = [text for text in texts if text.zone != "thought" and not text.file]
        edits = [edit for text in restorable for edit in text.edits(self._edits(text.data))]
        calls = []
        with suppress(ValueError):
            calls = [(tool, encode(arguments)) for tool, arguments in _calls_in(decode(raw))]
        for tool, arguments in calls:
            self._check_call(tool, arguments)
        return edited(raw, edits)

    def _edits(self, text: bytes, is_json: bool = False) -> list[Splice]:
        edits = []
        for found in PLACEHOLDER.finditer(text):
            if known := self._known.by_placeholder.get(found[0]):
                edits.append((*found.span(), escaped(known[0]) if is_json else known[0]))
            # One event of a stream may hold only the start of what the agent sent.
            elif found[0] not in self._quoted and not any(sent.startswith(found[0]) for sent in self._quoted):
                raise UnknownPlaceholder(found[0])
        return edits

    def _check_call(self, tool: str, arguments: bytes) -> None:
        """Notes the secrets that a call is given. Prose may shorten a placeholder, but a call may not."""
        for start in _CUT_SHORT.findall(arguments):
            if any(placeholder.startswith(start) for placeholder in self._known.by_placeholder):
                raise UnknownPlaceholder(start)
        for placeholder in PLACEHOLDER.findall(arguments):
            if (known := self._known.by_placeholder.get(placeholder)) and len(self._notes) < _MOST_NOTES:
                self._notes[f"{SECRET_GIVEN}: {known[1].label} to {tool}"] = None


def _calls_in(node: Json) -> Iterator[tuple[str, Json]]:
    """Yields the name and the arguments of each whole call, in any API's shape."""
    if isinstance(node, dict):
        name, kind = text_at(node, "name"), text_at(node, "type")
        if name or kind.endswith("_call"):
            keys = ("input", "arguments", "args", "action", "operation")
            yield notes.name(name or kind), [node.get(key) for key in keys]
            return
        node = list(node.values())
    if isinstance(node, list):
        for item in node:
            yield from _calls_in(item)
