"""What `check` and `convert` print, and the table that every command uses."""

from __future__ import annotations

import dataclasses
import json
import re
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fairlead.proxy.records.readable import printable as printable

# Commands that only print a table must not load the pipeline.
if TYPE_CHECKING:
    from fairlead.budget.report import LadderReport
    from fairlead.proxy import Result
    from fairlead.proxy.sessions.copying import Copy
    from fairlead.proxy.sessions.finding import Saved


def print_report(
    args: Namespace,
    title: str,
    result: Result,
    summary: str,
    omissions: Mapping[str, list[str]],
    **fields: Any,
) -> None:
    """Prints the report as text, or as JSON with these further fields."""
    if args.json:
        whole = {
            "dialect": result.dialect,
            "model": result.model,
            "tokens_in": result.tokens_in,
            "tokens_sent": result.tokens_sent,
            "changes": [change.to_dict() | _place(change.path) for change in result.changes],
            "ladder": result.ladder and dataclasses.asdict(result.ladder),
            "failures": result.failures,
        }
        text = json.dumps(whole | fields, indent=2)
    else:
        rows = [(what, f"{len(places):,}", places[0]) for what, places in omissions.items()]
        left_out = [table(("LEFT OUT", "COUNT", "FIRST AT"), rows)] if rows else []
        text = "\n\n".join([printable(title), *_edits(result), *left_out, summary])
    print(text, file=sys.stderr if args.output == "-" else sys.stdout)


def print_copy(
    args: Namespace, saved: Saved, copy: Copy, summary: str, file: str | None, resume: str | None, *facts: str
) -> None:
    if copy.pruning:
        summary += f"\nOn resuming, {copy.store.agent.title} itself will {copy.pruning}."
    if resume:
        summary += f"\nGo on with `{printable(resume)}`."
    left_out = copy.omissions.items()
    fields = {
        "from": saved.agent.name,
        "to": copy.store.agent.name,
        "id": copy.id if file or resume else None,
        "output": file,
        "resume": resume,
        "budget": copy.result.budget,
        "skipped_lines": saved.skipped,
        "left_out": [{"what": what, "count": len(places), "places": places} for what, places in left_out],
        "agent_will": copy.pruning or None,
    }
    # With no model named, the agent's name stands for its usual one.
    model = "" if copy.result.model == copy.store.agent.name else copy.result.model
    title = ", ".join(filter(None, [f"{saved.name}: {saved.agent.title} session", *facts, model]))
    print_report(args, title, copy.result, summary, copy.omissions, **fields)


def outcome(result: Result, file: str | None) -> str:
    """Says how much was changed, and where that was written."""
    count, lossy = len(result.changes), sum(change.lossy for change in result.changes)
    counted = (
        f"{count} {'change' if count == 1 else 'changes'}, {lossy} lossy." if count else "Nothing to repair."
    )
    return f"{counted} Wrote {printable(file)}." if file and file != "-" else counted


def _place(path: str) -> dict[str, str | int]:
    """In a session of lines, a path starts with its line."""
    found = re.fullmatch(r"line (\d+)(?:: )?(.*)", path)
    return {"line": int(found[1]), "path": found[2]} if found else {}


def _edits(result: Result) -> list[str]:
    sections = []
    if changes := result.changes:
        rows = [
            (change.path, change.rule, change.action, "lossy" if change.lossy else "lossless", change.reason)
            for change in changes
        ]
        sections.append(table(("WHERE", "RULE", "ACTION", "LOSS", "WHY"), rows))
    if result.ladder:
        sections.append(_ladder(result.ladder))
    if result.failures:
        sections.append(f"These steps failed and were skipped: {', '.join(result.failures)}")
    return sections


def table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [heads, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(heads))]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _ladder(report: LadderReport) -> str:
    rows = [
        (rung.rung, f"{rung.count:,}", f"{rung.tokens_saved:,}", f"{rung.bytes_saved:,}")
        for rung in report.rungs
        if rung.count
    ]
    line = f"Shrunk from about {report.tokens_before:,} tokens to {report.tokens_after:,}"
    line += f", for a budget of {report.budget:,}." if report.budget else "."
    if report.lifted:
        line += " The newest turns had to be cut too."
    return f"{line}\n{table(('RUNG', 'EDITS', 'TOKENS SAVED', 'BYTES SAVED'), rows)}"
