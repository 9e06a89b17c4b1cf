"""Takes a run through its stages. Both drivers call these methods, in the order they stand in."""

import contextlib
import copy
import dataclasses
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

import torch
from lightning.fabric.loggers import Logger
from lightning.pytorch import Callback
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lit_dppo.algorithms.agent import Agent
from lit_dppo.algorithms.network_builder import NetworkBuilder
from lit_dppo.algorithms.optimization import Optimization
from lit_dppo.algorithms.optimizers import zero_tiny_momenta
from lit_dppo.algorithms.soap import Soap
from lit_dppo.checkpoint.experience import Experience
from lit_dppo.data.buffer import Minibatch, Rollout
from lit_dppo.data.history import History
from lit_dppo.data.limits import check_ranks
from lit_dppo.data.transitions import extra_rewards_of
from lit_dppo.distributed.ranks import Ranks
from lit_dppo.envs.seeds import Stream, derive_seed, generator
from lit_dppo.errors import RunError, UsageError, tell
from lit_dppo.networks import pictures, reading
from lit_dppo.networks.readers import describe_readers
from lit_dppo.resume.last_checkpoint import LastCheckpoint
from lit_dppo.resume.restore import Resume, gather_experience, restore_statistics
from lit_dppo.resume.task import is_same_task
from lit_dppo.resume.warm_start import WarmStart
from lit_dppo.rollout.heap import keep_freed_blocks, map_large_blocks
from lit_dppo.runtime.checkpoints import Checkpoints
from lit_dppo.runtime.kept_checkpoints import OutdatedCheckpoints
from lit_dppo.runtime.memory import Learners, check_networks
from lit_dppo.runtime.preparation import prepare
from lit_dppo.runtime.rollouts import Rollouts
from lit_dppo.runtime.run import Run, RunCallback
from lit_dppo.runtime.store_link import StoreLink
from lit_dppo.runtime.tensorboard import send_hyperparameters

_UPDATES_BETWEEN_ZEROINGS = 100  # a tiny momentum takes longer than this to become denormal


