"""The `fit` driver: Lightning's Trainer, set up for a run."""

import math
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelSummary, ProgressBar, Timer
from lightning.pytorch.strategies import DDPStrategy

from lit_dppo.runtime.drivers.bookkeeper import Bookkeeper
from lit_dppo.runtime.drivers.datamodule import RolloutData
from lit_dppo.runtime.engine import Engine


class _FreshTimer(Timer):
    """`max_time` counts from each start, or a resume would stop at once."""

    def state_dict(self) -> dict[str, object]:
        """Nothing is saved."""
        return {}


class TrainerDriver:
    """`options` are the Trainer's arguments. Those that are left out get a run's defaults."""

    def __init__(
        self, engine: Engine, data: RolloutData, options: dict[str, Any], distributed: bool
    ) -> None:
        run = engine.run

        def has(kind: type) -> bool:
            return any(isinstance(callback, kind) for callback in run.callbacks)

        defaults: dict[str, Any] = {
            "max_epochs": _iterations_in_budget(engine),
            "default_root_dir": run.folder,
            "enable_checkpointing": has(Checkpoint),
            "enable_model_summary": has(ModelSummary),
            "use_distributed_sampler": False,
            "log_every_n_steps": 1,  # they are averaged over the iteration
        }
        options = defaults | {key: value for key, value in options.items() if value is not None}
        options["callbacks"] = [Bookkeeper(run.data, engine), *run.callbacks]
        if "max_time" in options:
            options["callbacks"].append(_FreshTimer(options.pop("max_time")))
        options["enable_progress_bar"] = has(ProgressBar)
        options["logger"] = options["logger"] or False
        if distributed:
            options["strategy"] = DDPStrategy(
                broadcast_buffers=False,  # ours agree on every rank already
                # A user's loss may leave parameters out, such as between the actor's turns.
                find_unused_parameters=type(engine.agent) is not engine.agent.stock_class(),
            )
        self.engine = engine
        self.data = data
        self.trainer = Trainer(**options)
        self.strategy = self.trainer.strategy
        # Its own handlers would exit with status 0, and save nothing.
        vars(self.trainer._signal_connector)["register_signal_handlers"] = lambda: None

    def train(self) -> None:
        """Runs to the end."""
        engine = self.engine
        path = engine.resume.path if engine.resume else None
        self.trainer.fit(engine.agent, datamodule=self.data, ckpt_path=path)


def _iterations_in_budget(engine: Engine) -> int:
    """So that a scheduler can read `max_epochs` and `estimated_stepping_batches`."""
    size = engine.rollouts.size
    steps = engine.run.data.steps
    progress = engine.run.progress
    if not (size and steps) or engine.plan.capabilities.spends_steps_on_resets:
        return -1
    return progress.iteration + max(0, math.ceil((steps - progress.env_steps) / size))
