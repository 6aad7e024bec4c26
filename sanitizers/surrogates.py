"""Mends half characters in a request's bytes, since no strict JSON parser will read them."""

import re
from itertools import chain

# A whole pair is matched too, so that the scan steps over it.
_HALVES = re.compile(rb"\\u[dD](?:[89abAB]\w\w\\u[dD][c-fC-F]\w\w|[89a-fA-F][0-9a-fA-F]{2})")
_RAW_HALF = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]")
_REPLACEMENTS = {6: rb"\ufffd", 3: "\ufffd".encode()}


def mend_surrogates(body: bytes) -> bytes:
    """Replaces half of a character, which a tool leaves when it cuts its output, with U+FFFD.

    > The request body is not valid JSON: no low surrogate in string
    """
    # With escaped backslashes out of the way, each backslash that is left starts an escape.
    plain, mended = body.replace(b"\\\\", b"__"), None
    for found in chain(_HALVES.finditer(plain), _RAW_HALF.finditer(plain)):
        # Each replacement is as long as what it replaces, so nothing moves.
        if replacement := _REPLACEMENTS.get(len(found[0])):
            mended = mended or bytearray(body)
            mended[found.start() : found.end()] = replacement
    return bytes(mended) if mended else body
