"""Measures `text_tokens` against real tokenizers, or fits it to them. docs/tokens.md has the command."""

import argparse
import json
import re
import statistics
import time
import timeit
from pathlib import Path

from corpus import Excerpt, excerpts
from fit import fit
from fit_framing import estimate
from recordings import Recording, recordings, texts
from sources import counters, fetch

from fairlead.budget.meter import FRAMINGS
from fairlead.budget.text import TABLE_OF, text_tokens

PRICES = Path(__file__).parents[2] / "budget/text_prices.json"
FITTED_TO = {"openai": "o200k", "claude": "Claude 3-4.6", "claude-5": "Claude 4.7+", "gemini": "Gemma 3"}
LIVE_FAMILIES = ("gpt-4", "gpt-5", "claude", "claude-5", "gemini", "gemini-3")
# The weight of a provider's own count, against an excerpt's 1.
LIVE_EMPHASIS = 2
Counted = list[tuple[Excerpt, dict[str, int]]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where downloads and counts are kept")
    parser.add_argument(
        "--fit", type=Path, metavar="RECORDINGS", help=f"write {PRICES.name} instead of measuring"
    )
    options = parser.parse_args()
    fetch(options.folder)
    counted = count(options.folder)
    if options.fit:
        training = [each for each in recordings(options.fit) if not each.held_out]
        tables = {}
        for ours, real in FITTED_TO.items():
            samples = [(e.text, n[real], 1) for e, n in counted if not e.held_out]
            samples += [(text, tokens, LIVE_EMPHASIS) for text, tokens in live_texts(training, ours).items()]
            tables[ours] = fit(*zip(*samples, strict=True))
        PRICES.write_text(json.dumps(tables, indent=2) + "\n")
    else:
        report_errors([pair for pair in counted if pair[0].held_out])
        report_speed(
            options.folder, "".join(e.text for e, _ in counted if e.kind == "Code" and e.text.isascii())
        )


def live_texts(training: list[Recording], table: str) -> dict[str, int]:
    """The text of each request that is mostly text, with the provider's count less the framing."""
    found = {}
    for each in training:
        family = each.profile.tokenizer
        if (
            each.kind in ("Text", "Repeated sentences")
            and family in LIVE_FAMILIES
            and TABLE_OF[family] == table
        ):
            text = "\n".join(texts(each.request))
            guess = text_tokens(text, family)
            tokens = each.tokens - (estimate(each, FRAMINGS[family]) - guess)
            # Beyond this, the host has added or dropped something.
            if tokens > max(60, each.tokens / 2) and 0.7 < guess / tokens < 1.4:
                found.setdefault(frozenset(re.findall(r"[^\W\d]+", text)), (text, tokens))
    return dict(found.values())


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
