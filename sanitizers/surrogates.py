"""Mends half characters in a request's bytes, since no strict JSON parser will read them."""

import re

# An escaped backslash and a whole pair are matched too, so that the scan steps over them.
_HALVES = re.compile(
    rb"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(?P<escaped>\\u[dD][89a-fA-F][0-9a-fA-F]{2})"
)
_RAW_HALF = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]")


def mend_surrogates(body: bytes) -> bytes:
    """Replaces half of a character, which a tool leaves when it cuts its output, with U+FFFD.

    > The request body is not valid JSON: no low surrogate in string
    """
    # Each replacement is as long as what it replaces, so nothing moves.
    mended = _HALVES.sub(lambda found: rb"\ufffd" if found["escaped"] else found[0], body)
    return _RAW_HALF.sub("\ufffd".encode(), mended)
