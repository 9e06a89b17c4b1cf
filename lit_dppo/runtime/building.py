"""Builds the model, the data and the trainer's settings from a Config."""

import copy
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

from lightning.pytorch import cli, seed_everything
from torch.optim import Optimizer

from lit_dppo.algorithms.agent import Agent
from lit_dppo.algorithms.construction import accepted_by
from lit_dppo.config.many_copies import default_budget, model_defaults
from lit_dppo.config.merging import Config, TopLevel
from lit_dppo.config.plan import Plan, Stored, data_before_environment
from lit_dppo.config.recipes import is_recipe
from lit_dppo.data.settings import DataSettings
from lit_dppo.envs import naming, registry
from lit_dppo.envs.seeds import keeping_globals
from lit_dppo.envs.tensor.mjlab_tasks import MjlabTask
from lit_dppo.errors import SettingError, UsageError, tell
from lit_dppo.runtime.drivers.datamodule import RolloutData
from lit_dppo.runtime.lightning_parser import (
    ClassParser,
    Values,
    build_optimization,
    build_trainer_settings,
    short_errors,
)
from lit_dppo.settings import require_known

_BUDGET = ("steps", "seed")  # in a config, they are top-level keys


class Built:
    """What a config describes.

    Attributes:
        model: The LightningModule.
        data: The DataModule.
        trainer_settings: The arguments of the Trainer that were set.
        resolved: The config with every key. What the environment decides is `auto` or null.
    """

    def __init__(self, config: Config, instances: Mapping[str, Any]) -> None:
        values = config.values
        top = TopLevel.of({key: values[key] for key in TopLevel.declared() if key in values})
        seed_everything(top.seed_everything, workers=True, verbose=False)
        if "model" in instances:
            self.model: Agent = instances["model"]
            arguments = _arguments_of_instance(self.model, config)
        else:
            self.model, arguments = _build_model(config)
        self.trainer_settings, trainer = build_trainer_settings(config)
        optimization, recorded_optimization = build_optimization(config)
        if optimization:
            configure = functools.partial(_configure_optimizers, self.model, **optimization)
            vars(self.model)["configure_optimizers"] = configure

        # Not through Lightning's parser, which would build any class that the kwargs name.
        given = values["data"]
        require_known("data", given, DataSettings.declared(), "", {"model": self.model.settings})
        self._asked_steps = top.steps
        env = given.get("env") or "none"  # `--print_config` needs no environment
        self.data = RolloutData(**given | {"env": env}, seed=top.seed_everything)
        data = data_before_environment(self.model, self.data._given, Stored())
        if "data" in instances:  # a subclass, for the sake of its hooks
            instances["data"]._given = self.data._given
            self.data = instances["data"]

        self.resolved: Values = dict(top) | {
            "model": {"class_path": config.model_path, "init_args": arguments},
            "data": _data_section(data) | ({} if given.get("env") else {"env": None}),
            "trainer": trainer,
            **recorded_optimization,
        }
        self._follow_copies(data["num_envs"])

    def take_usual_copies(self, ranks: int, device: Callable[[], str]) -> None:
        """mjlab's tasks have a default number of their own, for each rank's device."""
        data = self.data._given
        if data.get("num_envs") is not None or ":" not in data["env"]:
            return
        try:
            task = registry.find(data["env"])
        except UsageError:  # a bad name is reported with the other checks
            return
        if isinstance(task, MjlabTask):
            count = ranks * task.usual_copies(
                (data.get("env_kwargs") or {}).get("device") or device()
            )
            data["num_envs"] = self.resolved["data"]["num_envs"] = count
            self._follow_copies(count)

    def _follow_copies(self, count: int) -> None:
        steps = self._asked_steps or default_budget(self.model, count)
        self.data._given["steps"] = self.resolved["steps"] = steps
        arguments = self.resolved["model"]["init_args"]
        scaled = model_defaults(self.model, count, self.data._given.get("rollout_steps"))
        for name in arguments.keys() & scaled.keys() - self.model.given_settings().keys():
            arguments[name] = scaled[name]

    def config_of(self, plan: Plan) -> Values:
        """`resolved` with the values that the run uses, for `config.yaml`."""
        config = copy.deepcopy(self.resolved)
        given = self.model.given_settings()
        arguments = config["model"]["init_args"]
        for name in arguments.keys() & plan.model.keys() - given.keys():
            arguments[name] = plan.model[name]
        return config | {"data": _data_section(plan.data)}


