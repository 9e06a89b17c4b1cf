"""Groups runs that differ only in their seed, and lists each group's final scores."""

import collections
import json
from pathlib import Path
from typing import Any

import numpy as np

from lit_dppo.analysis.curves import Curve, find_runs, read_curve
from lit_dppo.config.merging import Config, read_document
from lit_dppo.errors import UsageError, tell
from lit_dppo.intervals import bootstrap, interquartile_mean

Groups = dict[str, list[Curve]]

_NO_EFFECT_ON_LEARNING = (
    *("seed_everything", "eval_every", "recipes"),
    *("data.step_timeout", "trainer.logger"),
)
_MOST_DIFFERENCES = 3


def group_runs(paths: list[Path], y_axis: str = "train") -> dict[str, Groups]:
    """Environment -> a label that says what sets a config apart -> the curves of its seeds."""
    found: dict[str, dict[str, list[Any]]] = collections.defaultdict(
        lambda: collections.defaultdict(list)
    )
    what = "evaluation" if y_axis == "eval" else "episode"
    for run in {run.resolve(): run for path in paths for run in find_runs(path)}.values():
        if curve := read_curve(run, y_axis):
            settings = _settings(run)
            found[settings["data.env"]][json.dumps(settings, sort_keys=True)].append(curve)
        else:
            tell(f"{run} has logged no {what} yet, so it is left out.")
    if not found:
        raise UsageError(f"none of these runs has logged an {what} yet")
    return {
        env: dict(zip(_labels([json.loads(key) for key in groups]), groups.values(), strict=True))
        for env, groups in found.items()
    }


def score_table(panels: dict[str, Groups]) -> str:
    rows = [["environment", "config", "runs", "final score (IQM)", "95% interval", "each run"]]
    for env, groups in panels.items():
        for label, curves in groups.items():
            scores = np.array([curve.final_score for curve in curves])
            low, high = bootstrap(scores, interquartile_mean)
            interval = f"{_number(low)} to {_number(high)}" if len(scores) > 1 else "-"
            middle, each = _number(interquartile_mean(scores)), " ".join(map(_number, scores))
            rows.append([env, label, str(len(scores)), middle, interval, each])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _number(value: Any) -> str:
    return f"{value:.1f}" if abs(value) >= 100 else f"{value:.4g}"


def _settings(run: Path) -> dict[str, Any]:
    flat = Config(read_document(run / "config.yaml")).flat()
    # An unset key must compare equal to one that an earlier release did not have.
    set_keys = [key for key, value in flat.items() if value is not None and value is not False]
    return {key: flat[key] for key in set_keys if key not in _NO_EFFECT_ON_LEARNING}


def _labels(configs: list[dict[str, Any]]) -> list[str]:
    labels: list[str] = []
    for config in configs:
        alike = [
            other for other in configs if other["model.class_path"] == config["model.class_path"]
        ]
        keys = sorted({key for other in alike for key in other})
        differing = [
            key for key in keys if any(other.get(key) != config.get(key) for other in alike)
        ]
        shown = [
            f"{key.rpartition('.')[2]}={_short(config.get(key, _unset(key, alike)))}"
            for key in differing
        ]
        more = ["..."] * (len(shown) > _MOST_DIFFERENCES)
        model = config["model.class_path"].removeprefix("lit_dppo.")
        label = " ".join([model, *shown[:_MOST_DIFFERENCES], *more])
        labels.append(f"{label} #{len(labels) + 1}" if label in labels else label)
    return labels


def _unset(key: str, configs: list[dict[str, Any]]) -> bool | None:
    return False if any(config.get(key) is True for config in configs) else None


def _short(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else f"{value!s:.30}"
