"""What the model is scripted to say, and how it goes on the wire."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tests.standin.cache import Usage
from tests.standin.seen import Seen


@dataclass(frozen=True)
class Call:
    name: str
    # A string makes it a custom tool call on the Responses API.
    input: dict | str = field(default_factory=dict)
    # Only the Responses API has these.
    namespace: str | None = None
    # Further fields of the item there.
    more: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: Sequence[Call] = ()
    # Signed or encrypted as the API does it.
    thinking: str | None = None
    # Cuts the text, and each call's arguments, into a stream's deltas.
    cut: Callable[[str], list[str]] | None = None


@dataclass(frozen=True)
class Answer:
    """A reply to one accepted request."""

    reply: Reply
    seen: Seen
    usage: Usage
    model: str
    # Makes its ids unique.
    serial: int

    @property
    def words(self):
        """The text, in the pieces that a stream delivers."""
        if self.reply.cut and self.reply.text:
            return self.reply.cut(self.reply.text)
        first, *rest = self.reply.text.split(" ")
        return [first, *(f" {word}" for word in rest)] if self.reply.text else []

    def pieces(self, arguments):
        """A call's arguments, in the pieces that a stream delivers."""
        return self.reply.cut(arguments) if self.reply.cut else [arguments]

    def calls(self, prefix):
        return [(f"{prefix}{self.serial:04}x{index}", call) for index, call in enumerate(self.reply.calls)]


def sse(event, named=False):
    name = f"event: {event['type']}\n" if named else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()
