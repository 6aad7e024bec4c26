"""Mistakes that the person at the command line can mend."""

import difflib
import re
from collections.abc import Iterable

VARIABLE_NAME = re.compile(r"[A-Z_][A-Z0-9_]*")


class UserError(Exception):
    """Its message names the cause. The command line prints it without a traceback, and exits with 2."""


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """Returns a sentence to append that names the nearest choice, or ""."""
    near = difflib.get_close_matches(word.lower().strip(), list(choices), 1, cutoff)
    return f" Did you mean {near[0]!r}?" if near else ""


def variable_named(name: str) -> str:
    """People paste a secret where its variable's name belongs, and it must not reach a log."""
    return f"the variable {name if VARIABLE_NAME.fullmatch(name) else 'of that name'}"
