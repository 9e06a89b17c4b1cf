"""The hyperparameter search of `lit-dppo sweep`, on Optuna."""

import json
import statistics
import warnings
from pathlib import Path
from typing import Any

from lit_dppo.analysis.sweep import Sweep
from lit_dppo.checkpoint.files import write_whole
from lit_dppo.config import yaml_text
from lit_dppo.config.merging import Config
from lit_dppo.errors import RunError, UsageError, import_extra, tell
from lit_dppo.runtime.run import Run, RunCallback
from lit_dppo.session import resolve

_CHECKS_PER_RUN = 5


class Pruning(RunCallback):
    """Stops a run whose training return is below the median of earlier trials at that point."""

    def __init__(self, trial: Any) -> None:
        self.trial, self.pruned, self._checked = trial, False, 0

    def on_iteration_end(self, run: Run) -> None:
        check, score = int(run.fraction_done * _CHECKS_PER_RUN), run.progress.return_mean
        if check > self._checked and score is not None and not run.over:
            self._checked = check
            with warnings.catch_warnings(action="ignore"):  # a resumed trial reports a step again
                self.trial.report(score, check)
            self.pruned = self.trial.should_prune()
            if self.pruned:
                run.stop()


def parse_space(entries: list[str], sweep: Sweep) -> dict[str, Any]:
    """Optuna's distribution for each key. Choices are kept as JSON, so that they may be lists."""
    kinds = import_extra("optuna", "sweep").distributions
    space = {}
    for entry in entries:
        key, _, text = entry.partition("=")
        is_list = text.startswith("[")
        parts = text.removesuffix(":log").split(":")
        values = yaml_text.parse(text if is_list else f"[{', '.join(parts)}]", f"--search {entry}")
        for value in values:
            resolve(sweep.request({key: value}).config)  # a bad key or value fails now
        try:
            if is_list:
                space[key] = kinds.CategoricalDistribution([json.dumps(value) for value in values])
            else:
                whole = _is_whole(
                    Config(resolve(sweep.request({key: values[0]}).config)).values, key
                )
                kind = kinds.IntDistribution if whole else kinds.FloatDistribution
                low, high = values
                space[key] = kind(low, high, log=text.endswith(":log"))
        except (ValueError, TypeError, IndexError) as error:
            raise UsageError(
                f"--search {entry} must be KEY=LOW:HIGH, KEY=LOW:HIGH:log or KEY=[A,B] ({error})"
            ) from None
    return space


def search(sweep: Sweep, space: dict[str, Any], trials: int) -> int:
    optuna: Any = import_extra("optuna", "sweep")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    states, journal = optuna.trial.TrialState, optuna.storages.journal
    path = sweep.folder / "study.log"
    Path(f"{path}.lock").unlink(missing_ok=True)  # left by a kill: the folder's lock is ours
    study = optuna.create_study(
        study_name="lit_dppo",
        storage=optuna.storages.JournalStorage(journal.JournalFileBackend(str(path))),
        direction="maximize",
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3),
        load_if_exists=True,
    )
    cut_short = [
        optuna.Trial(study, t._trial_id) for t in study.get_trials(states=[states.RUNNING])
    ]
    while cut_short or len(study.trials) < trials:
        study.sampler = optuna.samplers.TPESampler(seed=sweep.seeds[0] + 7919 * len(study.trials))
        trial = cut_short.pop() if cut_short else study.ask(space)
        if trial.params.keys() != space.keys():  # killed while it was being drawn
            study.tell(trial, state=states.FAIL)
            continue
        score, outcome = _run_trial(sweep, trial)
        study.tell(trial, score, states[outcome])
        result = outcome.lower() if score is None else f"{score:,.4g}"
        print(f"Trial {trial.number}: {result} with {_settings(trial)}", flush=True)
        if score is not None:
            _write_best(sweep, study.best_trial)
    if not study.get_trials(states=[states.COMPLETE]):
        raise RunError("no trial finished, so there are no best settings")
    best = study.best_trial
    print(f"Best: trial {best.number}, {best.value:,.4g} with {_settings(best)}")
    print(f"Train it with: lit-dppo run --config {_write_best(sweep, best)}")
    return 0


def _run_trial(sweep: Sweep, trial: Any) -> tuple[float | None, str]:
    pruning = Pruning(trial)
    scores: list[float] = []
    for seed in sweep.seeds:
        out = sweep.folder / f"trial_{trial.number}" / f"seed_{seed}"
        callbacks = [] if scores else [pruning]  # the first seed decides whether to go on
        try:
            scores.append(
                sweep.score(_settings(trial) | {"seed_everything": seed}, out, *callbacks)
            )
        except Exception as error:
            tell(f"Trial {trial.number} failed: {type(error).__name__}: {error}")
            return None, "FAIL"
        if pruning.pruned:
            return None, "PRUNED"
    return statistics.fmean(scores), "COMPLETE"


def _settings(trial: Any) -> dict[str, Any]:
    return {k: json.loads(v) if isinstance(v, str) else v for k, v in trial.params.items()}


def _write_best(sweep: Sweep, best: Any) -> Path:
    path = sweep.folder / "best.yaml"
    write_whole(path, yaml_text.dump(resolve(sweep.request(_settings(best)).config)).encode())
    return path


def _is_whole(values: Any, key: str) -> bool:
    """Whether the config holds an integer there, once the key's own rule has tidied it."""
    for part in key.replace(".init_args", "").split("."):
        values = values[part]
    return isinstance(values, int)
