"""Puts a run's state into a checkpoint."""

import copy
import dataclasses
from collections.abc import Callable

import lightning
from lightning_utilities import apply_to_collection
from torch import Tensor

from lit_dppo.algorithms.agent import Agent
from lit_dppo.algorithms.optimization import Optimization
from lit_dppo.checkpoint.format import Checkpoint
from lit_dppo.checkpoint.migrations import FORMAT_VERSION
from lit_dppo.checkpoint.secrets import without_secrets
from lit_dppo.envs import naming
from lit_dppo.runtime.rollouts import Rollouts
from lit_dppo.runtime.run import Run


class Checkpoints:
    """Both drivers write the same keys, so each resumes the other's runs."""

    optimization: Optimization

    def __init__(self, agent: Agent, rollouts: Rollouts) -> None:
        self._agent = agent
        self._rollouts = rollouts
        self.call_hooks: Callable[[Checkpoint, bool], None] = lambda *_: None  # under a Trainer

    def describe(self, run: Run) -> Checkpoint:
        """What we add to Lightning's checkpoint. It is the same on every rank."""
        agent = self._agent
        rollouts = self._rollouts
        learner = agent.learner_state() | {"optimization": self.optimization.describe()}
        learner["value_units"] = dataclasses.asdict(agent.buffer.units)
        inheritance = dataclasses.asdict(run.env.inheritance)
        described = {
            "format_version": FORMAT_VERSION,
            "algorithm": type(agent).__name__,
            "hyper_parameters": naming.to_plain(agent.hparams),
            "architecture": naming.to_plain(dataclasses.asdict(agent.architecture)),
            "filter": rollouts.filter.to_plain(),
            "env": dataclasses.asdict(rollouts.plan.spec) | {"inheritance": inheritance},
            "backend": rollouts.plan.backend,
            "env_metadata": run.env.export_metadata,
            "data": dict(rollouts.settings),
            "config": run.config,
            "automatic": sorted(rollouts.plan.automatic),
            "progress": rollouts.progress.to_plain(),
            "history": dataclasses.asdict(rollouts.history),
            "learner": learner | agent.buffer.state_dict(),
        }
        if not run.config and (run.data.demos or run.data.teacher):  # in the user's own Trainer
            described["guidance_folder"] = str(run.folder.absolute())
        return without_secrets(described)

    def make(self, run: Run, with_callbacks: bool) -> Checkpoint:
        """A copy, which later training leaves alone."""
        agent = self._agent
        optimization = self.optimization
        progress = self._rollouts.progress
        callbacks = run.callbacks if with_callbacks else []
        states = {callback.state_key: callback.state_dict() for callback in callbacks}
        lightning_part = {
            "pytorch-lightning_version": lightning.__version__,
            "epoch": progress.iteration,
            "global_step": progress.updates,
            "state_dict": dict(agent.state_dict()),
            "optimizer_states": [optimizer.state_dict() for optimizer in optimization.optimizers],
            "lr_schedulers": [scheduler.state_dict() for scheduler in optimization.schedulers],
            "callbacks": {key: state for key, state in states.items() if state},
        }
        checkpoint = copy.deepcopy(lightning_part | self.describe(run))
        self.call_hooks(checkpoint, with_callbacks)
        return self.on_cpu(checkpoint)

    def on_cpu(self, checkpoint: Checkpoint) -> Checkpoint:
        """So that it opens on a machine without this run's device."""
        if next(self._agent.parameters()).is_cpu:
            return checkpoint
        return apply_to_collection(checkpoint, Tensor, Tensor.cpu)
