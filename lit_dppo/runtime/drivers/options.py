"""Builds a driver from the `trainer` settings."""

import functools
import os

from lightning.fabric.loggers import Logger
from lightning.fabric.utilities.exceptions import MisconfigurationException

from lit_dppo.distributed.hardware import Hardware, TrainerSettings
from lit_dppo.errors import SettingError, UsageError
from lit_dppo.runtime.drivers.datamodule import RolloutData
from lit_dppo.runtime.drivers.fabric import FabricDriver
from lit_dppo.runtime.drivers.trainer import TrainerDriver
from lit_dppo.runtime.engine import Engine
from lit_dppo.runtime.run import Run
from lit_dppo.runtime.tensorboard import RunBoard
from lit_dppo.settings import as_list


def usable_settings(settings: TrainerSettings) -> TrainerSettings:
    """With the options of `fabric run`, and refusing what neither driver can honour."""
    settings = settings | _options_of_fabric_run()
    if str(settings.get("precision")) not in ("None", "32", "32-true", "bf16-mixed"):
        raise SettingError(
            "trainer.precision", f"must be 32-true or bf16-mixed; got {settings['precision']}"
        )
    for key in ("max_epochs", "max_steps", "accumulate_grad_batches", "limit_train_batches"):
        if settings.get(key) == 0:
            raise SettingError(f"trainer.{key}", "cannot be 0")
    return settings


def make_driver(
    driver: str, engine: Engine, data: RolloutData, settings: TrainerSettings, hardware: Hardware
) -> FabricDriver | TrainerDriver:
    """`driver` is `run` for Fabric, or `fit` for the Trainer."""
    world = hardware.world
    options = settings | {
        **hardware.options,
        "logger": _loggers(engine.run, settings.get("logger")),
        "plugins": [*as_list(settings.get("plugins")), world],
    }
    use_ddp = world.world_size() > 1 and options.get("strategy", "auto") in ("auto", "ddp")
    made: FabricDriver | TrainerDriver
    try:
        if driver == "run":
            made = FabricDriver(engine, options, use_ddp)
        else:
            made = TrainerDriver(engine, data, options, use_ddp)
    except (MisconfigurationException, ValueError, RuntimeError) as error:
        raise UsageError(f"the trainer settings cannot be used: {error}") from None
    hardware.place(made.strategy)
    return made


@functools.cache  # a sweep asks once per run, and by then they are gone
def _options_of_fabric_run() -> dict[str, str]:
    """Takes them out of the environment, where only Fabric would find them."""
    names = [name for name in os.environ if name.startswith("LT_")]
    left = {name[3:].lower(): os.environ.pop(name) for name in names}
    keys = ["accelerator", "strategy", "precision"] + ["devices"] * ("," in left.get("devices", ""))
    return {key: left[key] for key in keys if key in left}


def _loggers(run: Run, given: object) -> list[Logger]:
    """The run folder's TensorBoard, and any of the user's beside it."""
    if given is False:
        return []
    return [RunBoard(run), *([] if given is True else as_list(given))]
