"""Reads learning curves from run folders, which may still be growing."""

import dataclasses
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from lit_dppo.errors import UsageError, require_path

_TAGS = {"train": "rollout/return", "eval": "eval/return"}


@dataclasses.dataclass(frozen=True)
class Curve:
    steps: np.ndarray
    seconds: np.ndarray
    returns: np.ndarray
    final_score: float  # the last evaluation, or without one the last 100 training episodes


def find_runs(path: Path) -> list[Path]:
    """The run at `path`, or all the runs below it."""
    require_path(path)
    top = path.parent.parent if path.suffix == ".ckpt" else path
    if not (runs := sorted(config.parent for config in top.glob("**/config.yaml"))):
        raise UsageError(f"{path} holds no run")
    return runs


def read_scalars(run: Path) -> dict[str, dict[int, float]]:
    """Tag -> step -> value, without what a killed run logged after its last checkpoint."""
    scalars: dict[str, dict[int, float]] = {}
    for file in sorted(run.glob("events.out.tfevents.*")):
        for event in LegacyEventFileLoader(str(file)).Load():
            if event.HasField("session_log"):
                for tag, points in scalars.items():
                    scalars[tag] = {step: v for step, v in points.items() if step < event.step}
            for value in event.summary.value:
                if value.HasField("simple_value"):
                    scalars.setdefault(value.tag, {})[event.step] = value.simple_value
    return scalars


def read_curve(run: Path, y_axis: str = "train") -> Curve | None:
    """Of training's returns, or with `eval` of evaluation's. None until one has been logged."""
    scalars = read_scalars(run)
    returns, clock = scalars.get(_TAGS[y_axis], {}), scalars.get("time/seconds", {})
    if not (returns and clock):
        return None
    scores = scalars.get("eval/return") or scalars.get("rollout/return_last_100") or returns
    (steps, values), ticks = (np.array(sorted(series.items())).T for series in (returns, clock))
    # An evaluation may fall between the steps at which the clock was logged.
    return Curve(steps, np.interp(steps, *ticks), values, scores[max(scores)])
