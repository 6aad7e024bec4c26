"""How much JSON one request may hold. Two bytes of it can cost a kilobyte to read, so size is no bound."""

from gc import get_referents

from fairlead.sanitizers.jsonio import Json, decode

MAX_VALUES = 2_000_000
MAX_DEPTH = 200
MAX_FIELDS = 256
# More than any provider takes, so that a history over a provider's limit can still be shrunk.
MAX_MESSAGES = 120_000
MAX_PARTS = 250_000
MAX_PARTS_IN_A_MESSAGE = 10_000

# A body is scanned in slices, so that no copy of it is made.
_SLICE = 256 << 10
_MARKS = b",:[{"
_NOT_MARKS = bytes(set(range(256)) - set(_MARKS))


class UnreadableRequest(ValueError):
    """The body is not a JSON object with a history in it, or it is past one of Fairlead's limits."""


def check_count(count: int, most: int, what: str, holder: str = "the body") -> None:
    if count > most:
        raise UnreadableRequest(f"{holder} has more than {most:,} {what}")


def check_values(text: bytes) -> None:
    """Counts keys and values by the marks that come before them, with no parser and in little memory."""
    if len(text) <= 2 * MAX_VALUES:
        return
    count, in_string, escape = 0, False, b""
    for at in range(0, len(text), _SLICE):
        piece = (escape + text[at : at + _SLICE]).replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if piece.endswith(b"\\") else b""
        runs = piece.split(b'"')
        count += marks_in(b"".join(runs[in_string::2]))
        in_string ^= len(runs) % 2 == 0
        check_count(count, MAX_VALUES, "keys and values")


def marks_in(text: bytes) -> int:
    """Counts at least the keys and values in some JSON, since the marks in strings count too."""
    return len(text.translate(None, _NOT_MARKS))


def decode_within_depth(raw: bytes | memoryview) -> Json:
    value = decode(raw)
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        # All that these lists and objects hold, in one call.
        level = get_referents(*level)
        if not level:
            return value
    raise too_deep()


def too_deep() -> UnreadableRequest:
    return UnreadableRequest(f"the body is nested too deeply: more than {MAX_DEPTH} levels")
