"""Rewrites the texts of a reply, although a stream may cut them anywhere."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from fairlead.sanitizers.apis import APIS, deltas_in
from fairlead.sanitizers.apis.api import Channel, Delta, End
from fairlead.sanitizers.framing import Event, Observer
from fairlead.sanitizers.jsonio import Object, encode

# How much of a text's end `is_unfinished` is shown.
ENDING_CHARS = 512


@dataclass(slots=True)
class _HeldEvent:
    event: Event
    # Its JSON, in which its deltas are edited.
    payload: Object | None
    is_edited: bool = False


@dataclass(slots=True)
class _OpenText:
    deltas: list[tuple[Delta, _HeldEvent]] = field(default_factory=list)
    ending: str = ""


class DeltaRewriter(Observer, ABC):
    """Holds an event back while its delta ends in the middle of something that may need rewriting.

    The events behind it wait too, and none is ever split. So a reply that needs no change keeps every byte.
    """

    edits = True

    def __init__(self) -> None:
        self.held: list[_HeldEvent] = []
        self._open: dict[Channel, _OpenText] = {}

    @abstractmethod
    def may_matter(self, data: bytes) -> bool:
        """Tells whether these bytes could hold something to rewrite, or a string that ends in its start."""

    @abstractmethod
    def is_unfinished(self, ending: str, is_json: bool) -> bool:
        """Tells whether a text with this ending must wait for its next delta."""

    @abstractmethod
    def in_text(self, text: str, delta: Delta) -> str:
        """Rewrites one or more deltas of one text, joined. `delta` is the first of them."""

    @abstractmethod
    def in_json(self, raw: bytes) -> bytes:
        """Rewrites a whole reply, or what an event holds besides deltas, such as a whole call."""

    def wants(self, data: bytes) -> bool:
        return bool(self.held) or self.may_matter(data)

    def see(self, event: Event) -> list[Event]:
        if not self.held and not self.may_matter(event.data):
            return [event]
        payload = None if event.is_whole else event.decoded()
        self.held.append(_HeldEvent(event, payload))
        if payload is None:  # A whole reply, an end such as [DONE], or a comment.
            return self.advance([End()] if event.data else [])
        return self.advance(list(deltas_in(payload)))

    def end(self) -> list[Event]:
        return self.advance([End()])

    def advance(self, steps: list[Delta | End]) -> list[Event]:
        """Takes in the newest event's deltas, and returns the events that may go on."""
        for step in steps:
            if isinstance(step, End):
                for channel in list(filter(step.covers, self._open)):
                    self._close(channel)
                continue
            text = self._open.setdefault(step.channel, _OpenText())
            text.deltas.append((step, self.held[-1]))
            text.ending = (text.ending + step.holder[step.key])[-ENDING_CHARS:]
            if not self.is_unfinished(text.ending, step.is_json):
                self._close(step.channel)
        if self._open:
            return []
        ready = [event for held in self.held for event in self._rewritten(held)]
        self.held = []
        return ready

    def _close(self, channel: Channel) -> None:
        """Rewrites a text's waiting deltas. If that changes them, the first takes all of it."""
        deltas = self._open.pop(channel).deltas
        given = "".join([delta.holder[delta.key] for delta, _ in deltas])
        if (text := self.in_text(given, deltas[0][0])) != given:
            for delta, held in deltas:
                delta.holder[delta.key], held.is_edited = text, True
                text = ""

    def _rewritten(self, held: _HeldEvent) -> list[Event]:
        if not (held.is_edited and held.payload):
            return [held.event.with_data(self.in_json(held.event.data))]
        if any(api.is_hollow(held.payload) for api in APIS.values()):
            return []
        return [held.event.with_data(self.in_json(encode(held.payload)))]
