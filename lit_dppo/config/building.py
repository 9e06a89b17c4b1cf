"""Builds the model, the data and the trainer's settings from a Config, with Lightning's parser."""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any

import yaml
from jsonargparse import ArgumentError
from lightning.pytorch import Callback, Trainer, cli, seed_everything
from lightning_utilities import apply_to_collection
from torch.optim import Optimizer

from lit_dppo.algorithms.agent import Agent
from lit_dppo.config.merging import Config, TopLevel
from lit_dppo.config.recipes import is_recipe
from lit_dppo.data.settings import DataSettings
from lit_dppo.envs import naming
from lit_dppo.errors import SettingError, UsageError, suggestion, tell
from lit_dppo.runtime.drivers.datamodule import RolloutData
from lit_dppo.settings import as_list

OUR_CALLBACKS = ("Evaluation", "EvaluationGate", "FilterFreeze", "WeightHistograms")
_OPTIMIZATION = {"optimizer": "AdamW", "lr_scheduler": "StepLR"}  # each with an example


class Built:
    """Gives `model`, `data`, `trainer_settings`, and `resolved`, which reproduces them."""

    def __init__(self, config: Config, instances: Mapping[str, Any]) -> None:
        values = config.values
        top = TopLevel.of({key: values[key] for key in TopLevel.declared() if key in values})
        parser = cli.LightningArgumentParser(exit_on_error=False)
        trainer_arguments = _add_arguments(parser, Trainer, "trainer", instantiate=False)
        parser.add_optimizer_args((Optimizer,))
        parser.add_lr_scheduler_args(cli.LRSchedulerTypeTuple)
        document = {key: _as_class(key, values[key]) for key in _OPTIMIZATION if values[key]}
        own = instances["model"].settings if "model" in instances else None
        if own is None:
            model_class = naming.import_class(config.model_path, Agent)
            known = _add_arguments(parser, model_class, "model")
            document["model"] = _model_arguments(config, model_class, known)
        elif unused := [k for k, v in values["model"].items() if own.get(k, v) != v]:
            tell(f"The model is an instance, so it keeps its own {', '.join(unused)}.")
        trainer_keys = [key[8:] for key in config.files if key.startswith("trainer.")]
        _require_known("trainer", trainer_keys, trainer_arguments)
        document["trainer"], objects = _without_objects(values["trainer"])
        for entry in as_list(document["trainer"].get("callbacks")):
            _check_callback(entry if isinstance(entry, dict) else {"class_path": entry})
        seed_everything(top.seed_everything, workers=True, verbose=False)
        try:
            parsed = parser.parse_object(apply_to_collection(document, float, _whole_if_exact))
            parsed = parser.parse_args(config.trainer_flags, namespace=parsed)
            if str(parsed.trainer.devices).isdigit():  # the parser leaves a flag's as text
                parsed.trainer.devices = int(parsed.trainer.devices)
            built = parser.instantiate(parsed)
        except (ArgumentError, TypeError, ValueError, KeyError) as error:
            raise _original_or_short(error) from error

        self.model: Agent = instances.get("model") or built.model
        if optimization := {key: built[key] for key in _OPTIMIZATION if built.get(key)}:
            configure = functools.partial(_configure_optimizers, self.model, **optimization)
            vars(self.model)["configure_optimizers"] = configure
        steps = top.steps or self.model.default_steps
        self.data = _make_data(values["data"], self.model, steps=steps, seed=top.seed_everything)
        dumped = yaml.safe_load(parser.dump(parsed, skip_none=False))
        self.trainer_settings = {key: built.trainer[key] for key in trainer_keys}
        recorded = {key: dumped["trainer"][key] for key in trainer_keys}
        for key, given in objects.items():
            is_list = isinstance(given, list)
            self.trainer_settings[key] = as_list(built.trainer[key]) + given if is_list else given
            recorded[key] = as_list(recorded[key]) + _record(given) if is_list else _record(given)
        arguments = dumped.get("model") or naming.to_plain(self.model.constructor_arguments)
        data = {k: v for k, v in self.data._settings.items() if k not in ("steps", "seed")}
        self.resolved: dict[str, Any] = dict(top) | {
            "steps": steps,
            "model": {"class_path": config.model_path, "init_args": arguments},
            "data": data | ({} if values["data"].get("env") else {"env": None}),
            "trainer": recorded,
            **{key: dumped[key] for key in optimization},
        }
        if "data" in instances:  # a subclass, for the sake of its hooks
            instances["data"]._settings, self.data = self.data._settings, instances["data"]


def _add_arguments(parser: Any, cls: type, section: str, **options: Any) -> list[str]:
    keys = parser.add_class_arguments(cls, section, fail_untyped=False, sub_configs=True, **options)
    return [key.split(".")[1] for key in keys]


