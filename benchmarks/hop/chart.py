"""Draws the CPU time that each hop spends, one panel for each kind of work."""

import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from tables import figure

_OURS, _OTHERS, _INK = "#0b6bcb", "#aab2bd", "#1f2933"


class Panel(NamedTuple):
    title: str
    unit: str
    cpu: Mapping[str, float]


def draw(panels: list[Panel], file: Path) -> None:
    rows = (len(panels) + 1) // 2
    page = Figure((10, 2.6 * rows), dpi=140, layout="constrained")
    page.suptitle(
        "CPU time that the proxy spends (less is better)", x=0.01, ha="left", weight="bold", color=_INK
    )
    page.get_layout_engine().set(hspace=0.1, wspace=0.06)
    for number, panel in enumerate(panels, 1):
        _bars(page.add_subplot(rows, 2, number), panel)
    page.savefig(file)


def _bars(axes: Axes, panel: Panel) -> None:
    names, values = list(panel.cpu), list(panel.cpu.values())
    bars = axes.barh(names, values, 0.66, color=[_OURS if name == "Fairlead" else _OTHERS for name in names])
    axes.bar_label(bars, [f"{figure(value)} {panel.unit}" for value in values], padding=4, color=_INK)
    axes.set_title(
        textwrap.fill(panel.title[0].upper() + panel.title[1:], 60), loc="left", size=10.5, color=_INK
    )
    axes.set(xlim=(0, max(values) * 1.22), xticks=[])
    axes.invert_yaxis()
    axes.tick_params(length=0, labelcolor=_INK)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.spines["left"].set_color(_OTHERS)
