"""The two stored descriptions of a sent body. They, and all that they name, are pieces kept by SHA-256.

Their long lists are kept in pages, so a request stores only the pages that the last one did not have.
"""

import msgspec


class Hunk(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """The agent's messages from `start` up to `end` gave way to these."""

    start: int
    end: int
    sent: list[str]


class Patch(msgspec.Struct, frozen=True):
    """How the sent body differs from the agent's."""

    # The keys that lead to each field that differs, and its new value. None if it was removed.
    fields: list[tuple[tuple[str, ...], str | None]]
    history: tuple[str, ...] | None
    # Whether the agent's body has no list there. Only older releases set it.
    starts_history: bool
    # Each is a list of `Hunk`.
    pages: list[str]
    # The start and end of each run of the agent's messages that went with a dropped turn.
    dropped: list[tuple[int, int]]


# Some bytes in Latin-1, which only older releases wrote, and the piece that follows them.
Stretch = tuple[str, str]


class Whole(msgspec.Struct, frozen=True):
    """The sent body, byte for byte: the stretches of each page in turn, and then `ending`."""

    pages: list[str]
    ending: str
