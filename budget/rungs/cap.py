"""Finds how much of a text may stay, when it keeps its head and its tail."""

from bisect import bisect_left
from collections.abc import Callable

SHORTEST = 120


def longest_cap(length: int, suffices: Callable[[int], bool]) -> int:
    """The most characters that suffice, to 1%, or `SHORTEST` if none does.

    Head and tail may be denser than the middle, so each cut that is tried is measured.
    """
    caps = [SHORTEST]
    while caps[-1] < length:
        caps.append(caps[-1] + caps[-1] // 100)
    caps.reverse()
    return caps[bisect_left(caps, True, hi=len(caps) - 1, key=suffices)]
