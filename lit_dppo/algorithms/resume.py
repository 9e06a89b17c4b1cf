"""What a resume needs beyond the checkpoint, and what it may not change."""

import dataclasses
import pickle
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lit_dppo.deploy.checkpoint import Checkpoint
from lit_dppo.deploy.files import replacing
from lit_dppo.errors import SettingError, UsageError, tell

if TYPE_CHECKING:
    from lit_dppo.algorithms.run import Run

_CAUSES = {"q_critics": "twin_critics"}  # fields of Architecture that a differently named key sets


def require_same_run(run: "Run", checkpoint: Checkpoint) -> None:
    """Refuse a setting that the saved weights would silently overrule."""
    saved, data = checkpoint["data"], run.collector.settings
    pairs = {
        "model": (checkpoint["algorithm"], type(run.agent).__name__),
        "model.optimizer": (
            checkpoint["hyper_parameters"]["optimizer"],
            run.agent.settings.optimizer,
        ),
        "seed_everything": (saved["seed"], data.seed),
    }
    if "<" not in saved["env"] + data.env:  # a function's name says nothing about what it builds
        pairs["data.env"] = saved["env"], data.env
    if run.agent.architecture.q_critics:
        pairs["data.num_envs"] = saved["num_envs"], data.num_envs  # replay has a column for each
    for name, value in dataclasses.asdict(run.agent.architecture).items():
        before = checkpoint["architecture"][name]
        if name.endswith("_space") and before != value:
            raise UsageError(f"cannot resume: the environment's {name} is not the saved one")
        if name != "encoder" or str(before).partition("#")[0] != str(value).partition("#")[0]:
            pairs[f"model.{_CAUSES.get(name, name)}"] = before, value
    for key, (before, now) in pairs.items():
        if before != now:
            raise SettingError(key, f"cannot change on a resume: it was {before}, and is now {now}")


def save_experience(run: "Run", folder: Path) -> Path:
    """Write the environments and replay. All ranks call it, and the first one writes.

    The iteration in the file's name pairs it with a checkpoint, whenever a crash comes.
    """
    environments = run.collector.save_environments()
    path = _experience_path(folder, run.progress.iteration)
    if run.is_first_rank:
        saved = {"setup": _setup(run), "replay": run.dataset.save_experience(), **environments}
        with replacing(path) as partial, partial.open("wb") as file:
            pickle.dump(saved, file, protocol=5)
    return path


def restore_experience(run: "Run", folder: Path | None) -> None:
    """This unpickles, so only a resume may call it."""
    saved, problem = _read(folder and _experience_path(folder, run.progress.iteration))
    if len(set(run.ranks.gather((run.progress.iteration, bool(saved))))) > 1:
        raise UsageError("the ranks see different files: every host needs the same run folder")
    run.dataset.restore_experience(saved.get("replay"))
    if saved and saved["setup"] != _setup(run):
        problem = "the environments' settings have changed"
    elif saved:
        if failures := run.collector.restore_environments(saved):
            problem = f"restoring an environment raised {failures[0]}"
        if any(state is None for state in saved["states"]):
            problem = f"the state of {run.collector.settings.env} cannot be saved"
    if problem and run.is_first_rank:
        tell(f"The episodes restart, so this resume is not exact: {problem}.")


def _read(path: Path | None) -> tuple[dict[str, Any], str]:
    if path is None or not path.exists():
        return {}, "no environment state was saved with this checkpoint"
    try:
        with path.open("rb") as file:
            return pickle.load(file), ""
    except Exception as error:
        return {}, f"{path} cannot be read ({error})"


def _experience_path(folder: Path, iteration: int) -> Path:
    return folder / f"resume-{iteration}.pkl"


def _setup(run: "Run") -> dict[str, Any]:
    job = run.collector.job
    built = {"kwargs": job.spec.kwargs, "wrappers": job.spec.wrappers, "backend": job.backend}
    return built | {"num_envs": len(job.envs), "whole_episodes": job.whole_episodes}
