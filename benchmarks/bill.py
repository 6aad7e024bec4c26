"""The bill against the loss, for Fairlead and CliffCompaction on the same conversations.

    uv run --group bench --with cliffcompaction==0.1.0 python benchmarks/bill.py FILE... --chart FILE

A file holds one conversation a line, as Anthropic's `messages`, and may be compressed with xz. The ladder was
tuned on each file's second, fourth and so on, so those are left out unless `--all` is given.
"""

import argparse
import json
import lzma
from collections.abc import Iterator
from pathlib import Path

from fairlead.proxy.policy import Policy
from fairlead.proxy.replay import NEEDS, Replay, ReplayTally, Shrink
from fairlead.proxy.sessions.copying import RepairOptions
from fairlead.sanitizers.apis import APIS

MODEL = "claude-sonnet-4-5"
CHARTED = ("question", "replies", "names", "edits")


def conversations(files: list[Path], step: int) -> Iterator[Replay]:
    for file in files:
        with (lzma.open if file.suffix == ".xz" else open)(file, "rt", encoding="utf-8-sig") as lines:
            for line in list(filter(str.strip, lines))[::step]:
                request = {"model": MODEL, "max_tokens": 1024, "messages": json.loads(line)["messages"]}
                yield Replay(request, APIS["anthropic"].dialect, MODEL)


def fairlead(budget: int, low_water: float | None) -> Shrink:
    options = RepairOptions(Policy(budget_tokens=budget, low_water=low_water))
    return lambda body: options.repair(body, "anthropic", None).body


def cliff(budget: int) -> Shrink:
    """CliffCompaction's own engine, with its defaults and the budget as its threshold."""
    from cliffcompaction.config import Config
    from cliffcompaction.dialects.anthropic import DIALECT
    from cliffcompaction.engine import Engine

    engine = Engine(Config(threshold_tokens=budget))
    return lambda body: json.dumps(
        engine.prepare(json.loads(body), DIALECT).outgoing_body(), separators=(",", ":"), ensure_ascii=False
    ).encode()


def draw(results: dict[str, dict[int, ReplayTally]], file: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=(11, 3.6), dpi=110, layout="constrained")
    panels = figure.subplots(1, len(CHARTED), sharex=True)
    for axes, need in zip(panels, CHARTED, strict=True):
        for name, tallies in results.items():
            points = [(tally.bill, tally.share_missing(need)) for tally in tallies.values()]
            (line,) = axes.plot(*zip(*points, strict=True), marker="o", label=name, clip_on=False)
            for budget, point in zip(tallies, points, strict=True):
                style = {"textcoords": "offset points", "fontsize": 8, "color": line.get_color()}
                axes.annotate(f"{budget // 1000}k", point, (3, 5), **style)
        axes.set_title(f"Out of view:\n{NEEDS[need]}", fontsize=8.5)
        axes.margins(0.15)
        axes.set_ylim(bottom=0)
        axes.spines[["top", "right"]].set_visible(False)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
    figure.supxlabel(
        "Input bill at cache prices, against the uncut conversation. Each point is a budget.", size=9
    )
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--budgets", type=int, nargs="+", default=[40_000, 64_000])
    parser.add_argument("--low-water", type=float, nargs="+", help="compare these marks, not the proxies")
    parser.add_argument("--all", action="store_true", help="include the conversations that were tuned on")
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    replays = list(conversations(options.files, 1 if options.all else 2))
    contenders = {"Fairlead": lambda budget: fairlead(budget, None), "CliffCompaction 0.1": cliff}
    if options.low_water:
        contenders = {
            f"low_water {mark}": lambda budget, mark=mark: fairlead(budget, mark)
            for mark in options.low_water
        }

    print(f"{len(replays)} conversations, {sum(len(replay.needs) for replay in replays):,} requests")
    print("| | Budget | Bill | Cuts |", " | ".join(NEEDS), "|\n" + "|---" * (4 + len(NEEDS)) + "|")
    results: dict[str, dict[int, ReplayTally]] = {name: {} for name in contenders}
    for budget in options.budgets:
        for name, contender in contenders.items():
            results[name][budget] = tally = ReplayTally()
            for replay in replays:
                replay.run(contender(budget), tally)
            losses = [f"{tally.share_missing(need):.1%} of {tally.needed[need]:,}" for need in NEEDS]
            print(
                f"| {name} | {budget:,} | {tally.bill:.0%} | {tally.cuts} |",
                " | ".join(losses),
                "|",
                flush=True,
            )
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
