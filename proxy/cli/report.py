"""What `check` and `convert` print, and the table that every command uses."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fairlead.proxy.records.readable import printable as printable

# Commands that only print a table must not load the pipeline.
if TYPE_CHECKING:
    from fairlead.budget.report import LadderReport
    from fairlead.proxy import Result
    from fairlead.proxy.sessions.copying import Copy
    from fairlead.proxy.sessions.finding import Saved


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
    """In a session of lines, a path starts with its line."""
    found = re.fullmatch(r"line (\d+)(?:: )?(.*)", path)
    return {"line": int(found[1]), "path": found[2]} if found else {}


def session_json(saved: Saved, copy: Copy, file: str | None, resume: str | None) -> dict[str, Any]:
    return as_json(copy.result) | {
        "from": saved.agent.name,
        "to": copy.store.agent.name,
        "id": copy.id if file or resume else None,
        "output": file,
        "resume": resume,
        "budget": copy.result.budget,
        "skipped_lines": list(saved.skipped),
        "left_out": [
            {"what": what, "count": len(places), "places": places} for what, places in copy.omissions.items()
        ],
        "agent_will": copy.pruning or None,
    }


def request_report(result: Result, file: str, output: str | None) -> str:
    title = _title(file, f"{result.dialect} request", result.model)
    return "\n\n".join([title, *_edits(result), _repaired(result, "request", output)])


def repair_report(saved: Saved, copy: Copy, file: str | None, resume: str | None) -> str:
    title = _title(saved.name, f"{saved.agent.title} session", copy.result.model)
    summary = _repaired(copy.result, "session", file) + _go_on(resume)
    return "\n\n".join([title, *_edits(copy.result), *_left_out(copy), summary])


def conversion_report(saved: Saved, copy: Copy, file: str | None, resume: str | None) -> str:
    result = copy.result
    # With no model named, the agent's name stands for its usual one.
    model = "" if result.model == copy.store.agent.name else result.model
    title = _title(saved.name, f"{saved.agent.title} session", f"for {copy.store.agent.title}", model)
    summary = f"About {result.tokens_sent:,} tokens, of a budget of {result.budget:,}. {_counted(result)}"
    summary += _wrote(file) if file else f" Imported it as {copy.id}."
    if copy.pruning:
        summary += f"\nOn resuming, {copy.store.agent.title} itself will {copy.pruning}."
    return "\n\n".join([title, *_edits(result), *_left_out(copy), summary + _go_on(resume)])


def _left_out(copy: Copy) -> list[str]:
    rows = [(what, f"{len(places):,}", places[0]) for what, places in copy.omissions.items()]
    return [table(("LEFT OUT", "COUNT", "FIRST AT"), rows)] if rows else []


def _title(name: str, *facts: str) -> str:
    return printable(f"{name}: {', '.join(filter(None, facts))}")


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


def _repaired(result: Result, kind: str, output: str | None) -> str:
    if result.changes and not output:
        return f"{_counted(result)} Add --output FILE to save the repaired {kind}."
    return _counted(result) + _wrote(output)


def _counted(result: Result) -> str:
    count, lossy = len(result.changes), sum(change.lossy for change in result.changes)
    return (
        f"{count} {'change' if count == 1 else 'changes'}, {lossy} lossy." if count else "Nothing to repair."
    )


def _wrote(file: str | None) -> str:
    return f" Wrote {printable(file)}." if file and file != "-" else ""


def _go_on(resume: str | None) -> str:
    return f"\nGo on with `{printable(resume)}`." if resume else ""


def table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [heads, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(heads))]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _ladder(report: LadderReport) -> str:
    rows = [
        (rung.rung, f"{rung.count:,}", f"{rung.tokens_saved:,}", f"{rung.bytes_saved:,}")
        for rung in report.rungs
    ]
    line = f"Shrunk from about {report.tokens_before:,} tokens to {report.tokens_after:,}"
    line += f", for a budget of {report.budget:,}." if report.budget else "."
    if report.lifted:
        line += " The newest turns had to be cut too."
    return f"{line}\n{table(('RUNG', 'EDITS', 'TOKENS SAVED', 'BYTES SAVED'), rows)}"
