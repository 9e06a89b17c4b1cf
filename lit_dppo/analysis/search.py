"""The hyperparameter search of `lit-dppo sweep`. It needs the `sweep` extra, Optuna."""

import json
import shlex
import statistics
import warnings
from pathlib import Path

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, Trial, TrialState

from lit_dppo.analysis.sweep import Sweep
from lit_dppo.checkpoint.files import write_whole
from lit_dppo.config import yaml_text
from lit_dppo.config.merging import Config
from lit_dppo.errors import RunError, UsageError, tell
from lit_dppo.redaction import holds_secret, redact
from lit_dppo.runtime.run import Run, RunCallback
from lit_dppo.session import resolve

_CHECKS_PER_RUN = 5


class Pruning(RunCallback):
    """Stops a run whose training return is below the median of earlier trials at that point."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.pruned = False
        self._checked = 0

    def on_iteration_end(self, run: Run) -> None:
        """Reports the training return to Optuna after each fifth of the budget."""
        check = int(run.fraction_done * _CHECKS_PER_RUN)
        score = run.progress.return_mean
        if check > self._checked and score is not None and not run.over:
            self._checked = check
            with warnings.catch_warnings(action="ignore"):  # a resumed trial reports a step again
                self.trial.report(score, check)
            self.pruned = self.trial.should_prune()
            if self.pruned:
                run.stop()


def parse_space(entries: list[str], sweep: Sweep) -> dict[str, BaseDistribution]:
    """Optuna's distribution for each `--search`. Choices are kept as JSON, so they may be lists."""
    space: dict[str, BaseDistribution] = {}
    for entry in entries:
        key, _, text = entry.partition("=")
        is_list = text.startswith("[")
        parts = text.removesuffix(":log").split(":")
        values = yaml_text.parse(text if is_list else f"[{', '.join(parts)}]", f"--search {key}")
        if holds_secret(values, key):
            raise UsageError(
                f"--search {key} holds a secret, which the search would store. Give it as a flag, "
                "and search the entries beside it one by one, as in data.env_kwargs.g=1:10."
            )
        # A bad key or value fails now.
        configs = [Config(resolve(sweep.request({key: value}).config)) for value in values]
        try:
            if is_list:
                space[key] = CategoricalDistribution([json.dumps(value) for value in values])
            else:
                low, high = values
                kind = IntDistribution if _is_whole(configs[0], key) else FloatDistribution
                space[key] = kind(low, high, log=text.endswith(":log"))
        except (ValueError, TypeError) as error:
            raise UsageError(
                f"--search {entry} must be KEY=LOW:HIGH, KEY=LOW:HIGH:log or KEY=[A,B] ({error})"
            ) from None
    return space


def search(sweep: Sweep, space: dict[str, BaseDistribution], trials: int) -> None:
    """Runs trials until the study has that many, and keeps the best settings in `best.yaml`."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    path = sweep.folder / "study.log"
    Path(f"{path}.lock").unlink(missing_ok=True)  # left by a kill: the folder's lock is ours
    study = optuna.create_study(
        study_name="lit_dppo",
        storage=JournalStorage(JournalFileBackend(str(path))),
        direction="maximize",
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3),
        load_if_exists=True,
    )
    running = study.get_trials(states=[TrialState.RUNNING])
    cut_short = [Trial(study, trial._trial_id) for trial in running]
    while cut_short or len(study.trials) < trials:
        study.sampler = optuna.samplers.TPESampler(seed=sweep.seeds[0] + 7919 * len(study.trials))
        trial = cut_short.pop() if cut_short else study.ask(space)
        if trial.params.keys() != space.keys():  # killed while it was being drawn
            study.tell(trial, state=TrialState.FAIL)
            continue
        score, outcome = _run_trial(sweep, trial)
        study.tell(trial, score, outcome)
        result = outcome.name.lower() if score is None else f"{score:,.4g}"
        print(f"Trial {trial.number}: {result} with {_settings(trial)}", flush=True)
        if score is not None:
            _write_best(sweep, study.best_trial)
    if not study.get_trials(states=[TrialState.COMPLETE]):
        raise RunError("no trial finished, so there are no best settings")
    best = study.best_trial
    print(f"Best: trial {best.number}, {best.value:,.4g} with {_settings(best)}")
    print(f"Train it with: lit-dppo run --config {shlex.quote(str(_write_best(sweep, best)))}")


def _run_trial(sweep: Sweep, trial: Trial) -> tuple[float | None, TrialState]:
    pruning = Pruning(trial)
    scores: list[float] = []
    for seed in sweep.seeds:
        out = sweep.folder / f"trial_{trial.number}" / f"seed_{seed}"
        callbacks = [] if scores else [pruning]  # the first seed decides whether to go on
        settings = _settings(trial) | {"seed_everything": seed}
        try:
            scores.append(sweep.score(settings, out, *callbacks))
        except Exception as error:
            tell(f"Trial {trial.number} failed: {type(error).__name__}: {error}")
            return None, TrialState.FAIL
        if pruning.pruned:
            return None, TrialState.PRUNED
    return statistics.fmean(scores), TrialState.COMPLETE


def _settings(trial: Trial | FrozenTrial) -> dict[str, object]:
    return {k: json.loads(v) if isinstance(v, str) else v for k, v in trial.params.items()}


def _write_best(sweep: Sweep, best: FrozenTrial) -> Path:
    path = sweep.folder / "best.yaml"
    config = resolve(sweep.request(_settings(best)).config)
    write_whole(path, yaml_text.dump(redact(config)).encode())
    return path


def _is_whole(config: Config, key: str) -> bool:
    """Whether a checked config holds an integer there."""
    values = config.values
    for part in key.replace(".init_args", "").split("."):
        values = values[part]
    return isinstance(values, int)
