"""One rank's part in a training run, from a Request to a closed run folder."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from lit_dppo.algorithms.hooks import RunCallback
from lit_dppo.algorithms.run import Run
from lit_dppo.callbacks.standard import with_standard
from lit_dppo.cli import yaml_text
from lit_dppo.cli.config import Config
from lit_dppo.cli.lightning_cli import TrainingCLI
from lit_dppo.cli.request import Request
from lit_dppo.deploy.files import write_whole
from lit_dppo.drivers.folder import claim
from lit_dppo.drivers.launcher import other_ranks
from lit_dppo.drivers.options import make_driver, usable_settings
from lit_dppo.drivers.quiet import quiet_libraries
from lit_dppo.drivers.signals import Aborted, StopSignals
from lit_dppo.drivers.world import World, choose_hardware, learner_threads
from lit_dppo.envs import naming
from lit_dppo.errors import SettingError, UsageError, tell
from lit_dppo.settings import as_list


def execute(
    request: Request,
    world: World | None = None,
    on_ready: Callable[[], None] = lambda: None,
    extra_callbacks: tuple[RunCallback, ...] = (),
) -> Run:
    """Train. `world` and `on_ready` are for the ranks that we start ourselves."""
    with quiet_libraries(), _naming_files(request.config):
        session = _Session(request, world, extra_callbacks)
        on_ready()
        try:
            session.train()
        except Aborted:
            raise KeyboardInterrupt from None
    return session.run


def check(request: Request) -> dict[str, Any]:
    """Refuse all that `execute` would, without training. Gives the resolved config."""
    with quiet_libraries(), _naming_files(request.config):
        return _Session(request, None, ()).cli.resolved


def resolve(config: Config) -> dict[str, Any]:
    """The config with every default filled in."""
    with quiet_libraries(), _naming_files(config):
        return TrainingCLI(config).resolved


class _Session:
    """Building one checks everything that can be checked before a worker starts."""

    def __init__(
        self, request: Request, world: World | None, extra_callbacks: tuple[RunCallback, ...]
    ) -> None:
        if not request.config.values["data"].get("env"):
            raise UsageError("name an environment with --env, or a recipe with --config")
        self.request, self.cli = request, TrainingCLI(request.config)
        self.settings = settings = usable_settings(request.driver, self.cli.trainer_settings)
        self.signals = StopSignals()
        own = [self.signals, *extra_callbacks, *([_ConfigUpdate()] if request.continuing else [])]
        show_progress = settings.get("enable_progress_bar") is not False
        given = as_list(settings.get("callbacks"))
        callbacks = [*with_standard(given, self.cli.resolved["eval_every"], show_progress), *own]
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
            threads = learner_threads(run, world)
            torch.set_num_threads(threads)
            # NumPy's idle threads spin, which halves the speed of an inline worker on a busy host.
            stack.enter_context(threadpool_limits(threads, user_api="blas"))
            hardware = {"accelerator": self.accelerator, "devices": self.devices}
            driver = make_driver(
                request.driver, run, self.cli.datamodule, self.settings | hardware, world
            )
            if world.rank == 0 and not request.continuing:
                _write_config(run)
            self._announce()
            stack.enter_context(other_ranks(world, "lit_dppo.cli.rank", self._orders()))
            stack.callback(run.close)
            world.meet(self.accelerator)
            driver.train()
        outcome = f"{run.status.capitalize()} after {run.progress.env_steps:,} steps"
        self._say(f"{outcome} and {run.progress.seconds:,.0f} s. The run is in {run.folder}")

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


@contextlib.contextmanager
def _naming_files(config: Config) -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        raise config.locate(error) from None
