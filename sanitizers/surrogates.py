"""Mends half characters in a request's bytes, since no strict JSON parser will read them."""

import re

_ESCAPED_HALF = re.compile(
    rb"""\\u[dD](?:
        [89abAB][0-9a-fA-F][0-9a-fA-F] (?!\\u[dD][c-fC-F])                 # A first half with no second.
      | [c-fC-F] (?<!\\u[dD][89abAB]..\\u..) [0-9a-fA-F][0-9a-fA-F]        # A second half with no first.
    )""",
    re.VERBOSE,
)
_RAW_HALF = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]")
# No JSON holds these bytes, so they can stand in for an escaped backslash.
_STAND_IN = b"\0\0"


def mend_surrogates(body: bytes) -> bytes:
    """Replaces half of a character, which a tool leaves when it cuts its output, with U+FFFD."""
    if b"\0" in body:
        return body
    # With escaped backslashes out of the way, each backslash that is left starts an escape.
    plain = body.replace(b"\\\\", _STAND_IN)
    # Each replacement is as long as what it replaces, so nothing moves.
    mended = _RAW_HALF.sub("\ufffd".encode(), _ESCAPED_HALF.sub(rb"\\ufffd", plain))
    return body if mended == plain else mended.replace(_STAND_IN, b"\\\\")