def _data_section(data: DataSettings) -> Values:
    section = {key: value for key, value in data.items() if key not in _BUDGET}
    return section | {"env_kwargs": data.env_kwargs or {}, "wrappers": data.wrappers or []}


def _build_model(config: Config) -> tuple[Agent, Values]:
    """It, and all its arguments as a config holds them."""
    model_class = naming.import_class(config.model_path, Agent)
    declared = model_class.Settings.declared()
    parser = None if model_class is model_class.stock_class() else ClassParser(model_class, "model")
    names = parser.names if parser else list(declared)

    def construct(arguments: Values) -> Agent:
        if parser:
            built = parser.build(parser.parse(arguments))
            arguments = {n: built[n] for n in names if n in arguments or n not in declared}
        with short_errors():
            return model_class(**arguments)

    arguments = _checked_arguments(config, model_class, names)
    if parser and config.picked_recipe:  # a subclass's own defaults are the user's choice
        files = {name: config.files[f"model.{name}"] for name in arguments}
        own = {n: value for n, value in arguments.items() if files[n] != config.picked_recipe}
        with keeping_globals():  # its constructor may draw weights
            chosen = construct(own).given_settings()
        if kept := sorted(chosen.keys() & arguments.keys() - own.keys()):
            tell(f"{model_class.__name__} keeps its own {', '.join(kept)}, and not the recipe's.")
            arguments = {name: value for name, value in arguments.items() if name not in kept}
    model = construct(arguments)
    every = naming.to_plain(_all_arguments(model) | arguments)
    # An object that is a class's own default needs no record.
    recorded = [n for n in names if n in arguments or (n in every and naming.is_plain(every[n]))]
    return model, {name: every[name] for name in recorded}


def _checked_arguments(config: Config, model_class: type[Agent], names: Collection[str]) -> Values:
    arguments = {key: value for key, value in config.values["model"].items() if key != "class_path"}
    if isinstance(arguments.get("encoder"), type):
        arguments["encoder"] = naming.remember(arguments["encoder"])
    name = model_class.__name__
    unused = [k for k in arguments if k not in names and is_recipe(config.files[f"model.{k}"])]
    if unused:
        tell(f"{name} takes no {', '.join(unused)}, so that part of the recipe is left out.")
    arguments = {key: value for key, value in arguments.items() if key not in unused}
    require_known("model", arguments, names, f" of {name}", {"data": DataSettings.declared()})
    return model_class.Settings.check(arguments)


def _arguments_of_instance(model: Agent, config: Config) -> Values:
    """Its settings are its own, whatever the config says."""
    asked = dict(config.values["model"])
    for name in model.Settings.declared().keys() - model.given_settings().keys():
        if config.resumed_file and config.files.get(f"model.{name}") == config.resumed_file:
            del asked[name]  # it will take the checkpoint's
    unused = [name for name, value in asked.items() if model.settings.get(name, value) != value]
    if unused:
        tell(f"The model is an instance, so it keeps its own {', '.join(unused)}.")
    return naming.to_plain(_all_arguments(model))


def _all_arguments(model: Agent) -> Values:
    """Those that would construct it again: the ones that it was given, and the defaults."""
    given = model.given_settings()
    defaults = {
        name: value for name, value in model.Settings.defaults().items() if name not in given
    }
    return accepted_by(type(model), defaults) | model.constructor_arguments


def _configure_optimizers(
    model: Agent, optimizer: Values | None = None, lr_scheduler: Values | None = None
) -> object:
    if optimizer:
        groups = [{"name": n, "params": group} for n, group in model.parameter_groups().items()]
        made = cli.instantiate_class(groups, optimizer)
    elif not isinstance(made := type(model).configure_optimizers(model), Optimizer):
        raise SettingError("lr_scheduler", "needs configure_optimizers to return one optimiser")
    scheduler = cli.instantiate_class(made, lr_scheduler) if lr_scheduler else None
    return cli.LightningCLI.configure_optimizers(model, made, scheduler)
