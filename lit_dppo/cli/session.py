"""One rank's part in a training run, from a Request to a closed run folder."""

import contextlib
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import TensorBoardLogger

from lit_dppo.algorithms.hooks import RunCallback
from lit_dppo.algorithms.run import Run
from lit_dppo.callbacks.checkpoint import LastCheckpoint
from lit_dppo.callbacks.evaluation import Evaluation
from lit_dppo.callbacks.progress import ProgressDisplay
from lit_dppo.callbacks.store import StoreLink
from lit_dppo.callbacks.summary import Summary
from lit_dppo.cli import yaml_text
from lit_dppo.cli.config import Config
from lit_dppo.cli.lightning_cli import TrainingCLI
from lit_dppo.cli.request import Request
from lit_dppo.deploy.files import write_whole
from lit_dppo.drivers.fabric import TRAINER_KEYS, FabricDriver
from lit_dppo.drivers.folder import claim
from lit_dppo.drivers.launcher import other_ranks
from lit_dppo.drivers.signals import Aborted, StopSignals
from lit_dppo.drivers.trainer import TrainerDriver
from lit_dppo.drivers.world import World, choose_hardware, learner_threads
from lit_dppo.envs import naming
from lit_dppo.errors import SettingError, UsageError, tell


def execute(
    request: Request,
    world: World | None = None,
    on_ready: Callable[[], None] = lambda: None,
    extra_callbacks: tuple[RunCallback, ...] = (),
) -> Run:
    """Train. `world` and `on_ready` are for the ranks that we start ourselves."""
    with _quiet_libraries(), _naming_files(request.config):
        session = _Session(request, world, extra_callbacks)
        on_ready()
        try:
            session.train()
        except Aborted:
            raise KeyboardInterrupt from None
    return session.run


def check(request: Request) -> dict[str, Any]:
    """Refuse all that `execute` would, without training. Gives the resolved config."""
    with _quiet_libraries(), _naming_files(request.config):
        return _Session(request, None, ()).cli.resolved


def resolve(config: Config) -> dict[str, Any]:
    """The config with every default filled in."""
    with _quiet_libraries(), _naming_files(config):
        return TrainingCLI(config).resolved