class Engine:
    """Building one checks every setting. Nothing is started or written until `start`."""

    optimization: Optimization

    def __init__(
        self,
        agent: Agent,
        data: Mapping[str, object],
        callbacks: Sequence[Callback],
        learners: Learners,
        origin: Resume | WarmStart | None = None,
        home: Path = Path(),
    ) -> None:
        """`data` has the settings that the user gave, and `origin` is what the run goes on from."""
        self.agent = agent
        self.resume: Resume | None = None
        self.last_checkpoint: LastCheckpoint | None = None
        self.has_hooks = True  # whether a user's code may change the networks during the run
        self._learners = learners
        self._warm_start = origin if isinstance(origin, WarmStart) else None
        self._earlier_weights = (
            agent.state_dict(keep_vars=True) if hasattr(agent, "network") else {}
        )
        self._builder: NetworkBuilder | None = None
        self._store_link = StoreLink()
        self._own_callbacks = [OutdatedCheckpoints(), self._store_link]
        self._started = False
        self._finished = False
        self._closed = False
        self._said_rate_is_theirs = False
        with contextlib.ExitStack() as cleanup:  # closes a tensor simulator if a setting is refused
            self.plan, facts, self._guidance = prepare(agent, data, learners, origin, home, cleanup)
            self.rollouts = Rollouts(self.plan, agent.architecture, facts)
            self.checkpoints = Checkpoints(agent, self.rollouts)
            self.run = agent.run = Run(agent, self.rollouts, facts, self.checkpoints.make)
            self._go_on_from(origin)
            self.set_callbacks(callbacks)
            self._cleanup = cleanup.pop_all()

    def _go_on_from(self, origin: Resume | WarmStart | None) -> None:
        run = self.run
        if isinstance(origin, Resume):
            self.restore(origin)
        elif origin:
            moments, is_new = origin.observation_moments(self.agent.architecture)
            run.filter = dataclasses.replace(run.filter, moments=moments)
            self.rollouts.unfiltered = is_new if is_new.any() else None
        elif checkpoint := self.agent.loaded_checkpoint:
            run.filter = restore_statistics(checkpoint, self.agent.buffer, run.filter)
        if demos := self._guidance.demos:
            run.demo_return = demos.mean_return
            if not run.resumed:
                self.rollouts.fit_filter_to(demos.moments(self.agent.architecture.observations))

    def set_callbacks(self, callbacks: Sequence[Callback]) -> None:
        """Those that are new get `on_run_built`."""
        known = self.run.callbacks
        self.run.callbacks = list(callbacks)
        self._call("on_run_built", [callback for callback in callbacks if callback not in known])

    def keep_last_checkpoint(self) -> None:
        """From now on, write `last.ckpt` whenever it is due."""
        self.last_checkpoint = LastCheckpoint(self.run, self.gather_experience)

    def restore(self, resume: Resume) -> None:
        """The first part of a resume. Weights, optimisers and experience follow as they exist."""
        agent = self.agent
        run = self.run
        resume.require_same_run(agent, run.data)
        resume.restore_counters(agent, run.progress)
        run.filter = restore_statistics(resume.checkpoint, agent.buffer, run.filter)
        run.resumed = True
        run.has_new_task = not is_same_task(resume.checkpoint, run.spec)
        if not run.has_new_task:
            self.rollouts.history = History(**copy.deepcopy(resume.checkpoint["history"]))
        self.resume = resume

    def check_world(self, size: int, on_this_host: int) -> None:
        """Refuse settings that cannot work with that many ranks."""
        check_ranks(self.run.data, self.plan.capabilities, size)
        simulator = self.run.env.simulator
        gpu_memory = None
        if simulator and simulator.device.type == "cuda":
            gpu_memory = torch.cuda.get_device_properties(simulator.device).total_memory
        self.agent.buffer.check_world(size, on_this_host, gpu_memory)
        if on_this_host > 1:
            learners = self._learners._replace(ranks=size, on_this_host=on_this_host)
            check_networks(self.agent, self.agent.architecture, self.run.data, learners)

    def connect(self) -> None:
        """Once the ranks have met, and before the user's first hook."""
        run = self.run
        run.ranks = Ranks()
        run.folder = run.ranks.first(run.folder)
        torch.manual_seed(self._torch_seed(0))  # for layers that the hooks make

    def finish_network(self) -> None:
        """After `setup` and `configure_model`, before weights are loaded or optimisers made."""
        if self._builder:
            return
        agent = self.agent
        now = self.agent.state_dict(keep_vars=True)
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
        if self._warm_start:
            self._warm_start.take_weights(agent)
            self.say(self._warm_start.notice)
        self._builder = NetworkBuilder(agent)
        agent.architecture = self._builder.architecture

    def take_optimizers(
        self, optimizers: Sequence[Optimizer], schedulers: Sequence[LRScheduler]
    ) -> None:
        """Once the driver has them from `configure_optimizers`."""
        self.optimization = Optimization(self.agent, optimizers, schedulers)
        self.checkpoints.optimization = self.optimization
        if self.resume:
            self.resume.restore_optimizers(self.optimization)

    def start(
        self, loggers: Sequence[Logger], update_counts: Callable[[], Collection[int]]
    ) -> None:
        """Starts the workers. `update_counts` gives the steps that Lightning logs against."""
        agent = self.agent
        run = self.run
        rollouts = self.rollouts
        agent.groups = agent.parameter_groups()
        self._device = next(agent.parameters()).device
        loggers = loggers if run.is_first_rank else []
        self._cleanup.enter_context(run.metrics.sending_to(loggers, update_counts))
        send_hyperparameters(run)
        if self._started:  # by Lightning's rate finder
            return
        if agent.architecture.observations.has_pictures:
            map_large_blocks()
        else:
            keep_freed_blocks()
        for line in (
            *run.env.notices,
            describe_readers(agent.architecture),
            *pictures.notices(agent.network),
            *filter(None, [self.plan.goal_notice]),
            *self._guidance.notices(agent),
        ):
            self.say(line)
        if run.is_first_rank:
            self._guidance.keep_in(run.folder)
        if agent.settings.picture_keys is None and not (run.resumed or self._warm_start):
            for line in reading.doubts(agent.architecture):
                self.say(line)
        if run.data.info_keys and not self._has_extra_rewards:
            self.say(f"data.info_keys is for extra_rewards, which {type(agent).__name__} lacks.")
        if run.data.demos and self._has_extra_rewards:
            self.say("extra_rewards is called for rollouts only, and not for the demonstrations.")
        evaluates = any(getattr(callback, "_plays", False) for callback in run.callbacks)
        if evaluates and run.is_judged_by_training:
            self.say(
                "The policy is judged by training's own episodes, which explore, because any "
                "others would disturb the simulator. To play episodes apart, give it state_dict "
                "and load_state_dict, or set data.second_simulator to true."
            )
        agent.buffer.start(self._device if run.env.simulator else torch.device("cpu"))
        collector = rollouts.start(
            agent.architecture,
            run.ranks,
            self._device,
            evaluates=evaluates,
            resumed=run.resumed,
            fraction_done=run.fraction_done,
            is_interrupted=lambda: bool(run.heard_signal),
        )
        if self.resume:
            for line in self.resume.restore_experience(collector, agent.buffer, run.progress):
                self.say(line)
        self._store_link.store = collector.store if run.is_first_rank else None
        self._started = True
        self._call("on_run_start")
        self._clock_zero = time.perf_counter() - run.progress.seconds

    def begin_iteration(self) -> None:
        """Sets the learning rates, and seeds torch."""
        run = self.run
        progress = self.run.progress
        self.optimization.set_rates(run.fraction_done)
        if not (self.optimization.controls_rate or self._said_rate_is_theirs):
            self._said_rate_is_theirs = True
            self.say(
                "You control the learning rate, so model.lr_schedule and adaptive_kl are ignored."
            )
        # For dropout in a user's layers, so that there is no generator state to save.
        seed = self._torch_seed(progress.iteration, run.ranks.rank)
        if self._device.type == "cpu" and not run.env.simulator:
            torch.default_generator.manual_seed(seed)  # seeding every device takes a millisecond
        else:
            torch.manual_seed(seed)
        self._began = time.perf_counter(), progress.env_steps, progress.seconds

    def minibatches(self) -> Iterator[Minibatch]:
        """Collects a rollout when the first is asked for."""
        agent = self.agent
        run = self.run
        rollouts = self.rollouts
        iteration = run.progress.iteration
        fraction_done = run.fraction_done
        assert self._builder is not None
        if self.has_hooks:
            self._builder.recheck(iteration)
        self._rate = float(self.optimization.groups[0]["lr"])
        yield from agent.minibatches_before_rollout()
        segment, acting_filter = rollouts.collect(run.rollout_snapshot(), run._fraction_done_in(1))
        rollout = Rollout(
            segment,
            acting_filter,
            rollouts.filter,
            run.data.shaping.at(fraction_done),
            iteration,
            fraction_done,
            generator(run.data["seed"], Stream.MINIBATCHES, iteration),
            run.ranks,
            self._device,
        )
        agent.batch_filter = agent.buffer.filter_for(rollout)
        if self._has_extra_rewards:
            layout = agent.architecture.observations
            extra = extra_rewards_of(agent.extra_rewards, rollout, layout, agent.batch_filter)
            agent.record(extra_reward=segment.valid_rows(extra).mean())
            rollout = dataclasses.replace(rollout, extra_rewards=extra)
        yield from agent.minibatches(rollout)

    def end_update(self) -> None:
        """After each step of the optimiser."""
        self.agent.after_update()
        self.run.progress.updates += 1
        optimizer = self.agent.default_optimizer
        if optimizer and self.run.progress.updates % _UPDATES_BETWEEN_ZEROINGS == 0:
            zero_tiny_momenta(optimizer)

    def end_iteration(self) -> None:
        """Before Lightning's own hooks for the end of an epoch, which then see its figures."""
        agent = self.agent
        run = self.run
        progress = self.run.progress
        agent.batch_filter = None
        updated = time.perf_counter()
        began, steps_before, seconds_before = self._began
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
        """The callbacks' last turn, and the last checkpoint. A second call does nothing."""
        if self._finished:
            return
        run = self.run
        self._finished = True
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
        run = self.run
        self._closed = True
        if run.status == "running":
            run.status = "failed"
        with self._cleanup:
            if self._started:
                self.agent.loaded_checkpoint = self.checkpoints.describe(run)
                self._cleanup.callback(self._call, "on_run_closed")
            if self.rollouts.collector:
                self._cleanup.callback(self.rollouts.collector.close)
            if run.status != "failed":
                run.metrics.send_held()

    def gather_experience(self) -> Experience:
        """The environments and the replay. Every rank must call it."""
        assert self.rollouts.collector is not None
        return gather_experience(self.rollouts.collector, self.agent.buffer, self.run.progress)

    def say(self, message: str) -> None:
        """A line for the user, from the first rank only."""
        if self.run.is_first_rank:
            tell(message)

    @property
    def _has_extra_rewards(self) -> bool:
        hook = self.agent.extra_rewards
        return getattr(hook, "__func__", None) is not Agent.extra_rewards

    def _torch_seed(self, *position: int) -> int:
        return derive_seed(self.run.data["seed"], Stream.WEIGHTS, *position)

    def _call(self, hook: str, callbacks: Sequence[Callback] | None = None) -> None:
        callbacks = [*self.run.callbacks, *self._own_callbacks] if callbacks is None else callbacks
        ours = [callback for callback in callbacks if isinstance(callback, RunCallback)]
        for callback in sorted(ours, key=lambda callback: callback.order):
            getattr(callback, hook)(self.run)

    def _keep_ranks_alike(self) -> None:
        """Copies rank 0's weights where DDP's shared gradients do not keep them equal.

        SOAP's eigenvectors differ between CPU models, and a user's layers may have statistics.
        """
        agent = self.agent
        ranks = self.run.ranks
        uses_soap = any(isinstance(optimizer, Soap) for optimizer in self.optimization.optimizers)
        if ranks.size > 1 and (uses_soap or not (self._builder and self._builder.is_stock)):
            ranks.copy_first(agent.state_dict().values())

    def _require_finite(self, means: dict[str, float]) -> None:
        sums = torch.stack([parameter.detach().sum() for parameter in self.agent.parameters()])
        fields = means | {"the sum of the weights": sums.sum().item()}
        if bad := next((name for name, value in fields.items() if not math.isfinite(value)), None):
            raise RunError(
                f"training on {self.run.data.env} diverged at step "
                f"{self.run.progress.env_steps:,}: {bad} is {fields[bad]}. Nothing of it was "
                "saved. Try a lower model.lr."
            )
