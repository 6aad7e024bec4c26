"""What `check` prints."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from fairlead.budget.report import LadderReport
from fairlead.proxy import Result


def as_json(result: Result) -> dict[str, Any]:
    return {
        "dialect": result.dialect,
        "model": result.model,
        "tokens_in": result.tokens_in,
        "tokens_sent": result.tokens_sent,
        "changes": [change.to_dict() | _place(change.path) for change in result.changes],
        "ladder": result.ladder and dataclasses.asdict(result.ladder),
        "failures": list(result.failures),
    }


def _place(path: str) -> dict[str, str | int]:
    """In a transcript, a path starts with its line."""
    found = re.fullmatch(r"line (\d+): (.*)", path)
    return {"line": int(found[1]), "path": found[2]} if found else {}


def as_text(result: Result, file: str, output: str | None, kind: str = "request") -> str:
    changes = result.changes
    title = ", ".join(filter(None, (f"{result.dialect} {kind}", result.model)))
    sections = [printable(f"{file}: {title}")]
    if changes:
        rows = [(c.path, c.rule, c.action, "lossy" if c.lossy else "lossless", c.reason) for c in changes]
        sections.append(table(("WHERE", "RULE", "ACTION", "LOSS", "WHY"), rows))
    if result.ladder:
        sections.append(_ladder(result.ladder))
    if result.failures:
        sections.append(f"These steps failed and were skipped: {', '.join(result.failures)}")
    summary = "Nothing to repair."
    if changes:
        lossy = sum(change.lossy for change in changes)
        summary = f"{len(changes)} change{'s' * (len(changes) != 1)}, {lossy} lossy."
    if output and output != "-":
        summary += f" Wrote {printable(output)}."
    elif changes and not output:
        summary += f" Add --output FILE to save the repaired {kind}."
    return "\n\n".join([*sections, summary])


def table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [heads, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(heads))]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def printable(text: str) -> str:
    """A request's own text must not drive the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _ladder(report: LadderReport) -> str:
    rows = [(r.rung, f"{r.count:,}", f"{r.tokens_saved:,}", f"{r.bytes_saved:,}") for r in report.rungs]
    line = f"Shrunk from about {report.tokens_before:,} tokens to {report.tokens_after:,}"
    line += f", for a budget of {report.budget:,}." if report.budget else "."
    if report.lifted:
        line += " The newest turns had to be cut too."
    return f"{line}\n{table(('RUNG', 'EDITS', 'TOKENS SAVED', 'BYTES SAVED'), rows)}"