def _model_arguments(config: Config, model_class: type[Agent], known: list[str]) -> dict[str, Any]:
    arguments = {key: value for key, value in config.values["model"].items() if key != "class_path"}
    if isinstance(arguments.get("encoder"), type):
        arguments["encoder"] = naming.remember(arguments["encoder"])
    name = model_class.__name__
    unused = [k for k in arguments if k not in known and is_recipe(config.files[f"model.{k}"])]
    if unused:
        tell(f"{name} has no {', '.join(unused)}, so that part of the recipe is left out.")
    arguments = {key: value for key, value in arguments.items() if key not in unused}
    _require_known("model", arguments, known, f" of {name}", {"data": DataSettings.declared()})
    return model_class.Settings.check(arguments)


def _make_data(given: dict[str, Any], model: Agent, **budget: int) -> RolloutData:
    """Not through the parser, which would build any class that the environment's kwargs name."""
    _require_known("data", given, DataSettings.declared(), "", {"model": model.settings})
    data = RolloutData(**given | {"env": given.get("env") or "none"}, **budget)
    data._settings.fill_in(model)
    return data


def _configure_optimizers(model: Agent, optimizer: Any = None, lr_scheduler: Any = None) -> Any:
    if optimizer:
        groups = [{"name": n, "params": group} for n, group in model.parameter_groups().items()]
        optimizer = cli.instantiate_class(groups, optimizer)
    elif not isinstance(optimizer := type(model).configure_optimizers(model), Optimizer):
        raise SettingError("lr_scheduler", "needs configure_optimizers to return one optimiser")
    scheduler = lr_scheduler and cli.instantiate_class(optimizer, lr_scheduler)
    return cli.LightningCLI.configure_optimizers(model, optimizer, scheduler)


def _as_class(key: str, section: dict[str, Any]) -> dict[str, Any]:
    arguments = dict(section)
    if "class_path" not in arguments:
        raise SettingError(key, f"needs a class, as in --{key} {_OPTIMIZATION[key]}")
    return {"class_path": arguments.pop("class_path"), "init_args": arguments}


def _without_objects(trainer: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The `trainer` section for the parser, and the instances that were in it."""
    rest, objects = {}, {}
    for key, value in naming.to_plain(trainer).items():
        if naming.is_object(value):
            objects[key] = naming.from_plain(value)
        elif found := [item for item in as_list(value) if naming.is_object(item)]:
            objects[key] = naming.from_plain(found)
            rest[key] = naming.from_plain([item for item in value if item not in found])
        else:
            rest[key] = naming.from_plain(value)
    return rest, objects


def _record(thing: Any) -> Any:
    """Our callbacks can be made again from a config. Other objects leave only their name."""
    if isinstance(thing, list):
        return [_record(item) for item in thing]
    if type(thing).__module__.startswith("lit_dppo.") and type(thing).__name__ in OUR_CALLBACKS:
        return {"class_path": naming.class_path(type(thing)), "init_args": dict(thing._settings)}
    return naming.to_plain(thing)


def _require_known(
    section: str, keys: Iterable[str], known: Any, of: str = "", elsewhere: Any = None
) -> None:
    for key in (key for key in keys if key not in known):
        homes = [home for home, its_keys in (elsewhere or {}).items() if key in its_keys]
        hint = f" Did you mean {homes[0]}.{key}?" if homes else suggestion(key, known)
        raise SettingError(f"{section}.{key}", f"is not a setting{of}.{hint}")


def _check_callback(entry: dict[str, Any]) -> None:
    path, arguments = str(entry.get("class_path")), entry.get("init_args") or {}
    name = path.removeprefix("lit_dppo.")
    if name in OUR_CALLBACKS and isinstance(arguments, dict):
        entry["class_path"] = f"lit_dppo.{name}"
        settings = naming.import_class(entry["class_path"], Callback).Settings
        _require_known(name, arguments, settings.declared())
        arguments.update(settings.check(arguments))
    elif path.startswith("lit_dppo.") and "." not in name:
        hint = suggestion(name, OUR_CALLBACKS)
        raise SettingError("trainer.callbacks", f"names {path}, which is no callback.{hint}")
    elif "." in path:
        naming.import_module(path.rpartition(".")[0])  # it may be in the current folder


def _whole_if_exact(value: float) -> float:
    """`1000.0` as an integer, which also serves as a float. Lightning tells 1.0 from 1."""
    return int(value) if value.is_integer() and value > 1 else value


def _original_or_short(error: BaseException) -> UsageError:
    """jsonargparse wraps our errors, and lists every type that it tried, over many lines."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, UsageError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, UsageError):
        return cause
    lines = [line.strip(" -") for line in str(error).splitlines()]
    keys = re.findall(r'Parser key "([^"]+)"', str(error))
    noise = ("Parser key", "Does not validate", "Subtypes", "Errors", "Given value", "Problem with")
    causes = [x for x in lines if x and not x.startswith(noise) and "NoneType" not in x]
    shortest = (sorted(causes, key=lambda text: text.startswith("Expected a")) or lines)[0][:300]
    return SettingError(keys[0], f"is not valid: {shortest}") if keys else UsageError(shortest)
