"""Draws groups of learning curves."""

from pathlib import Path
from typing import Any

import numpy as np

from lit_dppo.analysis.curves import Curve
from lit_dppo.analysis.groups import Groups
from lit_dppo.checkpoint.files import replacing
from lit_dppo.errors import import_extra
from lit_dppo.intervals import bootstrap

_POINTS = 60
_AXIS_LABELS = {
    "steps": "environment steps",
    "seconds": "wall-clock seconds",
    "train": "training return (mean, 95% interval)",
    "eval": "evaluation return (mean, 95% interval)",
}


def draw(panels: dict[str, Groups], x_axis: str, y_axis: str, path: Path) -> None:
    """One panel per environment, one line per group: the mean, with its 95% interval."""
    figures: Any = import_extra("matplotlib.figure", "plot")
    ticker: Any = import_extra("matplotlib.ticker", "plot")
    columns = min(3, len(panels))
    rows = -(-len(panels) // columns)
    figure = figures.Figure(figsize=(1 + 5.5 * columns, 4.6 * rows), layout="constrained")
    for position, (title, groups) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, position)
        lines, labels = [], []
        for label, curves in groups.items():
            grid, returns = on_one_grid(curves, x_axis)
            (line,) = axes.plot(grid, returns.mean(axis=1), marker="o" * (len(grid) == 1))
            if len(curves) > 1:
                axes.fill_between(
                    grid, *bootstrap(returns), color=line.get_color(), alpha=0.2, lw=0
                )
            lines.append(line)
            labels.append(f"{label} ({len(curves)} run{'s' * (len(curves) > 1)})")
        axes.set_title(title, parse_math=False)
        axes.set(xlabel=_AXIS_LABELS[x_axis], ylabel=_AXIS_LABELS[y_axis])
        axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        below = {"loc": "upper left", "bbox_to_anchor": (0, -0.14), "frameon": False}
        for text in axes.legend(lines, labels, fontsize="small", **below).get_texts():
            text.set_parse_math(False)  # a $ in a user's name is only a $
    with replacing(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=110)


def on_one_grid(curves: list[Curve], x_axis: str) -> tuple[np.ndarray, np.ndarray]:
    """Smoothed returns, one column per run, over the stretch that all of them cover."""
    positions = [getattr(curve, x_axis) for curve in curves]
    end = min(xs[-1] for xs in positions)
    grid = np.unique(np.linspace(min(max(xs[0] for xs in positions), end), end, _POINTS))
    reach = (grid[-1] - grid[0]) / _POINTS
    columns = []
    for xs, curve in zip(positions, curves, strict=True):
        near = np.abs(xs - grid[:, None]) <= reach
        means = near @ curve.returns / np.maximum(near.sum(axis=1), 1)
        columns.append(np.where(near.sum(axis=1) > 1, means, np.interp(grid, xs, curve.returns)))
    return grid, np.column_stack(columns)
