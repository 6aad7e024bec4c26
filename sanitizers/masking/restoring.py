"""Gives a reply its secrets back, whether it comes whole or as a stream of events."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from fairlead.sanitizers.apis import APIS, deltas_in
from fairlead.sanitizers.apis.api import Channel, Delta, End
from fairlead.sanitizers.framing import Event, Observer
from fairlead.sanitizers.jsonio import Object, encode
from fairlead.sanitizers.masking.placeholders import OPENING, PLACEHOLDER, PREFIX, unfinished_from
from fairlead.sanitizers.masking.texts import Document, Edit, edited, escaped

_PREFIX = PREFIX.encode()
# The prefix, or a string that ends with some of it.
_may_matter = re.compile(f'{OPENING}(?:"|(?<={PREFIX}))'.encode()).search
_MOST_UNKNOWN = 20


class _Held(NamedTuple):
    text: str
    delta: Delta
    event: Event


class Restorer(Observer):
    """Restores one reply, from its own request's secrets. Reasoning, ids and media stay as they are.

    It holds back the end of a delta while that could be the start of a placeholder, and nothing else. What
    is held goes out with its text's next delta or, if the text ends there, in an event of its own.
    """

    def __init__(self, secrets: Mapping[bytes, bytes]) -> None:
        """`secrets` are by placeholder."""
        self._secrets, self.edits = secrets, bool(secrets)
        self._held: dict[Channel, _Held] = {}
        # The first few placeholders that stand for no secret of the request. They were passed on.
        self.unknown: set[str] = set()

    def in_json(self, raw: bytes) -> bytes:
        if _PREFIX not in raw:
            return raw
        try:
            texts = Document(raw).texts()
        except (ValueError, RecursionError):
            return raw
        restorable = [text for text in texts if text.zone in ("api", "data") and not text.is_file]
        return edited(raw, [edit for text in restorable for edit in text.edits(self._edits(text.data))])

    def in_text(self, text: str, is_json: bool = False) -> str:
        return edited(data := text.encode(), self._edits(data, is_json)).decode(errors="replace")

    def _edits(self, data: bytes, is_json: bool = False) -> list[Edit]:
        edits = []
        for found in PLACEHOLDER.finditer(data):
            if (secret := self._secrets.get(found[0])) is not None:
                edits.append(Edit(*found.span(), escaped(secret, is_json)))
            elif len(self.unknown) < _MOST_UNKNOWN:
                self.unknown.add(found[0].decode())
        return edits

    def wants(self, data: bytes) -> bool:
        return bool(self._held or _may_matter(data))

    def see(self, event: Event) -> list[Event]:
        if not event.data or not self.wants(event.data):
            return [event]
        payload = None if event.is_whole else event.decoded()
        if payload is None:  # Such as [DONE].
            return [*self.end(), event.with_data(self.in_json(event.data))]
        before, is_changed = self._follow(payload, event)
        if is_changed and any(api.is_hollow(payload) for api in APIS.values()):
            return before
        return [*before, event.with_data(self.in_json(encode(payload) if is_changed else event.data))]

    def end(self) -> list[Event]:
        return self._release(End())

    def notes(self) -> list[str]:
        return [f"unknown_placeholder: {name}" for name in sorted(self.unknown)]

    def _release(self, end: End) -> list[Event]:
        """Returns events for what is held of the texts that end here."""
        ended = [self._held.pop(channel) for channel in list(self._held) if end.covers(channel)]
        return [held.event.with_data(encode(held.delta.alone(held.text))) for held in ended]

    def _follow(self, payload: Object, event: Event) -> tuple[list[Event], bool]:
        """Edits the payload's deltas. Returns the events that go before it, and whether it has changed."""
        before, is_changed, steps = [], False, list(deltas_in(payload))
        for index, step in enumerate(steps):
            if isinstance(step, End):
                before += self._release(step)
                continue
            given, held = step.holder[step.key], self._held.pop(step.channel, None)
            text = held.text + given if held else given
            is_last = any(isinstance(later, End) and later.covers(step.channel) for later in steps[index:])
            if not is_last and (cut := unfinished_from(text)) < len(text):
                text, self._held[step.channel] = text[:cut], _Held(text[cut:], step, event)
            step.holder[step.key] = text = self.in_text(text, step.is_json)
            is_changed |= text != given
        return before, is_changed
