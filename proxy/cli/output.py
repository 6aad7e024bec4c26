"""How the commands print tables, JSON and warnings."""

import json
import sys
from collections.abc import Callable, Iterable

import msgspec

from fairlead.budget.report import RungReport
from fairlead.proxy.records.readable import printable


def table(heads: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """Returns the rows in columns below their heads, or "" if there is no row."""
    cells = [list(map(printable, row)) for row in (heads, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    return "\n".join(lines) if len(lines) > 1 else ""


def rung_table(rungs: Iterable[RungReport], as_size: Callable[[int], str]) -> str:
    rows = [
        (rung.rung, f"{rung.count:,}", f"{rung.tokens_saved:,}", as_size(rung.bytes_saved))
        for rung in rungs
        if rung.count
    ]
    return table(("RUNG", "EDITS", "TOKENS SAVED", "BYTES SAVED"), rows)


def paragraphs(*texts: object) -> str:
    """Joins the texts that are not empty."""
    return "\n\n".join(str(text) for text in texts if text)


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, default=msgspec.to_builtins)


def tell(text: str) -> None:
    """Prints on standard error, so that standard output holds only the result."""
    print(text, file=sys.stderr, flush=True)
