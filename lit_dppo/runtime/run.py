"""What callbacks see of a training run, and the base of those that work under both drivers."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback

from lit_dppo.algorithms.agent import Agent
from lit_dppo.checkpoint.format import Checkpoint, write_checkpoint
from lit_dppo.data.history import History
from lit_dppo.distributed.ranks import Ranks
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.networks.actor import numpy_weights
from lit_dppo.rollout.filter import Filter
from lit_dppo.rollout.messages import Acting, Episode, Snapshot
from lit_dppo.rollout.tensor.segment import TensorSegment
from lit_dppo.runtime.metrics import Metrics
from lit_dppo.runtime.rollouts import Rollouts


class Run:
    """A training run. A `RunCallback` is given it, and a model has it as `self.run`.

    Attributes:
        agent: The LightningModule.
        folder: The run folder. Write there only where `is_first_rank` is true.
        config: The run's whole config, as in `config.yaml`, and so without secrets. It is empty in
            a Trainer of your own.
        data: The `data` settings as attributes, with `steps` and `seed`.
        progress: Has `iteration`, `env_steps`, `updates`, `seconds` and `return_mean` (of the
            last 100 training episodes, or None). They are the same on every rank.
        status: `running`, and in the end `finished`, `solved`, `interrupted` or `failed`.
        resumed: Whether it goes on from a checkpoint.
    """

    ranks: Ranks

    def __init__(
        self,
        agent: Agent,
        rollouts: Rollouts,
        env: EnvFacts,
        make_checkpoint: Callable[["Run", bool], Checkpoint],
    ) -> None:
        self.agent = agent
        self.data = rollouts.settings
        self.progress = rollouts.progress
        self.folder = Path()
        self.config: dict[str, Any] = {}
        self.status = "running"
        self.resumed = False

        # For the drivers and our own callbacks:
        self.env = env
        self.spec = rollouts.plan.spec
        self.has_new_task = False  # it was resumed with another environment, kwargs or wrappers
        self.kept: set[str] = set()  # the checkpoints that a callback keeps up to date on a resume
        self.backend = rollouts.plan.backend
        self.is_judged_by_training = rollouts.plan.evaluates_in == "training_episodes"
        self.demo_return: float | None = None  # the demonstrations' mean, which is not the run's
        self.cohorts = rollouts.cohorts  # the episodes that judge it then
        self.metrics = Metrics(rollouts)
        self.callbacks: list[Callback] = []
        self.stages: dict[str, str] = {}  # short notes for the progress display
        self.last_evaluation: list[Episode] = []  # of the latest periodic evaluation
        # Fresh episodes of the policy that the run folder stands for, and that checkpoint's name.
        # `Evaluation` sets both in `on_run_end`. There are none if it is off, has failed or was
        # interrupted. An episode that is `cut_off` has no score.
        self.final_evaluation: list[Episode] = []
        self.final_checkpoint: str | None = None
        self.final_seeds: list[int] = []  # one for each of those episodes
        self.max_iterations: int | None = None  # the budget, where no steps are given
        self.stop_requested = False  # by this rank
        self.heard_signal = 0  # by this rank
        self.signal = 0  # by any rank
        self._rollouts = rollouts
        self._make_checkpoint = make_checkpoint

    @property
    def is_first_rank(self) -> bool:
        """Whether this is rank 0."""
        return self.ranks.rank == 0

    @property
    def fraction_done(self) -> float:
        """The share of the budget that is spent, from 0 to 1."""
        return self._fraction_done_in(0)

    def _fraction_done_in(self, iterations: int) -> float:
        if steps := self.data.steps:
            further = iterations * (self._rollouts.size or 0)
            return min(1.0, (self.progress.env_steps + further) / steps)
        return min(1.0, (self.progress.iteration + iterations) / (self.max_iterations or math.inf))

    @property
    def over(self) -> bool:
        """Whether the budget is spent, or the run has been stopped."""
        return self.status != "running" or self._rollouts.budget_spent

    @property
    def latest(self) -> dict[str, float]:
        """The last value of each figure that the run has logged, such as `eval/return`."""
        return self.metrics.latest

    def log(self, values: Mapping[str, float]) -> None:
        """Write scalars to every logger, at the current environment step. Only rank 0 writes."""
        self.metrics.log({name: float(value) for name, value in values.items()})

    def stop(self) -> None:
        """End the run after this iteration, as finished. One rank's call stops them all."""
        self.stop_requested = True

    def play(
        self, seeds: Sequence[int], snapshot: Snapshot | None = None, acting: Acting = "likeliest"
    ) -> list[Episode]:
        """Play one episode per seed, on the workers. Every rank must call it.

        Args:
            seeds: For the environment's `reset`.
            snapshot: An earlier policy, from `snapshot()`. The default is the current one.
            acting: `likeliest` or `sample` for the policy's own actions. `random` draws uniformly
                from those allowed. `idle` takes the one nearest to zero, or the first allowed.

        Returns:
            Each episode's `score`, `length` and `success` (None where the environment reports
            none), in order. Those of a worker that crashed twice are missing, and so are any
            that a signal has stopped. One that would not end has `cut_off` set, and its `score` is
            only the sum so far.
        """
        snapshot = dataclasses.replace(snapshot or self.snapshot(), acting=acting)
        episodes = self._rollouts.play(snapshot, seeds)
        if len(episodes) < len(seeds):  # a signal stops a tensor simulator's episodes
            self.handle_signals(self.ranks.gather(self.heard_signal))
        return episodes

    def snapshot(self) -> Snapshot:
        """A copy of the current policy, for `play`."""
        return self._snapshot_of(numpy_weights(self.agent.network.actor))

    def _snapshot_of(self, weights: dict[str, Any]) -> Snapshot:
        snapshot = Snapshot(
            self.progress.iteration, weights, self.filter, fraction_done=self.fraction_done
        )
        return self.agent.with_exploration(snapshot)

    def save(self, name: str) -> Path:
        """Write the checkpoint `checkpoints/<name>.ckpt`. Every rank must call it."""
        checkpoint = self.checkpoint()
        path = self.checkpoint_path(name)
        if self.is_first_rank:
            write_checkpoint(checkpoint, path)
        return path

    # For the drivers and our own callbacks

    @property
    def filter(self) -> Filter:
        """The observation normalisation."""
        return self._rollouts.filter

    @filter.setter
    def filter(self, filter: Filter) -> None:
        """Takes effect from the next rollout."""
        self._rollouts.filter = filter

    @property
    def history(self) -> History:
        """Training's returns and highest rewards."""
        return self._rollouts.history

    @property
    def last_rollout(self) -> TensorSegment | None:
        """This rank's share of it. None before the first, and while one is being collected."""
        return self._rollouts.latest

    def rollout_snapshot(self) -> Snapshot:
        """The policy for the next rollout. For a tensor simulator, it stays on the device."""
        if self.env.simulator:
            return self._snapshot_of(self.agent.network.actor.state_dict())
        return self.snapshot()

    def try_to_play(
        self, seeds: Sequence[int], snapshot: Snapshot, acting: Acting, max_steps: int
    ) -> list[Episode]:
        """As `play`, once training is over. A failure is silent, and only leaves episodes out."""
        snapshot = dataclasses.replace(snapshot, acting=acting)
        episodes = self._rollouts.try_to_play(snapshot, seeds, max_steps)
        self.handle_signals(self.ranks.gather(self.heard_signal))
        return episodes

    def checkpoint(self, with_callbacks: bool = True) -> Checkpoint:
        """A copy of the run's state, in memory."""
        return self._make_checkpoint(self, with_callbacks)

    def checkpoint_path(self, name: str) -> Path:
        """Where `save` writes that checkpoint."""
        return self.folder / "checkpoints" / f"{name}.ckpt"

    def handle_signals(self, heard_by_rank: Sequence[int]) -> None:
        """Mark the run as interrupted if any rank has had a signal."""
        if any(heard_by_rank):
            self.status = "interrupted"
            self.signal = max(heard_by_rank)


class RunCallback(Callback):
    """The base of callbacks that work under both drivers, and in a Trainer of your own.

    Every hook runs on every rank. What `state_dict` returns is saved with each checkpoint, and
    handed to `load_state_dict` on a resume.

    Attributes:
        order: Callbacks take their turns by it, lowest first. The gate has 1 and evaluation 2,
            so choose 3 to see this iteration's `eval/return`.
    """

    order = 0

    def on_run_built(self, run: Run) -> None:
        """Refuse bad settings here. No worker has started, and the ranks have not met."""

    def on_run_start(self, run: Run) -> None:
        """Called once the workers are ready, and a resume has restored everything."""

    def on_iteration_end(self, run: Run) -> None:
        """Called after each rollout and its updates."""

    def on_run_end(self, run: Run) -> None:
        """Called after the last iteration, also on an interruption. The workers are still there."""

    def on_run_closed(self, run: Run) -> None:
        """Called last, also after a failure, when the other ranks may be gone."""
