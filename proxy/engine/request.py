"""A request body, taken apart into fields and messages, and written again from its own bytes."""

from dataclasses import dataclass, replace

import msgspec

from fairlead.proxy.engine.outcome import BodyEdits
from fairlead.proxy.engine.splitting import Split, split
from fairlead.proxy.engine.workspace import Workspace
from fairlead.sanitizers import bounds
from fairlead.sanitizers.apis.dialect import Dialect
from fairlead.sanitizers.bounds import UnreadableRequest
from fairlead.sanitizers.jsonio import decode, encode, mend_surrogates, split_object
from fairlead.sanitizers.model.fields import Field, Values
from fairlead.sanitizers.model.message import Message
from fairlead.sanitizers.model.parts import Origin

_SMALL_FIELD = 256


@dataclass(frozen=True, slots=True)
class Request:
    dialect: Dialect
    # Every top-level field but the history.
    fields: dict[str, Field]
    source: Split
    # The objects around it, outermost first, each with the key that leads further in.
    wrappers: tuple[tuple[str, dict[str, msgspec.Raw]], ...] = ()
    # What held lone surrogates.
    mended: tuple[Origin, ...] = ()

    @property
    def values(self) -> Values:
        return Values(self.fields)

    @property
    def is_stateful(self) -> bool:
        """Says whether the provider holds the start of this history."""
        return self.dialect.continues_stored(self.values)

    @property
    def model(self) -> str:
        outer = self.wrappers[0][1].get("model") if self.wrappers else None
        named = self.values.get("model") or (outer and decode(outer))
        return named[:200] if isinstance(named, str) else ""

    def wire(self, message: Message) -> bytes:
        """Returns the bytes of an edited message, which in some dialects are several entries."""
        if message.wire is None:
            message.wire = encode(self.dialect.write_message(message))[1:-1]
        return message.wire

    def write(self, messages: list[Message], fields: dict[str, Field]) -> tuple[bytes, BodyEdits]:
        """Returns the body to send, and says which of it is not copied from the agent's."""
        key, chunks = self.dialect.history_key, list[bytes | memoryview]()
        nesting = tuple(name for name, _ in self.wrappers)
        edits, mended = BodyEdits([], (*nesting, key), []), {origin.path for origin in self.mended}
        for name in {**self.source.fields, **fields}:
            if name == key and self.source.has_history:
                chunks += [b",", encode(name), b":[", *self._history(messages, mended, edits)[1:], b"]"]
            elif name in fields:
                raw = fields[name].raw
                chunks += [b",", encode(name), b":", raw]
                if name not in self.fields or raw != self.fields[name].raw or name in mended:
                    edits.fields.append(((*nesting, name), raw))
            else:
                edits.fields.append(((*nesting, name), None))
        body = b"".join([b"{", *chunks[1:], b"}"])
        for name, outer in reversed(self.wrappers):
            body = encode({**outer, name: msgspec.Raw(body)})
        if mended and self._may_be_mended_elsewhere():
            edits = BodyEdits([((), body)], edits.history, [])
        return body, edits

    def _history(
        self, messages: list[Message], mended: set[str], edits: BodyEdits
    ) -> list[bytes | memoryview]:
        """Goes from the newest message back, so that one which a rule moved up counts as the one written."""
        array, starts, ends = self.source.array, self.source.starts, self.source.ends
        chunks: list[bytes | memoryview] = []
        # The index of the last message that was copied, and what was written since.
        copied, written = len(ends), list[bytes]()
        for message in reversed(messages):
            index = message.position
            raw = self.wire(message) if index is None else array[starts[index] : ends[index]]
            if not raw:
                continue
            chunks += (raw, b",")
            if index is None or index >= copied or (mended and f"{edits.history[-1]}.{index}" in mended):
                written.append(bytes(raw))
                continue
            if written or index + 1 < copied:
                edits.messages.append((index + 1, copied, written[::-1]))
                written = []
            copied = index
        if written or copied:
            edits.messages.append((0, copied, written[::-1]))
        edits.messages.reverse()
        return chunks[::-1]

    def _may_be_mended_elsewhere(self) -> bool:
        """Says whether half a character may have stood in a field's name, or in what wraps the request."""
        around = [{**outer, name: None} for name, outer in self.wrappers]
        text = encode([list(self.fields), around]).lower()
        return b"\\ufffd" in text or "\ufffd".encode() in text


def read_mended(body: bytes, dialect: Dialect, space: Workspace) -> Request | None:
    """Returns the request with its lone surrogates mended, or None if it has none."""
    space.charge(len(body))
    mended = mend_surrogates(body)
    if mended == body:
        return None
    request = read_request(split(mended, dialect.history_key, space), dialect, space)
    return replace(request, mended=_differences(body, mended, request))


def read_request(source: Split, dialect: Dialect, space: Workspace) -> Request:
    """Finds the history and decodes the other fields. Raises the parser's errors and `UnreadableRequest`."""
    key, wrappers = dialect.history_key, []
    nesting = next((path for path in dialect.nestings if path[0] in source.fields), None)
    if key not in source.fields and nesting:
        inner = source.data
        for name in nesting:
            space.charge(len(inner) / 8)
            outer = split_object(inner)
            wrappers.append((name, outer))
            inner = bytes(outer.get(name, b"{}"))
        source = split(inner, key, space)
    if key not in source.fields:
        raise UnreadableRequest(f'the body has no "{key}"')
    bounds.check_count(len(source.fields), bounds.MAX_FIELDS, "top-level fields")
    fields = {
        name: _field(raw, space)
        for name, raw in source.fields.items()
        if name != key or not source.has_history
    }
    return Request(dialect, fields, source, tuple(wrappers))


def _field(raw: msgspec.Raw, space: Workspace) -> Field:
    if len(raw) <= _SMALL_FIELD:
        return Field(decode(raw), bytes(raw))
    key = space.hash(memoryview(raw), salt=-1)
    return space.memo(
        key,
        lambda: Field(bounds.decode_within_depth(memoryview(raw)), bytes(raw), key),
        len(raw),
        portable=False,
    )


def _differences(body: bytes, mended: bytes, request: Request) -> tuple[Origin, ...]:
    """Lists the messages and fields in which two bodies of one length differ."""
    source, found, position = request.source, [], 0
    for name, field in request.fields.items():
        raw = field.raw
        at = mended.find(raw)
        if body[at : at + len(raw)] != raw:
            found.append(Origin(name, msgspec.Raw(body[at : at + len(raw)])))
    if source.ends:
        position = mended.find(source.array[: source.ends[-1]])
    for index, (start, end) in enumerate(zip(source.starts, source.ends, strict=True)):
        sent = body[position + start : position + end]
        if sent != mended[position + start : position + end]:
            found.append(Origin(f"{request.dialect.history_key}.{index}", msgspec.Raw(sent)))
    return tuple(found) or (Origin(""),)
