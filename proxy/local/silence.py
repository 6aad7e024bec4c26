"""Tells whether a reply held any output: text, reasoning, a call or a file."""

from fairlead.proxy.records.record import EMPTY_REPLY, RequestRecord
from fairlead.sanitizers.framing import Event, Observer
from fairlead.sanitizers.jsonio import Json, Object, object_at, objects_in

# Where the five APIs put output, in a whole reply or in an event.
_PLACES = ("content", "output", "content_block", "delta", "item", "start")
_LABELS = frozenset({"type", "role", "id", "status", "phase", "stop_reason", "stop_sequence", "stop_details"})


class OutputObserver(Observer):
    """Notes a reply that ends with no output. It reads only as far as the first."""

    def __init__(self, record: RequestRecord) -> None:
        self._record, self._has_output, self._has_ended = record, False, False

    def wants(self, data: bytes) -> bool:
        return not self._has_output

    def see(self, event: Event) -> list[Event]:
        if not self._has_output and event.data.lstrip().startswith(b"{"):
            payload = event.decoded()
            # Of a long event only the ends are kept. A job in the background has its output later.
            self._has_output = payload is None or payload.get("background") is True or _has_output(payload)
        return [event]

    def end(self) -> list[Event]:
        self._has_ended = True
        return []

    def notes(self) -> list[str]:
        is_empty = self._has_ended and not (self._has_output or self._record.stream_error)
        return [EMPTY_REPLY] if is_empty else []


def _has_output(payload: Object) -> bool:
    reply = object_at(payload, "response", "message") or payload
    choices = objects_in(reply.get("choices") or reply.get("candidates"))
    messages = [choice.get("message") for choice in choices]
    return _says_something([messages, [holder.get(key) for holder in (reply, *choices) for key in _PLACES]])


def _says_something(value: Json) -> bool:
    if isinstance(value, dict):
        return any(_says_something(inner) for key, inner in value.items() if key not in _LABELS)
    if isinstance(value, list):
        return any(map(_says_something, value))
    return isinstance(value, str) and bool(value.strip())
