"""Finds the cache marks in a message's bytes."""

import re

# A quote inside a string is escaped, so these match only real keys.
_KEY = rb'"cache_control"\s{0,99}:\s{0,99}\{[^{}]{0,200}\}'
_BLOCK = rb'\{\s{0,99}"cachePoint"\s{0,99}:\s{0,99}\{[^{}]{0,200}\}\s{0,99}\}'
_MARK = re.compile(rb",\s{0,99}(?:%b|%b)|%b\s{0,99},\s{0,99}" % (_KEY, _BLOCK, _KEY))


def around_marks(raw: memoryview, marks: int) -> list[tuple[int, int]]:
    """The stretches that spell the message without its marks, which agents move from request to request.

    If more are found than it has, one is in a tool's own JSON, and the message stays whole.
    """
    found = [match.span() for match in _MARK.finditer(raw)] if marks else []
    edges = [0, *(edge for span in found if len(found) == marks for edge in span), len(raw)]
    return list(zip(edges[::2], edges[1::2], strict=True))
