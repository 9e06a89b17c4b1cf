"""Everything that a resume restores, in the order of `Resume`'s methods.

From the checkpoint: the counters, the observation normalisation, the weights, the callbacks'
state and the optimisers. From the pickle beside it: the environments and any replay. Random
streams need nothing, because each is derived from the seed and the iteration, or is saved with its
environment.

Settings are restored before any of this: `stored_run.py` reads the run's `config.yaml`, and
`config/plan.py` gives any that the user has not set the checkpoint's value.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from lightning.pytorch import Callback

from lit_dppo.algorithms.agent import Agent
from lit_dppo.algorithms.optimization import Optimization
from lit_dppo.checkpoint.experience import Experience, read_experience
from lit_dppo.checkpoint.format import Checkpoint
from lit_dppo.checkpoint.migrations import FORMAT_VERSION
from lit_dppo.checkpoint.migrations.experience import upgrade_experience
from lit_dppo.data.buffer import Buffer
from lit_dppo.data.collector import Collector
from lit_dppo.data.progress import Progress
from lit_dppo.data.settings import DataSettings
from lit_dppo.data.value_units import ValueUnits
from lit_dppo.envs import naming
from lit_dppo.errors import UsageError, require_unchanged
from lit_dppo.networks.architecture import Architecture
from lit_dppo.redaction import redact
from lit_dppo.rollout.filter import Filter, Moments
from lit_dppo.rollout.messages import Job

_OTHER_SPACE = "cannot resume: the environment's {} is not the saved one"


@dataclasses.dataclass(frozen=True)
class Resume:
    """A checkpoint that a run goes on from, its file, and the settings set back to `auto`."""

    checkpoint: Checkpoint
    path: Path
    reset: frozenset[str] = frozenset()

    def require_same_run(self, agent: Agent, data: DataSettings) -> None:
        """Refuse a setting that the saved weights would silently overrule."""
        checkpoint = self.checkpoint
        saved = checkpoint["data"]
        architecture = Architecture(**checkpoint["architecture"])
        if architecture.observation_space != agent.architecture.observation_space:
            raise UsageError(_OTHER_SPACE.format("observation_space"))
        if not agent.architecture.has_actions_of(architecture):
            raise UsageError(_OTHER_SPACE.format("action_space"))
        require_unchanged("data.action_mask", architecture.masked, data.action_mask)
        normalizes = saved["normalize_rewards"]
        require_unchanged("data.normalize_rewards", normalizes, data.normalize_rewards)
        require_unchanged("model", checkpoint["algorithm"], type(agent).__name__)
        require_unchanged("seed_everything", saved["seed"], data.seed)
        if "<" not in saved["env"] + data.spec.name:  # a function's name does not identify it
            require_unchanged("data.env", saved["env"], data.spec.name)
        earlier = vars(architecture) | checkpoint["hyper_parameters"]
        for name, setting in agent.Settings.declared().items():
            if setting.fixed and name in earlier:
                before = redact(_without_copy_number(earlier[name]))
                now = redact(_without_copy_number(agent.settings[name]))
                require_unchanged(f"model.{name}", before, now)
        agent.buffer.check_resume(saved)

    def restore_counters(self, agent: Agent, progress: Progress) -> None:
        """Steps, updates, seconds, recent episodes, and the adaptive learning rate's factor."""
        vars(progress).update(vars(Progress.from_plain(self.checkpoint["progress"])))
        agent.load_learner_state(self.checkpoint["learner"])

    def restore_weights_and_callbacks(self, agent: Agent, callbacks: Sequence[Callback]) -> None:
        """Under a Trainer, Lightning does this itself."""
        agent.load_state_dict(self.checkpoint["state_dict"], agent.strict_loading)
        for callback in callbacks:
            if state := self.checkpoint.get("callbacks", {}).get(callback.state_key):
                callback.load_state_dict(state)

    def restore_optimizers(self, optimization: Optimization) -> None:
        """Their moments and schedules. An option that the user has changed takes its new value."""
        checkpoint = self.checkpoint
        if "optimizer_states" not in checkpoint:
            raise UsageError(
                "this checkpoint holds only weights, so training cannot resume from it"
            )
        optimization.load(
            checkpoint["optimizer_states"],
            checkpoint["lr_schedulers"],
            checkpoint["learner"]["optimization"],
        )

    def restore_experience(
        self, collector: Collector, buffer: Buffer, progress: Progress
    ) -> list[str]:
        """The replay, each environment in mid-episode, and any rollout that was made ahead.

        Gives what the user should be told. This unpickles, so only a resume may call it.
        """
        saved, problem = self._read_experience(progress, collector.job)
        if len(set(collector.ranks.gather((progress.iteration, bool(saved))))) > 1:
            raise UsageError("the ranks see different files: every host needs the same run folder")
        notice = buffer.restore_experience(saved.get("replay"))
        has_curricula = collector.restore_curricula(saved, progress.env_steps)
        if saved and not naming.are_same(saved["setup"], _setup(collector.job)):
            problem = "the environments' settings have changed"
        elif saved:
            if failures := collector.restore_environments(saved):
                problem = f"restoring an environment raised {failures[0]}"
            if any(state is None for state in saved["states"]):
                problem = f"the state of {collector.job.spec.name} cannot be saved"
        inexact = problem and f"The episodes restart, so this resume is not exact: {problem}."
        if inexact and has_curricula:
            what = "curricula are" if "curricula" in saved else "step counter is"
            inexact += f" The simulator's {what} restored."
        return [line for line in (notice, inexact) if line]

    def _read_experience(self, progress: Progress, job: Job) -> tuple[Experience, str]:
        """It, or else why there is none."""
        for path in (path_beside(self.path), path_in_folder(self.path.parent, progress.iteration)):
            if not path.exists():
                continue
            try:
                saved = upgrade_experience(read_experience(path), job.architecture.observations)
            except Exception as error:
                return {}, f"{path} cannot be read ({error})"
            if saved["seconds"] in (None, progress.seconds):
                return saved, ""
        return {}, "no environment state was saved with this checkpoint"


