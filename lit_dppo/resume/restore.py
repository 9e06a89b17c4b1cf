"""What a resume needs beyond the checkpoint, and what it may not change."""

from pathlib import Path
from typing import Any

from lit_dppo.algorithms.agent import Agent
from lit_dppo.checkpoint.experience import Experience, read_experience
from lit_dppo.checkpoint.format import Checkpoint
from lit_dppo.checkpoint.migrations import FORMAT_VERSION
from lit_dppo.checkpoint.migrations.experience import upgrade_experience
from lit_dppo.data.buffer import Buffer
from lit_dppo.data.collector import Collector
from lit_dppo.data.progress import Progress
from lit_dppo.data.settings import DataSettings
from lit_dppo.errors import UsageError, require_unchanged
from lit_dppo.networks.architecture import Architecture
from lit_dppo.rollout.messages import Job


def require_same_run(agent: Agent, data: DataSettings, checkpoint: Checkpoint) -> None:
    """Refuse a setting that the saved weights would silently overrule."""
    saved, architecture = checkpoint["data"], Architecture(**checkpoint["architecture"])
    for name in ("observation_space", "action_space"):
        if getattr(architecture, name) != getattr(agent.architecture, name):
            raise UsageError(f"cannot resume: the environment's {name} is not the saved one")
    require_unchanged("data.action_mask", architecture.masked, data.action_mask)
    require_unchanged("model", checkpoint["algorithm"], type(agent).__name__)
    require_unchanged("seed_everything", saved["seed"], data.seed)
    if "<" not in saved["env"] + data.spec.name:  # a function's name says nothing of what it builds
        require_unchanged("data.env", saved["env"], data.spec.name)
    earlier = vars(architecture) | checkpoint["hyper_parameters"]
    for name, setting in agent.Settings.declared().items():
        if setting.fixed and name in earlier:
            values = earlier[name], agent.settings[name]
            require_unchanged(f"model.{name}", *map(_without_copy_number, values))


def _without_copy_number(value: Any) -> Any:
    """A class that a notebook has defined twice is remembered as `Name#2`."""
    return value.partition("#")[0] if isinstance(value, str) else value


def path_in_folder(folder: Path, iteration: int) -> Path:
    """The iteration in its name pairs it with `last.ckpt`, whenever a crash comes."""
    return folder / f"resume-{iteration}.pkl"


def path_beside(checkpoint: Path) -> Path:
    """For a checkpoint that Lightning has written."""
    return checkpoint.with_name(f"{checkpoint.name}.resume.pkl")


def gather_experience(collector: Collector, buffer: Buffer, progress: Progress) -> Experience:
    """Every rank must call it."""
    return {
        "format_version": FORMAT_VERSION,
        "seconds": progress.seconds,  # tells it from another run's at the same path
        "setup": _setup(collector.job),
        "replay": buffer.save_experience(),
        **collector.save_environments(),
    }


def restore_experience(
    collector: Collector, buffer: Buffer, progress: Progress, checkpoint: Path
) -> list[str]:
    """Gives what the user should hear. This unpickles, so only a resume may call it."""
    saved, problem = _read(checkpoint, progress, collector.job)
    if len(set(collector.ranks.gather((progress.iteration, bool(saved))))) > 1:
        raise UsageError("the ranks see different files: every host needs the same run folder")
    notice = buffer.restore_experience(saved.get("replay"))
    if saved and saved["setup"] != _setup(collector.job):
        problem = "the environments' settings have changed"
    elif saved:
        if failures := collector.restore_environments(saved):
            problem = f"restoring an environment raised {failures[0]}"
        if any(state is None for state in saved["states"]):
            problem = f"the state of {collector.job.spec.name} cannot be saved"
    inexact = problem and f"The episodes restart, so this resume is not exact: {problem}."
    return [line for line in (notice, inexact) if line]


def _read(checkpoint: Path, progress: Progress, job: Job) -> tuple[Experience, str]:
    for path in (path_beside(checkpoint), path_in_folder(checkpoint.parent, progress.iteration)):
        if not path.exists():
            continue
        try:
            saved = upgrade_experience(read_experience(path), job.architecture.observations)
        except Exception as error:
            return {}, f"{path} cannot be read ({error})"
        if saved["seconds"] in (None, progress.seconds):
            return saved, ""
    return {}, "no environment state was saved with this checkpoint"


def _setup(job: Job) -> dict[str, Any]:
    built = {"kwargs": job.spec.kwargs, "wrappers": job.spec.wrappers, "backend": job.backend}
    return built | {"num_envs": len(job.envs), "whole_episodes": job.whole_episodes}
