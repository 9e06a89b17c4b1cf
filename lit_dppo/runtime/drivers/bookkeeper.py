"""Drives an Engine from inside any Trainer, so that the model's hooks are all the user's.

Lightning has no hook at some of the moments that a run needs. There, one method of this Trainer's
own loop or strategy is wrapped for the length of the fit.
"""

# Lightning sets `trainer.callbacks` and some counters from outside their classes.
# mypy: disable-error-code="attr-defined"

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loops import _TrainingEpochLoop
from lightning.pytorch.loops.fetchers import _DataFetcher
from lightning.pytorch.trainer import call
from torch.utils.data import IterableDataset

from lit_dppo.algorithms.agent import Agent
from lit_dppo.checkpoint.format import Checkpoint, PathLike, up_to_date
from lit_dppo.data.buffer import Minibatch
from lit_dppo.errors import UsageError
from lit_dppo.resume.restore import Resume
from lit_dppo.runtime.drivers.trainer_saving import TrainerSaving
from lit_dppo.runtime.engine import Engine
from lit_dppo.runtime.memory import Learners

_UNKNOWN_LENGTH = 2**31 - 1


class Iterations(IterableDataset):
    """One pass over it is one iteration: it collects a rollout, then yields minibatches."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __iter__(self) -> Iterator[Minibatch]:
        return self._engine.minibatches()

    def __len__(self) -> int:
        """An upper bound will do. Without one, Trainer would fetch a batch ahead of the update."""
        samples = self._engine.rollouts.size
        if not samples or self._engine.run.data.demos:  # cloning adds to the first iteration
            return _UNKNOWN_LENGTH
        return self._engine.agent.minibatches_per_iteration(samples) or _UNKNOWN_LENGTH


class _WholeIterationLoop(_TrainingEpochLoop):
    @property
    def done(self) -> bool:
        """`max_steps`, `max_time` and `should_stop` wait for the end of the iteration."""
        return self._num_ready_batches_reached() and self._is_validation_done

    def run(self, data_fetcher: _DataFetcher) -> None:
        """Also runs what Lightning skips when an iteration yields fewer batches than its length."""
        super().run(data_fetcher)
        if not self._num_ready_batches_reached():  # it ended early, which Lightning overlooks
            self.batch_progress.is_last_batch = True
            self.update_lr_schedulers("epoch", update_plateau_schedulers=False)
            if self._should_check_val_epoch():
                self.trainer.validating = True
                self.val_loop.run()
                self.trainer.training = True


class _Finisher(Callback):
    """The last callback, so that the run ends with what the others did, such as averaging."""

    def __init__(self, finish: Callable[[], None]) -> None:
        self._finish = finish

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Finishes the run."""
        self._finish()