class _Session:
    """Building one checks everything that can be checked before a worker starts."""

    def __init__(
        self, request: Request, world: World | None, extra_callbacks: tuple[RunCallback, ...]
    ) -> None:
        if not request.config.values["data"].get("env"):
            raise UsageError("name an environment with --env, or a recipe with --config")
        self.request, self.cli = request, TrainingCLI(request.config)
        self.settings = self.cli.trainer_settings
        given = _as_list(self.settings.get("callbacks"))
        if request.driver == "run":
            _refuse_what_fabric_lacks(self.settings, given)
        self.signals = StopSignals()
        callbacks = [*self._standard_callbacks(given), *given, *extra_callbacks]
        self.run = Run(self.cli.model, self.cli.datamodule, callbacks, request.checkpoint)
        self.run.config, self.cli.model.run = self.cli.resolved, self.run
        self.accelerator, self.devices, found = choose_hardware(self.settings, self.run)
        self.world = world or found
        self._check_launcher()
        self.run.dataset.check_world(self.world.world_size(), self.world.devices)

    def train(self) -> None:
        run, request, world = self.run, self.request, self.world
        world.set_global_rank(world.rank)
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.signals.listening(run))
            if world.rank == 0:
                home = Path(self.settings.get("default_root_dir") or "", "lightning_logs")
                run.folder = stack.enter_context(claim(request.out, home, request.continuing))
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(learner_threads(run, world))
            driver = self._driver()
            if world.rank == 0 and not request.continuing:
                _write_config(run)
            self._announce()
            stack.enter_context(other_ranks(world, "lit_dppo.cli.rank", self._orders()))
            stack.callback(run.close)
            world.meet(self.accelerator)
            driver.train()
        outcome = f"{run.status.capitalize()} after {run.progress.env_steps:,} steps"
        self._say(f"{outcome} and {run.progress.seconds:,.0f} s. The run is in {run.folder}")

    def _standard_callbacks(self, given: list[Any]) -> list[RunCallback]:
        callbacks: list[RunCallback] = [self.signals, LastCheckpoint(), Summary(), StoreLink()]
        if self.request.continuing:
            callbacks.append(_ConfigUpdate())
        every = self.cli.resolved["eval_every"]
        evaluations = [callback for callback in given if isinstance(callback, Evaluation)]
        for evaluation in evaluations:
            evaluation.every = every or evaluation.every
            if every == 0:
                given.remove(evaluation)
        if every != 0 and not evaluations:
            callbacks.append(Evaluation(every))
        has_own_bar = any(isinstance(callback, ProgressBar) for callback in given)
        if self.settings.get("enable_progress_bar") is not False and not has_own_bar:
            callbacks.append(ProgressDisplay())
        return callbacks

    def _check_launcher(self) -> None:
        for key, actual in (("devices", self.world.devices), ("num_nodes", self.world.nodes)):
            asked = str(self.settings.get(key))
            flagged = any(
                f.startswith(f"--trainer.{key}=") for f in self.request.config.trainer_flags
            )
            if flagged and asked.isdigit() and int(asked) != actual:
                raise SettingError(
                    f"trainer.{key}", f"is {asked}, but the launcher started {actual}"
                )

    def _driver(self) -> FabricDriver | TrainerDriver:
        run, world = self.run, self.world
        # `fabric run` leaves its options in the environment, where only Fabric would find them.
        options = self.settings | {
            key: os.environ[name]
            for key in ("strategy", "precision")
            if (name := f"LT_{key.upper()}") in os.environ
        }
        for name in [name for name in os.environ if name.startswith("LT_")]:
            del os.environ[name]
        options |= {
            "accelerator": self.accelerator,
            "devices": self.devices,
            "num_nodes": world.nodes,
        }
        options |= {
            "logger": self._loggers(),
            "plugins": [*_as_list(options.get("plugins")), world],
        }
        if str(options.get("precision")) not in ("None", "32", "32-true", "bf16-mixed"):
            problem = f"must be 32-true or bf16-mixed; got {options['precision']}"
            raise SettingError("trainer.precision", problem)
        if options.get("max_epochs") == 0 or options.get("max_steps") == 0:
            raise UsageError("trainer.max_epochs and trainer.max_steps cannot be 0")
        use_ddp = world.world_size() > 1 and options.get("strategy", "auto") in ("auto", "ddp")
        try:
            if self.request.driver == "run":
                return FabricDriver(run, options, use_ddp)
            return TrainerDriver(run, self.cli.datamodule, options, use_ddp)
        except (MisconfigurationException, ValueError, RuntimeError) as error:
            raise UsageError(f"the trainer settings cannot be used: {error}") from None

    def _loggers(self) -> list[Any]:
        """The run folder's TensorBoard, and any of the user's beside it."""
        given = self.settings.get("logger")
        if given is False:
            return []
        # TensorBoard is told to drop what a killed run logged after its last checkpoint.
        purge = self.run.progress.env_steps + 1 if self.request.continuing else None
        ours = TensorBoardLogger(self.run.folder, "", "", default_hp_metric=False, purge_step=purge)
        return [ours, *([] if given is True else _as_list(given))]

    def _orders(self) -> tuple[Request, bytes] | None:
        if self.world.launched or self.world.devices == 1:
            return None
        config = Config()
        config.add(self.cli.resolved)
        request = Request(self.request.driver, config, checkpoint=self.request.checkpoint)
        return request, naming.pack(self.cli.resolved)

    def _announce(self) -> None:
        run, size = self.run, self.world.world_size()
        if self.request.recipe:
            self._say(f"Using the recipe {self.request.recipe}.")
        if str(run.agent.architecture.encoder).startswith("__main__."):
            self._say("Only this script can load a policy whose encoder is defined in it.")
        what = f"{type(run.agent).__name__} on {run.collector.settings.env}"
        how = f"{run.collector.job.backend} back end, {f'{size} x ' * (size > 1)}{self.accelerator}"
        since = f" from step {run.progress.env_steps:,}" if run.restored else ""
        if run.collector.budget_spent:
            self._say("This run has done its steps. Raise --steps to go on.")
        else:
            self._say(f"Training {what} ({how}){since} in {run.folder}")

    def _say(self, message: str) -> None:
        if self.world.rank == 0:
            tell(message)


def _write_config(run: Run) -> None:
    write_whole(run.folder / "config.yaml", yaml_text.dump(run.config).encode())


class _ConfigUpdate(RunCallback):
    """A resume's new flags become the run's own only once they have worked."""

    written = False

    def on_iteration_end(self, run: Run) -> None:
        if run.is_first_rank and not self.written:
            _write_config(run)
            self.written = True


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _refuse_what_fabric_lacks(settings: dict[str, Any], callbacks: list[Any]) -> None:
    advice = "needs Lightning's Trainer. Use `lit-dppo fit`."
    for key in settings:
        if key not in TRAINER_KEYS:
            raise SettingError(f"trainer.{key}", advice)
    for callback in callbacks:
        if not isinstance(callback, RunCallback):
            raise SettingError(
                "trainer.callbacks", f"has {type(callback).__name__}, which {advice}"
            )


@contextlib.contextmanager
def _naming_files(config: Config) -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        raise config.locate(error) from None


@contextlib.contextmanager
def _quiet_libraries() -> Iterator[None]:
    """Their tips and warnings are about supervised training, or about one another."""
    names = ("lightning", "lightning.pytorch", "lightning.fabric")
    loggers = [logging.getLogger(name) for name in names]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings(
                "ignore", module=r"(lightning|jsonargparse|torch|ray|lit_dppo)\b"
            )
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
