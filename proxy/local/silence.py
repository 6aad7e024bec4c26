"""Tells whether a reply held any output: text, reasoning, a call or a file."""

from fairlead.proxy.records.record import EMPTY_REPLY, RequestRecord
from fairlead.sanitizers.apis import has_output
from fairlead.sanitizers.framing import Event, Observer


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
            self._has_output = payload is None or payload.get("background") is True or has_output(payload)
        return [event]

    def end(self) -> list[Event]:
        self._has_ended = True
        return []

    def notes(self) -> list[str]:
        is_empty = self._has_ended and not (self._has_output or self._record.stream_error)
        return [EMPTY_REPLY] if is_empty else []
