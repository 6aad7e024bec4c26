"""Measures `text_tokens` against real tokenizers, or fits it to them. docs/tokens.md has the command."""

import argparse
import json
import statistics
import time
import timeit
from pathlib import Path

from corpus import Excerpt, excerpts
from fit import fit
from sources import counters, fetch

from fairlead.budget.text import text_tokens

PRICES = Path(__file__).parents[2] / "budget/text_prices.json"
FITTED_TO = {"openai": "o200k", "claude": "Claude 3-4.6", "claude-5": "Claude 4.7+", "gemini": "Gemma 3"}
Counted = list[tuple[Excerpt, dict[str, int]]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where downloads and counts are kept")
    parser.add_argument("--fit", action="store_true", help=f"write {PRICES.name} instead of measuring")
    options = parser.parse_args()
    fetch(options.folder)
    counted = count(options.folder)
    if options.fit:
        texts, counts = zip(*((e.text, n) for e, n in counted if not e.held_out), strict=True)
        tables = {ours: fit(texts, [n[real] for n in counts]) for ours, real in FITTED_TO.items()}
        PRICES.write_text(json.dumps(tables, indent=2) + "\n")
    else:
        report_errors([pair for pair in counted if pair[0].held_out])
        report_speed(
            options.folder, "".join(e.text for e, _ in counted if e.kind == "Code" and e.text.isascii())
        )


def count(folder: Path) -> Counted:
    saved = folder / "counts.json"
    if not saved.exists():
        real = counters(folder)
        saved.write_text(json.dumps([(e, {k: f(e.text) for k, f in real.items()}) for e in excerpts(folder)]))
    return [(Excerpt(*excerpt), counts) for excerpt, counts in json.loads(saved.read_text())]


def report_errors(counted: Counted) -> None:
    columns = [*FITTED_TO.items(), ("openai", "cl100k")]
    print(f"{len(counted)} held-out excerpts: mean error / 90th percentile of absolute error\n")
    print("| Text |", " | ".join(real for _, real in columns), "| o200k, by 4 bytes a token |")
    print("|---" * (len(columns) + 2) + "|")
    for kind in dict.fromkeys(excerpt.kind for excerpt, _ in counted):
        own = [(excerpt.text, counts) for excerpt, counts in counted if excerpt.kind == kind]
        ratios = [[text_tokens(text, ours) / n[real] for text, n in own] for ours, real in columns]
        ratios.append([len(text.encode()) / 4 / n["o200k"] for text, n in own])
        print(f"| {kind} |", " | ".join(map(_errors, ratios)), "|")


def _errors(ratios: list[float]) -> str:
    worst = statistics.quantiles([abs(ratio - 1) for ratio in ratios], n=10)[-1]
    return f"{statistics.mean(ratios) - 1:+.0%} / {worst:.0%}"


def report_speed(folder: Path, code: str) -> None:
    o200k = counters(folder)["o200k"]
    print("\n| Characters | CPU time | Times as fast as tiktoken |\n|---|---|---|")
    for size in (20, 1000, 100_000):
        text = code[:size]
        ours, theirs = (
            min(timeit.repeat(call, timer=time.process_time, number=200, repeat=5)) / 200
            for call in (lambda text=text: text_tokens(text, "openai"), lambda text=text: o200k(text))
        )
        print(f"| {size:,} | {ours * 1e6:.1f} µs | {theirs / ours:.0f} |")


if __name__ == "__main__":
    main()
