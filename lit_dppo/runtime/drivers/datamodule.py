"""The DataModule: where experience comes from, and how much of it."""

import os
from typing import Any

from lightning.pytorch import LightningDataModule

from lit_dppo.data.settings import DataSettings
from lit_dppo.errors import UsageError
from lit_dppo.runtime.drivers.bookkeeper import Bookkeeper, Iterations
from lit_dppo.settings import takes_settings


@takes_settings(positional=1)
class RolloutData(LightningDataModule):
    """Rollouts from one environment. Counts are totals over all ranks.

    Pass it as the `datamodule` of `Trainer.fit`. An epoch is an iteration: one rollout, and the
    updates on it.
    """

    Settings = DataSettings

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._given, self._settings = settings, DataSettings.of(settings)
        self._settings.check_together()
        spec = self._settings.spec
        self._settings |= {"env": spec.name, "env_kwargs": spec.kwargs, "wrappers": spec.wrappers}
        self._settings.eval_env_kwargs = spec.eval_kwargs or None
        if self._settings.seed is None:
            self._settings.seed = int(os.environ.get("PL_GLOBAL_SEED", 0))

    @property
    def trainer(self) -> Any:
        """The Trainer that is using it, as in Lightning."""
        return self._trainer

    @trainer.setter
    def trainer(self, trainer: Any) -> None:
        """Lightning sets it as a fit begins. Unlike a hook, this outlives any override."""
        self._trainer = trainer
        if trainer is not None and trainer.state.fn == "fit" and self._bookkeeper is None:
            trainer.callbacks = [Bookkeeper(self._settings), *trainer.callbacks]

    def train_dataloader(self) -> Any:
        """The dataset itself: it yields whole minibatches, so a DataLoader would only add time."""
        if self._bookkeeper is None:
            raise UsageError("pass a lit_dppo.RolloutData as the datamodule of Trainer.fit")
        return Iterations(self._bookkeeper.engine)

    @property
    def _bookkeeper(self) -> Bookkeeper | None:
        callbacks = self._trainer.callbacks if self._trainer else []
        return next((callback for callback in callbacks if isinstance(callback, Bookkeeper)), None)
