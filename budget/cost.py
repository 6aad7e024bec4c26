"""The several sizes of a request, each of which a provider may limit."""

import sys
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import astuple

UNLIMITED = sys.maxsize // 4
# Hardly any text takes more bytes than this for a token.
BYTES_A_TOKEN = 8


class Cost(Struct, frozen=True, gc=False):
    tokens: int = 0
    bytes: int = 0
    # Images and PDF pages together.
    media: int = 0
    images: int = 0
    documents: int = 0
    messages: int = 0

    def __iter__(self) -> Iterator[int]:
        return iter(astuple(self))

    @property
    def room(self) -> int:
        """Tokens and bytes as one number: the tokens, unless the bytes would hold more."""
        return max(self.tokens, -(-self.bytes // BYTES_A_TOKEN))

    # These are written out, since a long history that is new takes thousands of them.

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            self.tokens + other.tokens,
            self.bytes + other.bytes,
            self.media + other.media,
            self.images + other.images,
            self.documents + other.documents,
            self.messages + other.messages,
        )

    def __sub__(self, other: "Cost") -> "Cost":
        return Cost(
            self.tokens - other.tokens,
            self.bytes - other.bytes,
            self.media - other.media,
            self.images - other.images,
            self.documents - other.documents,
            self.messages - other.messages,
        )

    def scaled(self, share: float) -> "Cost":
        """Returns this share of each size, and nothing of a size that is negative."""
        return Cost(*[max(int(size * share), 0) for size in self])

    def exceeds(self, limit: "Cost") -> bool:
        return (
            self.tokens > limit.tokens
            or self.bytes > limit.bytes
            or self.media > limit.media
            or self.images > limit.images
            or self.documents > limit.documents
            or self.messages > limit.messages
        )

    def relieved_by(self, saving: "Cost", limit: "Cost") -> bool:
        """Says whether the saving is in a size that is over its limit."""
        return (saving.tokens > 0 and self.tokens > limit.tokens) or any(
            saved > 0 and have > most for have, saved, most in zip(self, saving, limit, strict=True)
        )


def cost_of_room(room: int) -> Cost:
    return Cost(room, room * BYTES_A_TOKEN)


def room_under(limits: Cost, used: Cost) -> int:
    return min(limits.tokens - used.tokens, (limits.bytes - used.bytes) // BYTES_A_TOKEN)


def total(costs: Iterable[Cost]) -> Cost:
    """Adds up many costs, in half the time that `sum` takes."""
    tokens = size = media = images = documents = messages = 0
    for cost in costs:
        tokens += cost.tokens
        size += cost.bytes
        media += cost.media
        images += cost.images
        documents += cost.documents
        messages += cost.messages
    return Cost(tokens, size, media, images, documents, messages)
