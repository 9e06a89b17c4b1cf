"""Takes a run through its stages. Both drivers call these methods, in the order they stand in."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback
from torch.optim import Optimizer

from lit_dppo.algorithms.agent import Agent
from lit_dppo.algorithms.network_builder import NetworkBuilder
from lit_dppo.algorithms.optimization import Optimization
from lit_dppo.algorithms.soap import Soap
from lit_dppo.checkpoint.experience import Experience
from lit_dppo.checkpoint.format import Checkpoint, read_checkpoint
from lit_dppo.config.inspection import inspect_for_training
from lit_dppo.data.buffer import Rollout
from lit_dppo.data.pools import check_world
from lit_dppo.data.progress import Progress
from lit_dppo.data.settings import DataSettings
from lit_dppo.distributed.ranks import Ranks
from lit_dppo.envs.seeds import Stream, derive_seed, generator
from lit_dppo.envs.spaces.nested import in_order_of
from lit_dppo.errors import RunError, UsageError, tell
from lit_dppo.networks import pictures
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.numpy_actor import actor as numpy_actor
from lit_dppo.resume import restore as resume
from lit_dppo.resume.fine_tuning import WarmStart
from lit_dppo.resume.last_checkpoint import LastCheckpoint
from lit_dppo.rollout.backends import choose_backend
from lit_dppo.rollout.filter import Moments
from lit_dppo.rollout.heap import map_large_blocks
from lit_dppo.rollout.messages import Job
from lit_dppo.runtime import former_defaults
from lit_dppo.runtime.checkpoints import Checkpoints
from lit_dppo.runtime.rollouts import Rollouts
from lit_dppo.runtime.run import Run, RunCallback
from lit_dppo.runtime.store_link import StoreLink
from lit_dppo.runtime.tensorboard import send_hyperparameters


class Engine:
    """Building one checks every setting. Nothing is started or written until `start`."""

    optimization: Optimization

    def __init__(
        self,
        agent: Agent,
        data: DataSettings,
        callbacks: Sequence[Callback],
        world_size: int,
        resume_from: Path | None = None,
        init_from: str | None = None,
    ) -> None:
        self._cleanup = contextlib.ExitStack()
        with self._cleanup:  # closes a tensor simulator if a setting is refused
            self._warm_start = WarmStart(init_from) if init_from and not resume_from else None
            self._build(agent, DataSettings(data), world_size, resume_from)
            self.set_callbacks(callbacks)
            self._cleanup = self._cleanup.pop_all()

    def _build(
        self, agent: Agent, data: DataSettings, world_size: int, resume_from: Path | None
    ) -> None:
        self._open_data = [key for key in former_defaults.DATA if data[key] is None]
        data.fill_in(agent)
        checkpoint = read_checkpoint(resume_from) if resume_from else agent.loaded_checkpoint
        earlier = self._warm_start.checkpoint if self._warm_start else checkpoint
        if earlier:
            former_defaults.keep_for_model(agent, earlier, only_shape=bool(self._warm_start))
        keeps_normalizer = bool(earlier and earlier["env"]["keeps_normalizer"])
        spec = dataclasses.replace(data.spec, keeps_normalizer=keeps_normalizer)
        facts = inspect_for_training(spec, data, agent.needs_bounded_actions, world_size)
        if facts.simulator:
            self._cleanup.callback(facts.simulator.close)
        architecture = getattr(agent, "architecture", None)
        self.agent = agent
        self._earlier_weights = agent.state_dict(keep_vars=True) if architecture else {}
        stored = Architecture(**earlier["architecture"]) if earlier else None
        if stored:  # the weights read the entries in their own order
            space = in_order_of(facts.observation_space, stored.observations.space)
            actions = in_order_of(facts.action_space, stored.actions.space)
            facts = dataclasses.replace(facts, observation_space=space, action_space=actions)
        described = agent.describe(facts, data.action_mask)
        described = described.with_units_of(stored) if stored else described
        if self._warm_start:
            self._warm_start.check(described)
        if not (architecture and architecture.has_layers_of(described)):
            agent.build(described, derive_seed(data.seed or 0, Stream.WEIGHTS))
        agent.architecture, agent.lr_factor = described, 1.0
        backend = choose_backend(data.spec, facts, data.backend, data.action_mask)
        data.fill_in_rollouts(agent, backend, facts.episode_limit)
        job = Job(
            spec,
            backend,
            described,
            range(data["num_envs"]),
            data.seed or 0,
            data["rollout_steps"],
            data.whole_episodes,
            facts.episode_limit,
            data["stagger_episodes"],
            agent.settings.get("sequence_length", 1),
            total_envs=data["num_envs"],
            tracks_actions=bool(data.ray),
            total_steps=data.steps,
        )
        self.rollouts, agent.buffer = Rollouts(job, data, facts), agent.make_buffer(job)
        self.checkpoints = Checkpoints(agent, self.rollouts)
        self.run = agent.run = Run(agent, self.rollouts, facts, self.checkpoints.make)
        self.last_checkpoint: LastCheckpoint | None = None
        self.restored: Checkpoint | None = None
        self.has_hooks = True  # whether a user's code may change the networks during the run
        self._builder: NetworkBuilder | None = None
        self._store_link = StoreLink()
        self._started = self._finished = self._closed = self._said_rate_is_theirs = False
        if checkpoint and resume_from:
            self.restore(checkpoint, resume_from)
        elif self._warm_start:
            self._warm_start.take_filter(self.rollouts)
        elif checkpoint:
            self._take_statistics(checkpoint)

    def set_callbacks(self, callbacks: Sequence[Callback]) -> None:
        known, self.run.callbacks = self.run.callbacks, list(callbacks)
        self._call("on_run_built", [callback for callback in callbacks if callback not in known])

    def keep_last_checkpoint(self) -> None:
        self.last_checkpoint = LastCheckpoint(self.run, self.gather_experience)

    def restore(self, checkpoint: Checkpoint, path: Path) -> None:
        """All of a resume that the driver does not do, which loads weights and callbacks."""
        agent, run = self.agent, self.run
        former_defaults.keep_for_model(agent, checkpoint)
        former_defaults.keep_for_data(agent, self.rollouts, self._open_data, checkpoint)
        resume.require_same_run(agent, run.data, checkpoint)
        stored = Architecture(**checkpoint["architecture"])
        shape = {name: agent.settings[name] for name in former_defaults.SHAPE}
        architecture = dataclasses.replace(agent.architecture, **shape).with_units_of(stored)
        if architecture != agent.architecture:
            if not architecture.has_layers_of(agent.architecture):
                agent.build(architecture)
                agent.configure_model()
            self._use_architecture(architecture)
            agent.buffer = agent.make_buffer(self.rollouts.job)
        agent.buffer.check_resume(checkpoint["data"])
        self.restored, self.restored_path, run.resumed = checkpoint, path, True
        self._take_statistics(checkpoint)
        vars(run.progress).update(vars(Progress.from_plain(checkpoint["progress"])))
        agent.lr_factor = checkpoint["learner"]["lr_factor"]

    def check_world(self, size: int, on_this_host: int) -> None:
        check_world(self.run.data, size, self.run.backend)
        self.agent.buffer.check_world(size, on_this_host)

    def connect(self) -> None:
        """Once the ranks have met, and before the user's first hook."""
        run = self.run
        run.ranks = Ranks()
        run.folder = run.ranks.first(run.folder)
        self._seed_torch(0)  # for layers that the hooks make

    def finish_network(self) -> None:
        """After `setup` and `configure_model`, before weights are loaded or optimisers made."""
        if self._builder:
            return
        agent, now = self.agent, self.agent.state_dict(keep_vars=True)
        if lazy := [name for name, value in now.items() if torch.nn.parameter.is_lazy(value)]:
            raise UsageError(
                f"{lazy[0]} is lazy, but the workers need its size. Give the layer one."
            )
        # A model that has learnt before keeps its weights, even in layers that were made anew.
        replaced = {n: w for n, w in self._earlier_weights.items() if now.get(n, w) is not w}
        try:
            agent.load_state_dict(replaced, strict=False)
        except RuntimeError as error:
            raise UsageError(
                f"this model's weights do not fit {self.run.data.env}: {error}"
            ) from None
        agent.finish_network()
        if self._warm_start and not self.restored:
            self._warm_start.take_weights(agent)
            self.say(self._warm_start.notice)
        self._builder = NetworkBuilder(agent)
        self._use_architecture(self._builder.architecture)

    def take_optimizers(self, optimizers: Sequence[Optimizer], schedulers: Sequence[Any]) -> None:
        self.optimization = Optimization(self.agent, optimizers, schedulers)
        self.checkpoints.optimization = self.optimization
        if self.restored:
            self.optimization.restore(self.restored)

    def start(self, loggers: Sequence[Any], update_counts: Callable[[], Collection[int]]) -> None:
        agent, run, rollouts = self.agent, self.run, self.rollouts
        agent.groups = agent.parameter_groups()
        self._device = next(agent.parameters()).device
        loggers = loggers if run.is_first_rank else []
        self._cleanup.enter_context(run.metrics.sending_to(loggers, update_counts))
        send_hyperparameters(run)
        if self._started:  # by Lightning's rate finder
            return
        spec = rollouts.job.spec
        if agent.architecture.pictures:
            map_large_blocks()
        for line in (*run.env.notices, *pictures.notices(agent.network)):
            self.say(line)
        rollouts.job = dataclasses.replace(
            rollouts.job,
            in_numpy=numpy_actor.can_act(agent.architecture),
            evaluates=any(getattr(callback, "_plays", False) for callback in run.callbacks),
            checks_independence=run.backend == "gymnasium"
            and not (spec.is_stock or spec.exclusive or run.resumed),
            first_fraction_done=run.fraction_done,
        )
        assert self._builder is not None
        agent.choose_shortcuts(
            self._builder.is_stock
        )  # the first time, it compares them with torch
        collector = rollouts.start(run.ranks, run.env.simulator, self._device)
        if self.restored:
            parts = collector, agent.buffer, run.progress, self.restored_path
            for line in resume.restore_experience(*parts):
                self.say(line)
        self._store_link.store = collector.store if run.is_first_rank else None
        self._started = True
        self._call("on_run_start")
        self._clock_zero = time.perf_counter() - run.progress.seconds

    def begin_iteration(self) -> None:
        run, progress = self.run, self.run.progress
        self.optimization.set_rates(run.fraction_done)
        if not (self.optimization.controls_rate or self._said_rate_is_theirs):
            self._said_rate_is_theirs = True
            self.say("The learning rate is yours: model.lr_schedule and adaptive_kl stand aside.")
        # For dropout in a user's layers, so that there is no generator state to save.
        self._seed_torch(progress.iteration, run.ranks.rank)
        self._began = time.perf_counter(), progress.env_steps, progress.seconds

    def minibatches(self) -> Iterator[Any]:
        """Collects a rollout when the first is asked for."""
        agent, run, rollouts = self.agent, self.run, self.rollouts
        iteration, fraction_done = run.progress.iteration, run.fraction_done
        assert self._builder is not None
        if self.has_hooks:
            self._builder.recheck(iteration)
        agent.choose_shortcuts(self._builder.is_stock)
        self._rate = float(self.optimization.groups[0]["lr"])
        segment, acting_filter = rollouts.collect(run.snapshot(), run._fraction_done_in(1))
        rollout = Rollout(
            segment,
            acting_filter,
            rollouts.filter,
            run.data.shaping.at(fraction_done),
            iteration,
            fraction_done,
            generator(rollouts.job.seed, Stream.MINIBATCHES, iteration),
            run.ranks,
            self._device,
        )
        yield from agent.minibatches(rollout)

    def end_update(self) -> None:
        self.run.progress.updates += 1
        self.agent.after_update()

    def end_iteration(self) -> None:
        """Before Lightning's own hooks for the end of an epoch, which then see its figures."""
        agent, run, progress = self.agent, self.run, self.run.progress
        updated, (began, steps_before, seconds_before) = time.perf_counter(), self._began
        clock = updated - self._clock_zero, updated - began
        own = agent.take_recorded(), run.heard_signal, clock
        recorded, signals, clocks = zip(*run.ranks.gather(own), strict=True)
        means = {name: sum(of[name] for of in recorded) / len(recorded) for name in recorded[0]}
        self._require_finite(means)
        self._keep_ranks_alike()
        agent.adapt(means)
        progress.iteration += 1
        progress.seconds, self._iteration_seconds = clocks[0]  # one clock, so ranks decide alike
        run.handle_signals(signals)

        waited = self.rollouts.seconds_waited
        train = means | agent.buffer.metrics | {"lr": self._rate}
        speed = (progress.env_steps - steps_before) / (progress.seconds - seconds_before)
        run.metrics.add({f"train/{name}": value for name, value in train.items()})
        run.metrics.add({"time/collect": waited, "time/learn": updated - began - waited})
        run.metrics.add({"time/steps_per_second": speed})
        run.metrics.flush(force=run.over)
        self._call("on_iteration_end")
        self._updated = updated

    def close_iteration(self) -> None:
        """After those hooks and the schedulers, so that a checkpoint has all that they did."""
        run = self.run
        if any(run.ranks.gather(run.stop_requested)) and run.status == "running":
            run.status = "finished"
        run.metrics.send_held()
        if self.last_checkpoint:
            self.last_checkpoint.save_if_due(self._iteration_seconds)
        run.metrics.add({"time/callbacks": time.perf_counter() - self._updated})

    def finish(self) -> None:
        if self._finished:
            return
        run, self._finished = self.run, True
        run.metrics.flush(force=True)
        self._call("on_run_end")
        if self.last_checkpoint:
            self.last_checkpoint.save()
        if run.status == "running":
            run.status = "finished"
        run.ranks.wait()  # a launcher ends every rank once one exits, so all wait for the save

    def close(self) -> None:
        """Safe at any point, and more than once."""
        if self._closed:
            return
        run, self._closed = self.run, True
        if run.status == "running":
            run.status = "failed"
        with self._cleanup:
            if self._started:
                self.agent.loaded_checkpoint = self.checkpoints.describe()
                self._cleanup.callback(self._call, "on_run_closed")
            if self.rollouts.collector:
                self._cleanup.callback(self.rollouts.collector.close)
            if run.status != "failed":
                run.metrics.send_held()

    def gather_experience(self) -> Experience:
        assert self.rollouts.collector is not None
        parts = self.rollouts.collector, self.agent.buffer, self.run.progress
        return resume.gather_experience(*parts)

    def say(self, message: str) -> None:
        if self.run.is_first_rank:
            tell(message)

    def _use_architecture(self, architecture: Any) -> None:
        self.agent.architecture = architecture
        self.rollouts.job = dataclasses.replace(self.rollouts.job, architecture=architecture)

    def _take_statistics(self, checkpoint: Checkpoint) -> None:
        """The filter's limits are this run's own."""
        self.agent.buffer.load_state_dict(checkpoint["learner"])
        moments, frozen = Moments.from_plain(checkpoint["filter"]), checkpoint["filter"]["frozen"]
        self.run.filter = dataclasses.replace(self.run.filter, moments=moments, frozen=frozen)
        job, keeps = self.rollouts.job, checkpoint["env"]["keeps_normalizer"]
        spec = dataclasses.replace(job.spec, keeps_normalizer=keeps)
        self.rollouts.job = dataclasses.replace(job, spec=spec)

    def _seed_torch(self, *position: int) -> None:
        seed = derive_seed(self.rollouts.job.seed, Stream.WEIGHTS, *position)
        torch.manual_seed(seed)  # on every device

    def _call(self, hook: str, callbacks: Sequence[Callback] | None = None) -> None:
        callbacks = [*self.run.callbacks, self._store_link] if callbacks is None else callbacks
        ours = [callback for callback in callbacks if isinstance(callback, RunCallback)]
        for callback in sorted(ours, key=lambda callback: callback.order):
            getattr(callback, hook)(self.run)

    def _keep_ranks_alike(self) -> None:
        """Copies rank 0's weights where DDP's shared gradients do not keep them equal.

        SOAP's eigenvectors differ between CPU models, and a user's layers may have statistics.
        """
        agent, ranks = self.agent, self.run.ranks
        uses_soap = any(isinstance(optimizer, Soap) for optimizer in self.optimization.optimizers)
        if ranks.size > 1 and (uses_soap or not (self._builder and self._builder.is_stock)):
            weights = {name: value.cpu() for name, value in agent.state_dict().items()}
            agent.load_state_dict(ranks.first(weights if ranks.rank == 0 else {}))

    def _require_finite(self, means: dict[str, float]) -> None:
        sums = torch.stack([parameter.detach().sum() for parameter in self.agent.parameters()])
        fields = means | {"the sum of the weights": sums.sum().item()}
        if bad := next((name for name, value in fields.items() if not math.isfinite(value)), None):
            raise RunError(
                f"training on {self.run.data.env} diverged at step "
                f"{self.run.progress.env_steps:,}: {bad} is {fields[bad]}. Nothing of it was "
                "saved. Try a lower model.lr."
            )
