"""Mistakes that the person at the command line can mend."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """Its message names the cause. The command line prints it without a traceback, and exits with 2."""


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence to append that names the nearest choice, or ""."""
    near = difflib.get_close_matches(word.lower().strip(), list(choices), 1, cutoff)
    return f" Did you mean {near[0]!r}?" if near else ""
