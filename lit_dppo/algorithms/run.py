"""The state of a training run, which both drivers and all callbacks share."""

import copy
import dataclasses
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import lightning
import torch
from lightning.pytorch import Callback
from torch.optim import Optimizer

from lit_dppo.algorithms.hooks import RunCallback
from lit_dppo.algorithms.metrics import Metrics
from lit_dppo.algorithms.resume import require_same_run, restore_experience
from lit_dppo.data.collector import Collector
from lit_dppo.data.module import RolloutData
from lit_dppo.data.progress import Progress
from lit_dppo.data.ranks import Ranks
from lit_dppo.deploy.checkpoint import FORMAT_VERSION, Checkpoint, read_checkpoint
from lit_dppo.envs import naming
from lit_dppo.envs.seeds import Stream, derive_seed
from lit_dppo.errors import RunError
from lit_dppo.rollout.filter import Filter

if TYPE_CHECKING:
    from lit_dppo.algorithms.agent import Agent


class Run:
    """Building one checks every setting. Nothing is started or written until `start`."""

    def __init__(
        self,
        agent: "Agent",
        data: RolloutData,
        callbacks: Sequence[Callback],
        resume: Path | None = None,
    ) -> None:
        self.agent, self.callbacks = agent, list(callbacks)
        self.folder = Path()  # only the first rank writes there
        self.config: dict[str, Any] = {}
        self.status = "running"
        self.stages: dict[str, str] = {}  # short notes for the progress display
        self.heard_signal = 0  # by this rank
        self.signal = 0  # by any rank
        self.stop_requested = False  # by this rank; all stop after the next iteration
        self.closed = False
        self.restored: Checkpoint | None = None
        self.max_iterations: int | None = None
        self._experience_folder: Path | None = None

        settings = data._settings
        settings.num_envs = settings.num_envs or agent.default_num_envs
        settings.rollout_steps = settings.rollout_steps or agent.default_rollout_steps
        facts = data._spec.inspect()
        agent.build(agent.describe(facts), derive_seed(settings.seed, Stream.WEIGHTS))
        sequence_length = agent.settings.get("sequence_length", 1)
        self.collector = Collector(
            data, facts, agent.architecture, sequence_length, agent.take_snapshot
        )
        self.dataset = data._dataset = agent.make_dataset(self.collector)
        self.metrics = Metrics(self.collector)
        data._on_failure = self.close
        if resume:
            self.restore(read_checkpoint(resume), resume.parent)
        self._call("on_run_built")

    @classmethod
    def in_trainer(cls, agent: "Agent", trainer: Any) -> "Run":
        """For a user's own Trainer. A model that has learnt before keeps weights and filter."""
        learnt = (
            agent.run.checkpoint() if agent.run and agent.run.progress.iteration else agent._loaded
        )
        run = cls(agent, trainer.datamodule, trainer.callbacks)
        run.folder = Path(trainer.log_dir)
        run.max_iterations = trainer.max_epochs if (trainer.max_epochs or 0) > 0 else None
        if learnt:
            run._take_policy(learnt)
        return run

    @property
    def progress(self) -> Progress:
        return self.collector.progress

    @property
    def is_first_rank(self) -> bool:
        return self.ranks.rank == 0

    @property
    def over(self) -> bool:
        return self.status != "running" or self.collector.budget_spent

    @property
    def fraction_done(self) -> float:
        if steps := self.collector.settings.steps:
            return min(1.0, self.progress.env_steps / steps)
        return min(1.0, self.progress.iteration / (self.max_iterations or math.inf))

    def start(self, optimizer: Optimizer, loggers: Sequence[Any]) -> None:
        self.optimizer, self.ranks = optimizer, Ranks()
        self.metrics.loggers = loggers if self.is_first_rank else []
        self.dataset.device = next(self.agent.parameters()).device
        self.collector.start(self.ranks)
        if self.restored:
            # Only the moments: the rates are this run's own.
            state = self.restored["optimizer_states"][0]["state"]
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
            restore_experience(self, self._experience_folder)
        self._call("on_run_start")
        self._clock_zero = time.perf_counter() - self.progress.seconds

    def begin_iteration(self) -> None:
        settings = self.agent.settings
        self.collector.fraction_done = self.fraction_done
        schedule = 1 - self.fraction_done if settings.lr_schedule == "linear" else 1
        for group in self.optimizer.param_groups:
            has_own = group["name"] == "critic" and settings.critic_lr is not None
            rate = settings.critic_lr if has_own else settings.lr
            group["lr"] = rate * schedule * self.agent.lr_factor
        # For dropout in a user's encoder, so that there is no generator state to save.
        position = (self.progress.iteration, self.ranks.rank)
        torch.default_generator.manual_seed(
            derive_seed(self.collector.settings.seed, Stream.WEIGHTS, *position)
        )
        self._began = time.perf_counter(), self.progress.env_steps, self.progress.seconds
        self.collector.seconds_waited = 0.0

    def end_iteration(self) -> None:
        updated, progress = time.perf_counter(), self.progress
        began, steps_before, seconds_before = self._began
        clock = updated - self._clock_zero, updated - began
        own = (self.agent.take_recorded(), self.heard_signal, self.stop_requested, clock)
        recorded, signals, stops, clocks = zip(*self.ranks.gather(own), strict=True)
        means = {name: sum(of[name] for of in recorded) / len(recorded) for name in recorded[0]}
        self._require_finite(means)
        self._keep_ranks_alike()
        self.agent.adapt(means)
        progress.iteration += 1
        progress.seconds, self.iteration_seconds = clocks[0]  # one clock, so all ranks decide alike
        if any(stops):
            self.status = "finished"
        self.heed(signals)

        waited = self.collector.seconds_waited
        train = means | self.dataset.metrics | {"lr": self.optimizer.param_groups[0]["lr"]}
        speed = (progress.env_steps - steps_before) / (progress.seconds - seconds_before)
        self.metrics.add({f"train/{name}": value for name, value in train.items()})
        self.metrics.add({"time/collect": waited, "time/learn": updated - began - waited})
        self.metrics.add({"time/steps_per_second": speed})
        self.metrics.flush(force=self.over)
        self._call("on_iteration_end")
        self.metrics.add({"time/callbacks": time.perf_counter() - updated})

    def heed(self, signals: Sequence[int]) -> None:
        """`signals` are what each rank has heard."""
        if any(signals):
            self.status, self.signal = "interrupted", max(signals)

    def finish(self) -> None:
        self._call("on_run_end")
        if self.status == "running":
            self.status = "finished"
        self.ranks.wait()  # a launcher ends every rank once one exits, so all wait for the save

    def close(self) -> None:
        """Safe at any point, and more than once."""
        if self.closed:
            return
        self.closed = True
        if self.status == "running":
            self.status = "failed"
        try:
            self.collector.close()
        finally:
            if hasattr(self, "_clock_zero"):
                self._call("on_run_closed")

    def describe(self) -> Checkpoint:
        """What we add to Lightning's checkpoint. It is the same on every rank."""
        agent, collector = self.agent, self.collector
        return {
            "format_version": FORMAT_VERSION,
            "algorithm": type(agent).__name__,
            "hyper_parameters": naming.to_plain(agent.hparams),
            "architecture": naming.to_plain(dataclasses.asdict(agent.architecture)),
            "filter": collector.filter.to_plain(),
            "env": dataclasses.asdict(collector.job.spec),
            "data": dict(collector.settings),
            "config": self.config,
            "progress": self.progress.to_plain(),
            "learner": {"lr_factor": agent.lr_factor, **self.dataset.state_dict()},
        }

    def checkpoint(self, with_callbacks: bool = True) -> Checkpoint:
        """A copy, which later training leaves alone."""
        callbacks = self.callbacks if with_callbacks else []
        states = {callback.state_key: callback.state_dict() for callback in callbacks}
        lightning_part = {
            "pytorch-lightning_version": lightning.__version__,
            "epoch": self.progress.iteration,
            "global_step": self.progress.updates,
            "state_dict": {name: value.cpu() for name, value in self.agent.state_dict().items()},
            "optimizer_states": [self.optimizer.state_dict()],
            "lr_schedulers": [],
            "callbacks": {key: state for key, state in states.items() if state},
        }
        return copy.deepcopy(lightning_part | self.describe())

    def restore(self, checkpoint: Checkpoint, experience_folder: Path | None = None) -> None:
        require_same_run(self, checkpoint)
        self.restored, self._experience_folder = checkpoint, experience_folder
        self._take_policy(checkpoint)
        self.collector.progress = Progress.from_plain(checkpoint["progress"])
        self.agent.lr_factor = checkpoint["learner"]["lr_factor"]
        for callback in self.callbacks:
            if state := checkpoint.get("callbacks", {}).get(callback.state_key):
                callback.load_state_dict(state)

    def _take_policy(self, checkpoint: Checkpoint) -> None:
        self.agent.load_state_dict(checkpoint["state_dict"])
        self.dataset.load_state_dict(checkpoint["learner"])
        saved = Filter.from_plain(checkpoint["filter"])
        own = self.collector.filter
        self.collector.filter = dataclasses.replace(own, moments=saved.moments, frozen=saved.frozen)

    def _call(self, hook: str) -> None:
        ours = [callback for callback in self.callbacks if isinstance(callback, RunCallback)]
        for callback in sorted(ours, key=lambda callback: callback.order):
            getattr(callback, hook)(self)

    def _keep_ranks_alike(self) -> None:
        """DDP shares only gradients, and from those, unlike processors find unlike SOAP axes."""
        if self.ranks.size > 1 and self.agent.settings.optimizer == "soap":
            weights = {name: value.cpu() for name, value in self.agent.state_dict().items()}
            self.agent.load_state_dict(self.ranks.first(weights if self.is_first_rank else {}))

    def _require_finite(self, means: dict[str, float]) -> None:
        sums = torch.stack([parameter.detach().sum() for parameter in self.agent.parameters()])
        fields = means | {"the sum of the weights": sums.sum().item()}
        if bad := next((name for name, value in fields.items() if not math.isfinite(value)), None):
            raise RunError(
                f"training on {self.collector.settings.env} diverged at step "
                f"{self.progress.env_steps:,}: {bad} is {fields[bad]}. Nothing of it was saved. "
                "Try a lower model.lr."
            )
