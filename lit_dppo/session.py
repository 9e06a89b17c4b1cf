"""One rank's part in a training run, from a Request to a closed run folder."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from lit_dppo import shortcuts
from lit_dppo.callbacks.standard import with_standard
from lit_dppo.callbacks.verdict.callback import Verdict
from lit_dppo.checkpoint.files import write_whole
from lit_dppo.checkpoint.format import read_checkpoint
from lit_dppo.config import yaml_text
from lit_dppo.config.merging import Config
from lit_dppo.config.missing_secrets import require_secrets, secret_settings
from lit_dppo.config.plan import undecided_keys
from lit_dppo.distributed.hardware import (
    Hardware,
    Workload,
    choose_hardware,
    expected_world_size,
    learner_threads,
)
from lit_dppo.distributed.launcher import other_ranks
from lit_dppo.distributed.tf32 import using_tf32
from lit_dppo.envs import naming
from lit_dppo.envs.tensor.simulator import usual_device
from lit_dppo.errors import SettingError, UsageError, tell
from lit_dppo.paths import user_path
from lit_dppo.redaction import redact
from lit_dppo.request import Request
from lit_dppo.resume.restore import Resume
from lit_dppo.resume.stored_config import warn_of_cut_files
from lit_dppo.resume.warm_start import WarmStart
from lit_dppo.runtime.building import Built
from lit_dppo.runtime.drivers.choice import needs_trainer
from lit_dppo.runtime.drivers.options import make_driver, usable_settings
from lit_dppo.runtime.engine import Engine
from lit_dppo.runtime.folder import claim
from lit_dppo.runtime.memory import Learners
from lit_dppo.runtime.quiet import quiet_libraries
from lit_dppo.runtime.run import Run, RunCallback
from lit_dppo.runtime.shortages import explaining_shortages
from lit_dppo.runtime.signals import Aborted, listening_for_signals
from lit_dppo.runtime.workload import workload_of
from lit_dppo.settings import as_list
from lit_dppo.streams import surviving_closed_output


def execute(
    request: Request,
    hardware: Hardware | None = None,
    on_ready: Callable[[], None] = lambda: None,
    extra_callbacks: Sequence[RunCallback] = (),
) -> Run:
    """Train. `hardware` and `on_ready` are for the ranks that we start ourselves."""
    with (
        contextlib.chdir(os.getcwd()),
        surviving_closed_output(),
        explaining_shortages(),
        quiet_libraries(),
        _naming_files(request.config),
    ):
        session = _Session(request, hardware, extra_callbacks)
        on_ready()
        try:
            session.train()
        except Aborted:
            raise KeyboardInterrupt from None
    return session.run


def check(request: Request) -> dict[str, Any]:
    """Refuse all that `execute` would, without training. Gives the resolved config."""
    with quiet_libraries(), _naming_files(request.config):
        session = _Session(request, None, ())
        session.engine.close()
        return session.built.resolved


def resolve(config: Config) -> dict[str, Any]:
    """The config with every key. What the environment decides stays `auto` or null."""
    with quiet_libraries(), _naming_files(config):
        built = Built(config, {})
        settings = built.trainer_settings
        device = (lambda: "cpu") if settings.get("accelerator") == "cpu" else usual_device
        built.take_usual_copies(expected_world_size(settings), device)
        return built.resolved


class _Session:
    """Building one checks everything that can be checked before a worker starts."""

    def __init__(
        self, request: Request, hardware: Hardware | None, extra_callbacks: Sequence[RunCallback]
    ) -> None:
        if not request.config.values["data"].get("env"):
            raise UsageError("name an environment with --env, or a recipe with --config")
        self.request = request
        self._home = request.home
        if hardware:
            hardware.world.set_global_rank(hardware.world.rank)
        else:
            shortcuts.check_names()
            if not request.checkpoint:
                warn_of_cut_files(request.config)
        _require_secrets(request)
        self.built = built = Built(request.config, request.instances)
        require_secrets(Config(built.resolved).flat())  # with what the trainer's flags gave
        self.settings = usable_settings(built.trainer_settings)
        show_progress = self.settings.get("enable_progress_bar") is not False
        given = as_list(self.settings.get("callbacks"))
        self.verdict = Verdict()
        callbacks = with_standard(given, built.resolved["eval_every"], show_progress, self.verdict)
        callbacks += extra_callbacks
        if request.continuing:
            callbacks.append(_ConfigUpdate())
        size = hardware.world.world_size() if hardware else expected_world_size(self.settings)
        self._early_hardware = hardware
        if not request.checkpoint:
            built.take_usual_copies(size, self._simulator_device)
        learners = Learners(
            size,
            may_use_gpus=self.settings.get("accelerator") != "cpu",
            is_mixed=self.settings.get("precision") == "bf16-mixed",
            writes_checkpoints=True,
            simulator_device=self._simulator_device,
        )
        origin = self._origin()
        self.engine = Engine(
            built.model, built.data._given, callbacks, learners, origin, self._home
        )
        self.run = self.engine.run
        with contextlib.ExitStack() as on_refusal:
            on_refusal.callback(self.engine.close)
            self._config = built.config_of(self.engine.plan)
            self.run.config = redact(self._config)
            self.engine.keep_last_checkpoint()
            self.trainer_cause = needs_trainer(built.model, built.data, self.settings)
            self.engine.has_hooks = bool(self.trainer_cause or given)
            self._choose_hardware(hardware)
            on_refusal.pop_all()

    def _simulator_device(self) -> str:
        """A simulator that is told its device settles the hardware before the networks exist."""
        workload = Workload(update_size=0, simulates_on_gpu=True, overlaps=False)
        self._early_hardware = self._early_hardware or choose_hardware(self.settings, workload)
        if (gpu := self._early_hardware.gpu) is None:
            return "cpu"
        torch.cuda.set_device(gpu)
        return f"cuda:{gpu}"

    def _origin(self) -> Resume | WarmStart | None:
        if self.request.checkpoint:
            path = self._home / self.request.checkpoint
            checkpoint = read_checkpoint(path)
            asked = self.request.config.values
            reset = undecided_keys(asked["model"], asked["data"]) - set(checkpoint["automatic"])
            return Resume(checkpoint, path, frozenset(reset))
        if init_from := self.built.resolved["init_from"]:
            with contextlib.chdir(self._home):
                return WarmStart(init_from)
        return None

    def _choose_hardware(self, hardware: Hardware | None) -> None:
        chosen = self._early_hardware
        self.hardware = chosen or choose_hardware(self.settings, workload_of(self.run))
        self.world = self.hardware.world
        self._check_launcher()
        if not hardware:  # the rank that started this one has seen to it
            self._require_work_left()
        self.engine.check_world(self.world.world_size(), self.world.devices)

    def train(self) -> None:
        """Claims the run folder, starts the other ranks, and runs the driver."""
        run = self.run
        request = self.request
        world = self.world
        world.set_global_rank(world.rank)
        with contextlib.ExitStack() as stack:
            stack.enter_context(listening_for_signals(self.engine))
            orders = self._orders()
            if world.rank == 0:
                home = user_path(self.settings.get("default_root_dir") or "") / "lightning_logs"
                out = request.out and self._home / request.out
                run.folder = stack.enter_context(claim(out, self._home / home, request.continuing))
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            threads = learner_threads(workload_of(run), world)
            torch.set_num_threads(threads)
            # NumPy's idle threads spin, which halves the speed of an inline worker on a busy host.
            stack.enter_context(threadpool_limits(threads, user_api="blas"))
            if (gpu := self.hardware.gpu) is not None:
                stack.enter_context(using_tf32(torch.cuda.get_device_capability(gpu) >= (8, 0)))
            name = "fit" if self.trainer_cause else request.driver
            driver = make_driver(name, self.engine, self.built.data, self.settings, self.hardware)
            if world.rank == 0 and not request.continuing:
                _write_config(run)
            self._announce()
            stack.enter_context(other_ranks(self.hardware, "lit_dppo.cli.rank", orders))
            stack.callback(self.engine.close)
            world.meet(driver.strategy)
            driver.train()
        run.folder = self._as_given(run.folder)
        self._warn_of_classes_in_the_script()
        for line in self.verdict.report.verdict_lines:
            self._say(line)
        outcome = f"{run.status.capitalize()} after {run.progress.env_steps:,} steps"
        self._say(f"{outcome} and {run.progress.seconds:,.0f} s. The run is in {run.folder}")

    def _as_given(self, folder: Path) -> Path:
        is_relative = not (self.request.out and self.request.out.is_absolute())
        if is_relative and folder.is_relative_to(self._home):
            return folder.relative_to(self._home)
        return folder

    def _require_work_left(self) -> None:
        """A new folder, or a new task, would get a finished run that has learnt nothing."""
        run = self.run
        limit = None
        counts = {"max_epochs": run.progress.iteration, "max_steps": run.progress.updates}
        for key, count in counts.items():
            if 0 < (self.settings.get(key) or 0) <= count:
                limit = f"--trainer.{key}"
        limit = "--steps" if run.over else limit
        if limit and (run.has_new_task or not self.request.continuing):
            raise UsageError(
                f"{self.request.checkpoint} has spent its budget, at {run.progress.env_steps:,} "
                f"steps. Raise {limit} to go on."
            )

    def _check_launcher(self) -> None:
        for key, actual in (("devices", self.world.devices), ("num_nodes", self.world.nodes)):
            asked = str(self.settings.get(key))
            flags = self.request.config.trainer_flags
            flagged = any(flag.startswith(f"--trainer.{key}=") for flag in flags)
            if flagged and asked.isdigit() and int(asked) != actual:
                problem = f"is {asked}, but the launcher started {actual}"
                raise SettingError(f"trainer.{key}", problem)

    def _orders(self) -> tuple[Request, bytes, bytes] | None:
        """For the ranks that we start: the request, and the Python objects that it needs."""
        if self.world.launched or self.world.devices == 1:
            return None
        ours = self.request
        checkpoint = ours.checkpoint and self._home / ours.checkpoint
        start = self._config["init_from"]
        start = start and str(self._home / user_path(start))
        config = Config(self._config, {"init_from": start})
        for key in self.engine.plan.automatic:  # they decide these as this rank has
            section, _, name = key.partition(".")
            config.values[section].pop(name, None)
            if name in ours.config.values[section]:
                config.values[section][name] = ours.config.values[section][name]
        request = Request(ours.driver, config, checkpoint=checkpoint, home=self._home)
        return request, naming.pack(self._config), naming.dumps(ours.instances)

    def _announce(self) -> None:
        run = self.run
        size = self.world.world_size()
        if self.request.recipe:
            self._say(f"Using the recipe {self.request.recipe}.")
        elif recipe := self.request.unused_recipe:
            self._say(
                f"The model is an instance, so the recipe {recipe} is not used. "
                "To use it, pass the model's class."
            )
        if keys := ", ".join(secret_settings(Config(run.config))):
            self._say(f"Secrets are not stored, so later commands will ask for those in {keys}.")
        if self.trainer_cause and self.request.driver == "run":
            self._say(f"Because of {self.trainer_cause}, this run uses Lightning's Trainer.")
        what = f"{type(run.agent).__name__} on {run.data.env}"
        device = self.hardware.accelerator
        device = device if isinstance(device, str) else type(device).__name__
        if size > 1:
            device = f"{size} x {device}"
        how = f"{run.backend} back end, {device}"
        since = f" from step {run.progress.env_steps:,}" if run.resumed else ""
        if run.over:
            self._say("This run has done its steps. Raise --steps to go on.")
        else:
            self._say(f"Training {what} ({how}){since} in {self._as_given(run.folder)}")

    def _warn_of_classes_in_the_script(self) -> None:
        architecture = self.run.agent.architecture
        builder = architecture.builder["class_path"] if architecture.custom_actor else None
        for part, path in (("encoder", architecture.encoder), ("model", builder)):
            if path and (path.startswith("__main__.") or "<locals>" in path):
                self._say(f"Only this script can load a policy whose {part} is defined in it.")
        if architecture.custom_actor and not naming.is_plain(architecture.builder["arguments"]):
            self._say(
                "Only this script can load the policy, as its model was given a Python object. "
                "Make the layers in `configure_model`, from plain arguments."
            )

    def _say(self, message: str) -> None:
        if self.world.rank == 0:
            tell(message)


def _require_secrets(request: Request) -> None:
    """Before anything is built. An instance has its own, and so may a flag of the trainer."""
    config = request.config
    given_elsewhere = [f"{section}." for section in request.instances.keys() - {"data"}]
    given_elsewhere += [re.findall(r"trainer\.\w*", flag)[0] for flag in config.trainer_flags]
    settings = config.flat().items()
    require_secrets({k: v for k, v in settings if not k.startswith(tuple(given_elsewhere))})


def _write_config(run: Run) -> None:
    write_whole(run.folder / "config.yaml", yaml_text.dump(run.config).encode())


class _ConfigUpdate(RunCallback):
    """A resume's new flags become the run's own only once they have worked."""

    written = False

    def on_iteration_end(self, run: Run) -> None:
        """Writes `config.yaml` after the first iteration."""
        if run.is_first_rank and not self.written:
            _write_config(run)
            self.written = True


@contextlib.contextmanager
def _naming_files(config: Config) -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        raise config.locate(error) from None
