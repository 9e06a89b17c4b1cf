"""Reads learning curves from run folders, which may still be growing."""

import dataclasses
import math
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from lit_dppo.errors import UsageError, require_path
from lit_dppo.paths import check_for_tensorboard

Scalars = dict[str, dict[int, float]]  # tag -> environment step -> value

RETURN_TAGS = {"train": "rollout/return", "eval": "eval/return"}
_GRID_POINTS = 60


@dataclasses.dataclass(frozen=True)
class Curve:
    """One logged figure of one run.

    Attributes:
        steps: The environment steps at each point.
        seconds: The run's clock at each point.
        values: The figure at each point.
        final: Its last value. For `train` and `eval`, the run's final score: that of the policy it
            chose, else its latest evaluation, else the mean of its last 100 training episodes.
    """

    steps: np.ndarray
    seconds: np.ndarray
    values: np.ndarray
    final: float


def find_runs(path: Path) -> list[Path]:
    """The run at `path`, or all the runs below it."""
    require_path(path)
    top = path.parent.parent if path.suffix == ".ckpt" else path
    if not (runs := sorted(config.parent for config in top.glob("**/config.yaml"))):
        raise UsageError(f"{path} holds no run")
    return runs


def read_scalars(run: Path) -> Scalars:
    """All that a run has logged, without what a killed run logged after its last checkpoint."""
    check_for_tensorboard(run)
    scalars: Scalars = {}
    for file in sorted(run.glob("events.out.tfevents.*")):
        for event in LegacyEventFileLoader(str(file)).Load():
            if event.HasField("session_log"):
                for tag, points in scalars.items():
                    scalars[tag] = {step: v for step, v in points.items() if step < event.step}
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    scalars.setdefault(value.tag, {})[event.step] = value.simple_value
    return scalars


def curve_of(scalars: Scalars, y_axis: str = "train") -> Curve | None:
    """The curve of `train`, `eval` or a tag. None until a finite value has been logged."""
    logged = scalars.get(RETURN_TAGS.get(y_axis, y_axis), {})
    points = {step: value for step, value in logged.items() if math.isfinite(value)}
    clock = scalars.get("time/seconds", {})
    if not (points and clock):
        return None
    steps, values = np.array(sorted(points.items())).T
    # An evaluation may fall between the steps at which the clock was logged.
    seconds = np.interp(steps, *np.array(sorted(clock.items())).T)
    scores = points
    if y_axis in RETURN_TAGS:
        scores = _evaluations(scalars) or scalars.get("rollout/return_last_100") or points
    return Curve(steps, seconds, values, final=scores[max(scores)])


def _evaluations(scalars: Scalars) -> dict[int, float]:
    """None of them stands for a run whose latest evaluation was cut off."""
    scores = scalars.get("eval/return", {}) | scalars.get("eval/final_return", {})
    latest_cut = max(scalars.get("eval/cut_episodes", {}), default=-1)
    return {step: score for step, score in scores.items() if step >= latest_cut}


def on_one_grid(curves: list[Curve], x_axis: str) -> tuple[np.ndarray, np.ndarray]:
    """A grid over the stretch that all runs cover, and a column of smoothed values for each."""
    positions = [curve.steps if x_axis == "steps" else curve.seconds for curve in curves]
    end = min(xs[-1] for xs in positions)
    start = min(max(xs[0] for xs in positions), end)
    grid = np.unique(np.linspace(start, end, _GRID_POINTS))
    reach = (end - start) / _GRID_POINTS
    columns = []
    for xs, curve in zip(positions, curves, strict=True):
        near = np.abs(xs - grid[:, None]) <= reach
        counts = near.sum(axis=1)
        means = near @ curve.values / np.maximum(counts, 1)
        columns.append(np.where(counts > 1, means, np.interp(grid, xs, curve.values)))
    return grid, np.column_stack(columns)
