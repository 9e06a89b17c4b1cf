"""Builds a driver from the `trainer` settings."""

import functools
import os
from typing import Any

from lightning.fabric.utilities.exceptions import MisconfigurationException

from lit_dppo.algorithms.hooks import RunCallback
from lit_dppo.algorithms.run import Run
from lit_dppo.callbacks.tensorboard import RunBoard
from lit_dppo.data.module import RolloutData
from lit_dppo.drivers.fabric import TRAINER_KEYS, FabricDriver
from lit_dppo.drivers.trainer import TrainerDriver
from lit_dppo.drivers.world import World
from lit_dppo.errors import SettingError, UsageError
from lit_dppo.settings import as_list


def usable_settings(driver: str, settings: dict[str, Any]) -> dict[str, Any]:
    """With the options of `fabric run`, and refusing what the driver cannot honour."""
    settings = settings | _options_of_fabric_run()
    if str(settings.get("precision")) not in ("None", "32", "32-true", "bf16-mixed"):
        raise SettingError(
            "trainer.precision", f"must be 32-true or bf16-mixed; got {settings['precision']}"
        )
    for key in ("max_epochs", "max_steps", "accumulate_grad_batches", "limit_train_batches"):
        if settings.get(key) == 0:
            raise SettingError(f"trainer.{key}", "cannot be 0")
    if driver == "run":
        _refuse_what_fabric_lacks(settings)
    return settings


def make_driver(
    driver: str, run: Run, data: RolloutData, settings: dict[str, Any], world: World
) -> FabricDriver | TrainerDriver:
    options = settings | {
        "num_nodes": world.nodes,
        "logger": _loggers(run, settings.get("logger")),
        "plugins": [*as_list(settings.get("plugins")), world],
    }
    use_ddp = world.world_size() > 1 and options.get("strategy", "auto") in ("auto", "ddp")
    try:
        if driver == "run":
            return FabricDriver(run, options, use_ddp)
        return TrainerDriver(run, data, options, use_ddp)
    except (MisconfigurationException, ValueError, RuntimeError) as error:
        raise UsageError(f"the trainer settings cannot be used: {error}") from None


@functools.cache  # a sweep asks once per run, and by then they are gone
def _options_of_fabric_run() -> dict[str, str]:
    """Takes them out of the environment, where only Fabric would find them."""
    names = [name for name in os.environ if name.startswith("LT_")]
    left = {name[3:].lower(): os.environ.pop(name) for name in names}
    return {key: left[key] for key in ("accelerator", "strategy", "precision") if key in left}


def _loggers(run: Run, given: Any) -> list[Any]:
    """The run folder's TensorBoard, and any of the user's beside it."""
    if given is False:
        return []
    return [RunBoard(run), *([] if given is True else as_list(given))]


def _refuse_what_fabric_lacks(settings: dict[str, Any]) -> None:
    advice = "needs Lightning's Trainer. Use `lit-dppo fit`."
    for key in settings:
        if key not in TRAINER_KEYS:
            raise SettingError(f"trainer.{key}", advice)
    for callback in as_list(settings.get("callbacks")):
        if not isinstance(callback, RunCallback):
            raise SettingError(
                "trainer.callbacks", f"has {type(callback).__name__}, which {advice}"
            )
