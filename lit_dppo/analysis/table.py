"""Lists the final figures of groups of runs."""

import numpy as np

from lit_dppo.analysis.curves import RETURN_TAGS
from lit_dppo.analysis.groups import Groups
from lit_dppo.intervals import bootstrap, interquartile_mean


def final_table(panels: dict[str, Groups], y_axis: str = "train") -> str:
    """A row per group: its runs' final scores, or last values of a tag, and their middle."""
    figure = "final score" if y_axis in RETURN_TAGS else f"last {y_axis}"
    rows = [["environment", "config", "runs", f"{figure} (IQM)", "95% interval", "each run"]]
    for env, groups in panels.items():
        for label, curves in groups.items():
            finals = np.array([curve.final for curve in curves])
            low, high = bootstrap(finals, interquartile_mean)
            interval = f"{_number(low)} to {_number(high)}" if len(finals) > 1 else "-"
            middle = _number(interquartile_mean(finals))
            each = " ".join(map(_number, finals))
            rows.append([env, label, str(len(finals)), middle, interval, each])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _number(value: np.ndarray) -> str:
    return f"{value:.1f}" if abs(value) >= 100 else f"{value:.4g}"