class Bookkeeper(Callback):
    """The first callback. In a user's own Trainer it builds the Engine itself, from `data`."""

    engine: Engine

    def __init__(self, data: Mapping[str, object], engine: Engine | None = None) -> None:
        self._data = data
        self._given_engine = engine
        self._undo = contextlib.ExitStack()
        self._stepped = False
        self._is_trial = False
        self._ckpt_path: PathLike | None = None
        self._weights_only: bool | None = None

    def join(self, trainer: Trainer) -> None:
        """Joins a user's own Trainer, as its `fit` begins."""
        trainer.callbacks = [self, *trainer.callbacks]
        self._wrap(trainer, "_run", self._note_checkpoint)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Builds the Engine if there is none, and wraps the Trainer's methods."""
        if not isinstance(pl_module, Agent):
            raise UsageError(f"RolloutData feeds lit_dppo's models, not {type(pl_module).__name__}")
        self._trainer = trainer
        callbacks = [callback for callback in trainer.callbacks if callback is not self]
        engine = self._given_engine
        if engine is None:
            resume = self._read(trainer.strategy.load_checkpoint, self._ckpt_path)
            learners = Learners(
                trainer.world_size,
                may_use_gpus=trainer.strategy.root_device.type == "cuda",
                is_mixed="16" in trainer.precision,
                simulator_device=lambda: str(trainer.strategy.root_device),
            )
            engine = Engine(pl_module, self._data, callbacks, learners, resume)
        self.engine = engine
        self._undo.callback(engine.close)
        engine.set_callbacks(callbacks)  # with those of `configure_callbacks`
        if not self._given_engine:
            engine.run.folder = Path(trainer.log_dir or "")
            engine.check_world(trainer.world_size, trainer.num_devices)
        engine.checkpoints.call_hooks = self._call_save_hooks
        engine.connect()
        trainer.callbacks = [self, *callbacks, _Finisher(self._finish)]
        self._saving = TrainerSaving(engine, trainer.strategy)
        self._wrap(trainer.strategy, "load_checkpoint", self._load_checkpoint)
        self._wrap(trainer.strategy, "setup", self._set_up_strategy)
        self._wrap(trainer.fit_loop, "run", self._fit)
        self._wrap(trainer.fit_loop, "on_advance_end", self._end_epoch)
        self._wrap(trainer.precision_plugin, "_clip_gradients", self._before_step)
        loop = trainer.fit_loop.epoch_loop
        self._undo.callback(setattr, loop, "__class__", type(loop))
        loop.__class__ = _WholeIterationLoop

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Begins an iteration."""
        self._saving.in_iteration = True
        self.engine.begin_iteration()

    def on_train_batch_end(self, *_: object) -> None:
        """Counts an update, unless gradients were only accumulated."""
        if self._stepped:
            self._stepped = False
            self.engine.end_update()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Leaves the Trainer as it was found."""
        trainer.callbacks = [c for c in trainer.callbacks if not isinstance(c, _OURS)]
        self._undo.close()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        """Lightning calls no `teardown` then."""
        self.teardown(trainer, pl_module, "fit")

    def _wrap(self, owner: object, name: str, wrapper: Callable[..., object]) -> None:
        """`wrapper` is given the original, and then its arguments."""
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))
        self._undo.callback(delattr, owner, name)

    def _note_checkpoint(
        self,
        run: Callable[..., object],
        model: LightningModule,
        ckpt_path: PathLike | None = None,
        weights_only: bool | None = None,
    ) -> object:
        """The plan needs the checkpoint in `setup`, which is before Lightning reads it."""
        self._ckpt_path = ckpt_path
        self._weights_only = weights_only
        return run(model, ckpt_path=ckpt_path, weights_only=weights_only)

    def _read(self, load: Callable[..., Checkpoint], path: PathLike | None) -> Resume | None:
        if not path:
            return None
        return Resume(
            up_to_date(load(path, weights_only=self._weights_only), str(path)), Path(path)
        )

    def _load_checkpoint(
        self, load: Callable[..., Checkpoint], path: PathLike, weights_only: bool | None = None
    ) -> Checkpoint:
        engine = self.engine
        if engine.resume is None:  # the rate finder undoes its trial
            checkpoint = up_to_date(load(path, weights_only=weights_only), str(path))
            engine.restore(Resume(checkpoint, Path(path)))
        assert engine.resume is not None
        checkpoint = engine.resume.checkpoint
        engine.finish_network()
        # Lightning's loops could resume inside an iteration, and our checkpoints lack them.
        loops = checkpoint.pop("loops", None)
        loop = self._trainer.fit_loop
        progress = engine.run.progress
        # A Trainer that has fitted twice has counted more epochs than the second run.
        counted = loops["fit_loop"]["epoch_progress"]["current"]["processed"] if loops else 0
        for epochs in (loop.epoch_progress.current, loop.epoch_progress.total):
            epochs.ready = epochs.started = max(counted, progress.iteration)
            epochs.processed = epochs.completed = epochs.ready
        updates = checkpoint["global_step"]
        epoch_loop = loop.epoch_loop
        epoch_loop.manual_optimization.optim_step_progress.total.completed = updates
        epoch_loop.automatic_optimization.optim_progress.optimizer.step.total.completed = updates
        epoch_loop._batches_that_stepped = progress.updates
        return checkpoint

    def _set_up_strategy(self, set_up: Callable[[Trainer], None], trainer: Trainer) -> None:
        engine = self.engine
        engine.finish_network()
        set_up(trainer)
        schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
        engine.take_optimizers(trainer.optimizers, schedulers)
        if engine.resume:  # or Lightning would load them again, over any changed option
            engine.resume.checkpoint.update(optimizer_states=[], lr_schedulers=[])

    def _fit(self, fit: Callable[[], None]) -> None:
        engine = self.engine
        trainer = self._trainer
        run = self.engine.run
        if self not in trainer.callbacks:
            self._try_out(fit)
            return
        if trainer.max_epochs and trainer.max_epochs > 0:
            run.max_iterations = trainer.max_epochs - trainer.current_epoch + run.progress.iteration
        loop = trainer.fit_loop.epoch_loop
        engine.start(trainer.loggers, lambda: (loop._batches_that_stepped, loop.global_step))
        trainer.should_stop = run.over
        fit()
        if self._given_engine and not engine.rollouts.budget_spent:
            counts = {"max_steps": trainer.global_step, "max_epochs": trainer.current_epoch}
            for key, count in counts.items():
                if 0 <= getattr(trainer, key) <= count:
                    engine.say(f"trainer.{key} is reached. To go on, raise it, or set it to -1.")
        self._finish()  # Lightning calls no hook when there is nothing left to train

    def _try_out(self, fit: Callable[[], None]) -> None:
        """The rate finder runs the loop with only its own callback, and then undoes it all."""
        loop = self._trainer.fit_loop.epoch_loop
        self._trainer.callbacks = [*self._trainer.callbacks, self]
        self.engine.start([], lambda: ())
        self._is_trial = True
        loop.__class__ = _TrainingEpochLoop
        try:
            fit()
        finally:
            self._is_trial = False
            loop.__class__ = _WholeIterationLoop

    def _before_step(self, clip: Callable[..., None], *args: object, **kwargs: object) -> None:
        self._stepped = True
        self.engine.agent.prepare_gradients()
        clip(*args, **kwargs)

    def _end_epoch(self, end_epoch: Callable[[], None]) -> None:
        engine = self.engine
        trainer = self._trainer
        run = self.engine.run
        if self._is_trial:
            run.agent.take_recorded()
            run.progress.iteration += 1
            end_epoch()
            return
        engine.end_iteration()
        # For stock callbacks that monitor a figure. The loggers have theirs already.
        trainer.callback_metrics.update({n: torch.tensor(v) for n, v in run.latest.items()})
        self._saving.between_iterations()
        end_epoch()
        engine.close_iteration()
        self._saving.complete_early_saves(trainer)
        trainer.should_stop = any(run.ranks.gather(trainer.should_stop)) or run.over
        if run.signal:
            raise StopIteration  # which `min_epochs` cannot overrule

    def _finish(self) -> None:
        self.engine.finish()
        self._saving.at_the_end()

    def _call_save_hooks(self, checkpoint: Checkpoint, with_callbacks: bool) -> None:
        trainer = self._trainer
        if state := trainer.datamodule.state_dict():
            checkpoint[type(trainer.datamodule).__qualname__] = state
        if with_callbacks:
            call._call_callbacks_on_save_checkpoint(trainer, checkpoint)
        call._call_lightning_module_hook(trainer, "on_save_checkpoint", checkpoint)


_OURS = (Bookkeeper, _Finisher)
