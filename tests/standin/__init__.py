"""A strict stand-in for the five provider APIs. It shares no code with the product.

Over HTTP (the `provider` fixture):

    provider.set(window=2000, prefill=False)             # see Quirks
    provider.script(Reply(calls=[Call("Read", {"file_path": "a.png"})]), Reply("Done."))
    ...                                                  # send requests to provider.url
    provider.attempts[-1].status, provider.seen.images   # what arrived, and what the model saw

Without HTTP: `check("chat", body)` returns what the model would see, or raises `Refusal`.
`wire` builds native requests, and `media` has sample files.
"""

from tests.standin.checks import check, refusal_of
from tests.standin.provider import Attempt, Provider
from tests.standin.quirks import Quirks
from tests.standin.refusal import Refusal
from tests.standin.replies.reply import Call, Reply
from tests.standin.seen import Piece, Seen

__all__ = [
    "Attempt",
    "Call",
    "Piece",
    "Provider",
    "Quirks",
    "Refusal",
    "Reply",
    "Seen",
    "check",
    "refusal_of",
]
