"""Keeps what a route lent to a request out of the reply. Some providers quote a credential in an error."""

import json
from collections.abc import Iterable
from urllib.parse import quote

from multidict import CIMultiDict

from fairlead.sanitizers.framing import Event, Observer

# Local servers are given keys such as "none", and masking that word would garble their replies.
_SHORTEST_SECRET = 8


class Concealer(Observer):
    """Puts as many asterisks in a secret's place as it has bytes, so that every length stays true."""

    edits = True

    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {
            spelling.encode()
            for secret in secrets
            if len(secret) >= _SHORTEST_SECRET
            for spelling in _spellings(secret)
        }
        self._spellings = sorted(spellings, key=len, reverse=True)
        self._held = b""

    def __bool__(self) -> bool:
        return bool(self._spellings)

    def over(self, data: bytes) -> bytes:
        for secret in self._spellings:
            if secret in data:
                data = data.replace(secret, b"*" * len(secret))
        return data

    def over_text(self, text: str) -> str:
        return self.over(text.encode(errors="surrogateescape")).decode(errors="surrogateescape")

    def over_headers(self, headers: CIMultiDict[str]) -> CIMultiDict[str]:
        values = "\n".join(headers.values())
        if self.over_text(values) == values:
            return headers
        return CIMultiDict([(name, self.over_text(value)) for name, value in headers.items()])

    def see(self, event: Event) -> list[Event]:
        if self.over(event.raw) == event.raw and self.over(event.data) == event.data:
            return [event]
        return [event._replace(data=self.over(event.data), before=self.over(event.before), is_edited=True)]

    def feed(self, piece: bytes) -> bytes:
        """Conceals a body of any kind piece by piece, and holds back only what could start a secret."""
        data = self.over(self._held + piece)
        safe = self._safe_length(data)
        self._held = data[safe:]
        return data[:safe]

    def release(self) -> bytes:
        return self._held

    def _safe_length(self, data: bytes) -> int:
        """How much of `data` comes before an ending that could be the start of a secret."""
        safe = len(data)
        if data.endswith(b"\n"):  # As a stream's events do, and no header's value.
            return safe
        for secret in self._spellings:
            at = data.find(secret[0], max(len(data) - len(secret) + 1, 0))
            while 0 <= at < safe and not secret.startswith(data[at:]):
                at = data.find(secret[0], at + 1)
            safe = at if 0 <= at < safe else safe
        return safe


def _spellings(secret: str) -> set[str]:
    """As it is, and as URLs and the common JSON encoders escape it."""
    if secret.replace("-", "").replace("_", "").isalnum():
        return {secret}
    in_json = json.dumps(secret)[1:-1]
    escapes = [("/", "\\/"), ("+", "\\u002B"), ("+", "\\u002b"), ("=", "\\u003d")]
    return {
        secret,
        in_json,
        quote(secret),
        quote(secret, safe=""),
        *(in_json.replace(*escape) for escape in escapes),
    }
