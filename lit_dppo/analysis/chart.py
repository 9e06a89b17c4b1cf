"""Draws groups of learning curves. It needs the `plot` extra."""

import math
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from lit_dppo.analysis.curves import on_one_grid
from lit_dppo.analysis.groups import Groups
from lit_dppo.checkpoint.files import replacing
from lit_dppo.intervals import bootstrap

_X_LABELS = {"steps": "environment steps", "seconds": "wall-clock seconds"}
_Y_LABELS = {"train": "training return", "eval": "evaluation return"}


def draw(panels: dict[str, Groups], x_axis: str, y_axis: str, path: Path) -> None:
    """One panel per environment, one line per group: the mean, with its 95% interval."""
    columns = min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(1 + 5.5 * columns, 4.6 * rows), layout="constrained")
    for position, (title, groups) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, position)
        _draw_groups(axes, groups, x_axis)
        # Without `parse_math`, a $ in a user's name is only a $.
        axes.set_title(title, parse_math=False)
        axes.set_ylabel(f"{_Y_LABELS.get(y_axis, y_axis)} (mean, 95% interval)", parse_math=False)
        axes.set_xlabel(_X_LABELS[x_axis])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
    with replacing(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=110)


def _draw_groups(axes: Axes, groups: Groups, x_axis: str) -> None:
    lines = []
    labels = []
    for label, curves in groups.items():
        grid, values = on_one_grid(curves, x_axis)
        [line] = axes.plot(grid, values.mean(axis=1), marker="o" if len(grid) == 1 else "")
        if len(curves) > 1:
            axes.fill_between(grid, *bootstrap(values), color=line.get_color(), alpha=0.2, lw=0)
        lines.append(line)
        labels.append(f"{label} ({len(curves)} {'runs' if len(curves) > 1 else 'run'})")
    legend = axes.legend(
        lines, labels, fontsize="small", loc="upper left", bbox_to_anchor=(0, -0.14), frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
