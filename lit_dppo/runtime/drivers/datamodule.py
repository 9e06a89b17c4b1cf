"""The DataModule: where experience comes from, and how much of it."""

import os

from lightning.pytorch import LightningDataModule, Trainer
from lightning.pytorch.utilities import AttributeDict

from lit_dppo.data.settings import DataSettings
from lit_dppo.errors import UsageError
from lit_dppo.redaction import redact
from lit_dppo.runtime.drivers.bookkeeper import Bookkeeper, Iterations
from lit_dppo.settings import takes_settings


@takes_settings(positional=1)
class RolloutData(LightningDataModule):
    """Rollouts from one environment. Counts are totals over all ranks.

    Pass it as the `datamodule` of `Trainer.fit`. An epoch is an iteration: one rollout, and the
    updates on it.
    """

    Settings = DataSettings

    def __init__(self, **settings: object) -> None:
        super().__init__()
        checked = DataSettings.of(settings)
        checked.check_together()
        spec = checked.spec  # it names the user's functions and classes
        checked |= {"env": spec.name, "env_kwargs": spec.kwargs, "wrappers": spec.wrappers}
        checked.eval_env_kwargs = spec.eval_kwargs or None
        self._arguments = settings | ({"demos": checked.demos} if checked.demos else {})
        self._given = {key: checked[key] for key in settings}
        if checked.seed is None:
            self._given.pop("seed", None)
            if seed := os.environ.get("PL_GLOBAL_SEED"):
                self._given["seed"] = int(seed)

    @property
    def hparams_initial(self) -> AttributeDict:
        """As in Lightning, but without secrets, because the Trainer logs them."""
        return AttributeDict(redact(super().hparams_initial))

    @property
    def trainer(self) -> Trainer | None:
        """The Trainer that is using it, as in Lightning."""
        return self._trainer

    @trainer.setter
    def trainer(self, trainer: Trainer | None) -> None:
        """Lightning sets it as a fit begins. Unlike a hook, this outlives any override."""
        self._trainer = trainer
        if trainer is not None and trainer.state.fn == "fit" and self._bookkeeper is None:
            Bookkeeper(self._given).join(trainer)

    def train_dataloader(self) -> Iterations:
        """The dataset itself: it yields whole minibatches, so a DataLoader would only add time."""
        if self._bookkeeper is None:
            raise UsageError("pass a lit_dppo.RolloutData as the datamodule of Trainer.fit")
        return Iterations(self._bookkeeper.engine)

    @property
    def _bookkeeper(self) -> Bookkeeper | None:
        callbacks = vars(self._trainer)["callbacks"] if self._trainer else []
        return next((callback for callback in callbacks if isinstance(callback, Bookkeeper)), None)
