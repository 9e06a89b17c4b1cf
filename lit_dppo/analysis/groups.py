"""Groups runs that differ only in their seed, and names each group by what sets it apart."""

import collections
import json
from pathlib import Path

from lit_dppo.analysis.curves import RETURN_TAGS, Curve, curve_of, find_runs, read_scalars
from lit_dppo.checkpoint.migrations import quadrupeds, run_settings
from lit_dppo.config.merging import Config, read_document
from lit_dppo.errors import UsageError, suggestion, tell
from lit_dppo.redaction import redact

Groups = dict[str, list[Curve]]  # label -> the curves of its seeds
_Settings = dict[str, object]  # by dotted key

_NO_EFFECT_ON_LEARNING = (
    "seed_everything",
    "eval_every",
    "recipes",
    "data.step_timeout",
    "trainer.logger",
)
_MOST_DIFFERENCES = 3


def group_runs(paths: list[Path], y_axis: str = "train") -> dict[str, Groups]:
    """Each environment's groups, with the curves of `train`, `eval` or a logged tag."""
    runs = {run.resolve(): run for path in paths for run in find_runs(path)}
    curves = _read_curves(list(runs.values()), y_axis)
    found: dict[str, dict[str, list[Path]]] = collections.defaultdict(dict)
    for run, settings in _read_settings(list(curves)).items():
        groups = found[str(settings["data.env"])]
        groups.setdefault(_as_key(settings), []).append(run)
    panels = {}
    for env, groups in found.items():
        labels = _labels([json.loads(key) for key in groups])
        samples = [_one_for_each_seed(alike, curves) for alike in groups.values()]
        panels[env] = dict(zip(labels, samples, strict=True))
    return panels


def _one_for_each_seed(runs: list[Path], curves: dict[Path, Curve]) -> list[Curve]:
    """A repeat or a copy of a run is no further sample. The one that has gone furthest is kept."""
    by_seed: dict[object, list[Path]] = collections.defaultdict(list)
    for run in runs:
        config = Config(read_document(run / "config.yaml"))
        by_seed[config.values.get("seed_everything", 0)].append(run)
    kept = []
    for repeats in by_seed.values():
        furthest = max(repeats, key=lambda run: curves[run].steps[-1])
        kept.append(curves[furthest])
        for run in repeats:
            if run != furthest:
                tell(f"{run} has the settings and the seed of {furthest}, so it is left out.")
    return kept


def _read_curves(runs: list[Path], y_axis: str) -> dict[Path, Curve]:
    """Leaves out the runs that have not logged the figure, and refuses one that none has."""
    curves = {}
    tags: set[str] = set()
    for run in runs:
        scalars = read_scalars(run)
        tags.update(scalars)
        if curve := curve_of(scalars, y_axis):
            curves[run] = curve
    if y_axis not in RETURN_TAGS and y_axis not in tags:
        raise UsageError(_unknown_tag(y_axis, [*RETURN_TAGS, *sorted(tags)]))
    what = {"train": "episode", "eval": "evaluation"}.get(y_axis, f"finite {y_axis}")
    if not curves:
        article = "an" if y_axis in RETURN_TAGS else "a"
        raise UsageError(f"none of these runs has logged {article} {what} yet")
    for run in runs:
        if run not in curves:
            tell(f"{run} has logged no {what} yet, so it is left out.")
    return curves


def _unknown_tag(tag: str, choices: list[str]) -> str:
    same_ending = [choice for choice in choices if choice.endswith(f"/{tag}")]
    hint = f" Did you mean {' or '.join(same_ending)}?" if same_ending else suggestion(tag, choices)
    return f"none of these runs has logged {tag}.{hint} --y takes: {', '.join(choices)}"


def _read_settings(runs: list[Path]) -> dict[Path, _Settings]:
    """The settings that each run learnt with."""
    keys = {}
    stored = {}
    for run in runs:
        flat = redact(Config(read_document(run / "config.yaml")).flat())
        flat = quadrupeds.without_written_out(flat)
        settings = {key: flat[key] for key in flat if key not in _NO_EFFECT_ON_LEARNING}
        keys[run] = _as_key(settings)
        stored[keys[run]] = settings
    for key, settings in stored.items():
        if run_settings.undecided_keys(settings):
            stored[key] = _decided(settings, [run for run in runs if keys[run] == key])
    return {run: run_settings.without_unused(stored[keys[run]]) for run in runs}


def _decided(settings: _Settings, runs: list[Path]) -> _Settings:
    """Completed from a checkpoint of any of these runs, which all have these settings."""
    from lit_dppo.checkpoint.format import find_checkpoint, read_checkpoint  # it imports torch

    for run in runs:
        try:
            checkpoint = read_checkpoint(find_checkpoint(run))
        except UsageError:
            continue  # a curve needs no checkpoint
        return run_settings.with_decided_values(settings, checkpoint)
    return settings


def _as_key(settings: _Settings) -> str:
    return json.dumps(settings, sort_keys=True)


def _labels(configs: list[_Settings]) -> list[str]:
    """Each one's model, and the settings in which it differs from others of that model."""
    labels: list[str] = []
    for config in configs:
        model = str(config["model.class_path"])
        alike = [other for other in configs if other["model.class_path"] == model]
        words = []
        for key in sorted({key for other in alike for key in other}):
            values = [other.get(key) for other in alike]
            if any(value != config.get(key) for value in values):
                is_flag = any(value is True for value in values)
                own = config.get(key, False if is_flag else None)
                words.append(f"{key.rpartition('.')[2]}={_short(own)}")
        if len(words) > _MOST_DIFFERENCES:
            words[_MOST_DIFFERENCES:] = ["..."]
        label = " ".join([model.removeprefix("lit_dppo."), *words])
        labels.append(f"{label} #{len(labels) + 1}" if label in labels else label)
    return labels


def _short(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else f"{value!s:.30}"
