"""The geometry of the charts. Every position is a percentage, from the left and from the top."""

import math
import time
from collections.abc import Container, Sequence
from itertools import accumulate
from typing import Any

from fairlead.budget.report import LadderReport, RungReport
from fairlead.proxy.audit.stored import DAY, HOUR, StoredRecord

Chart = dict[str, Any]


def traffic(series: Sequence[dict[str, int]], step: int) -> Chart:
    top, grid = _scale(max((point["requests"] for point in series), default=0))
    slot = 100 / max(len(series), 1)
    bars = [
        point
        | {
            "x": (n + 0.12) * slot,
            "all": 100 * point["requests"] / top,
            "changed": 100 * point["changed_requests"] / top,
        }
        for n, point in enumerate(series)
    ]
    every = 4 if step < DAY else math.ceil(len(series) / 7)
    # At midday, a daily bar has its own date even where midnight falls between two whole hours.
    shape, offset = ("%H:%M", 0) if step == HOUR else ("%b %d", DAY // 2)
    ticks = [
        ((n + 0.5) * slot, time.strftime(shape, time.localtime(point["time"] + offset)))
        for n, point in enumerate(series)
        if n % every == 0
    ]
    return {"grid": grid, "ticks": ticks, "bars": bars, "width": slot * 0.76, "step": step}


def growth(records: Sequence[StoredRecord], cuts: Container[str]) -> Chart | None:
    """The records come oldest first. They are evenly spaced, so a night's pause squeezes nothing."""
    sized = [record for record in records if record.tokens_in is not None]
    if not sized:
        return None
    top, grid = _scale(max(max(record.tokens_in or 0, record.budget or 0) for record in sized))
    xs = [100 * n / (len(sized) - 1) for n in range(len(sized))] if len(sized) > 1 else [50.0]

    def y(tokens: int | None) -> float:
        return 100 - 100 * (tokens or 0) / top

    def line(name: str) -> str:
        points = [(x, getattr(record, name)) for x, record in zip(xs, sized, strict=True)]
        points = [point for point in points if point[1] is not None]
        if len(points) == 1:
            points = [(0, points[0][1]), (100, points[0][1])]
        return " ".join(f"{x:.2f},{y(tokens):.2f}" for x, tokens in points)

    shape = "%H:%M:%S" if sized[-1].time - sized[0].time < DAY / 2 else "%b %d %H:%M"
    labelled = sorted({round(share * (len(sized) - 1)) for share in (0.06, 0.28, 0.5, 0.72, 0.94)})
    return {
        "grid": grid,
        "ticks": [
            (min(max(xs[n], 3), 97), time.strftime(shape, time.localtime(sized[n].time))) for n in labelled
        ],
        "received": line("tokens_in"),
        "sent": line("tokens_sent"),
        "budget": line("budget"),
        "shrinks": [
            (x, y(record.tokens_sent), record)
            for x, record in zip(xs, sized, strict=True)
            if record.request_id in cuts
        ],
    }


def rungs(ladder: LadderReport | None) -> list[tuple[RungReport, float, float]]:
    """Divides the request as it came into what was kept and what each rung saved, with each x and width."""
    if not ladder:
        return []
    kept = RungReport("", 0, ladder.tokens_after, ladder.bytes_after)
    parts = [kept, *(report for report in ladder.rungs if report.count)]
    # A request that was over a limit on bytes may have lost few tokens.
    amounts = [max(part.tokens_saved if ladder.budget else part.bytes_saved, 0) for part in parts]
    widths = [100 * amount / (sum(amounts) or 1) for amount in amounts]
    return list(zip(parts, accumulate(widths, initial=0.0), widths, strict=False))


def _scale(highest: int) -> tuple[int, list[tuple[float, int]]]:
    """Returns a round top for the axis, and its lines with their values."""
    power = 10 ** math.floor(math.log10(max(highest / 4, 1)))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * 4 >= highest)
    top = step * max(math.ceil(highest / step), 1)
    return top, [(100 - 100 * value / top, value) for value in range(0, top + 1, step)]