def restore_statistics(checkpoint: Checkpoint, buffer: Buffer, filter: Filter) -> Filter:
    """The critic's units, and the observation normalisation, whose limits are this run's own."""
    buffer.load_state_dict(checkpoint["learner"])
    buffer.units = ValueUnits(**checkpoint["learner"]["value_units"])
    saved = checkpoint["filter"]
    return dataclasses.replace(filter, moments=Moments.from_plain(saved), frozen=saved["frozen"])


def gather_experience(collector: Collector, buffer: Buffer, progress: Progress) -> Experience:
    """What `Resume.restore_experience` will need. Every rank must call it."""
    return {
        "format_version": FORMAT_VERSION,
        "seconds": progress.seconds,  # tells it from another run's at the same path
        "setup": redact(_setup(collector.job)),
        "replay": buffer.save_experience(),
        **collector.save_environments(),
    }


def path_in_folder(folder: Path, iteration: int) -> Path:
    """Of the pickle. The iteration in its name pairs it with `last.ckpt`, even after a crash."""
    return folder / f"resume-{iteration}.pkl"


def path_beside(checkpoint: Path) -> Path:
    """Of the pickle, for a checkpoint that Lightning has written."""
    return checkpoint.with_name(f"{checkpoint.name}.resume.pkl")


def _without_copy_number(value: object) -> object:
    """A class that a notebook has defined twice is remembered as `Name#2`."""
    return value.partition("#")[0] if isinstance(value, str) else value


def _setup(job: Job) -> dict[str, object]:
    """What must stay the same for the saved environments to fit."""
    return {
        "kwargs": job.spec.kwargs,
        "wrappers": job.spec.wrappers,
        "backend": job.backend,
        "num_envs": len(job.envs),
        "whole_episodes": job.whole_episodes,
    }
