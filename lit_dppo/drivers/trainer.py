"""The `fit` driver: Lightning's Trainer, set up for a Run."""

from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelSummary, ProgressBar
from lightning.pytorch.strategies import DDPStrategy

from lit_dppo.algorithms.run import Run
from lit_dppo.data.module import RolloutData


class TrainerDriver:
    def __init__(
        self, run: Run, data: RolloutData, options: dict[str, Any], distributed: bool
    ) -> None:
        def has(kind: type) -> bool:
            return any(isinstance(callback, kind) for callback in run.callbacks)

        defaults: dict[str, Any] = {
            "max_epochs": -1,  # the budget counts environment steps
            "default_root_dir": run.folder,
            "enable_checkpointing": has(Checkpoint),
            "enable_model_summary": has(ModelSummary),
            "use_distributed_sampler": False,
        }
        options = defaults | options | {"callbacks": list(run.callbacks)}
        options["enable_progress_bar"] = has(ProgressBar)
        options["logger"] = options["logger"] or False
        if distributed:
            # Our buffers agree on every rank already.
            options["strategy"] = DDPStrategy(broadcast_buffers=False)
        self.run, self.data, self.trainer = run, data, Trainer(**options)

    def train(self) -> None:
        loop, progress = self.trainer.fit_loop, self.run.progress
        epochs: Any = loop.epoch_progress.current
        epochs.processed = epochs.completed = progress.iteration
        steps = loop.epoch_loop.automatic_optimization.optim_progress.optimizer.step
        steps.total.completed = progress.updates
        self.trainer.fit(self.run.agent, datamodule=self.data)
