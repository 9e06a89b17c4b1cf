"""Builds the model, the data and the trainer's settings from a Config, through LightningCLI."""

import inspect
import re
from collections.abc import Iterable
from typing import Any

import yaml
from jsonargparse import ArgumentError
from lightning.pytorch import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

import lit_dppo
from lit_dppo.algorithms.agent import Agent
from lit_dppo.cli.config import Config
from lit_dppo.cli.recipes import is_recipe
from lit_dppo.data.module import RolloutData
from lit_dppo.envs import naming
from lit_dppo.errors import SettingError, UsageError, suggestion
from lit_dppo.settings import RULES, as_list, checked

_OUR_CALLBACKS = [name for name in RULES if name[:1].isupper()]


class TrainingCLI(LightningCLI):
    """Gives `model`, `datamodule`, `trainer_settings`, and `resolved`, which reproduces them."""

    def __init__(self, config: Config) -> None:
        self.given = config
        super().__init__(
            Agent,
            subclass_mode_model=True,
            seed_everything_default=0,
            save_config_callback=None,
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,  # it would put a function's name in checkpoints
            parser_kwargs={"exit_on_error": False},
        )

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        values = self.given.values
        self.model_class = naming.import_class(self.given.model_path, Agent)
        init_args = {key: value for key, value in values["model"].items() if key != "class_path"}
        if isinstance(init_args.get("encoder"), type):
            init_args["encoder"] = naming.remember(init_args["encoder"])
        known = _arguments_of(self.model_class)
        # A PPO recipe also serves A2C, which has no adaptive rate.
        if "adaptive_kl" not in known and is_recipe(self.given.file_of("model.adaptive_kl")):
            del init_args["adaptive_kl"]
        _require_known("model", init_args, known, self.model_class)
        _require_known("data", values["data"], _arguments_of(RolloutData))
        flagged = [flag[10:].partition("=")[0] for flag in self.given.trainer_flags]
        trainer_keys = [*values["trainer"], *(re.split(r"[.+]", flag)[0] for flag in flagged)]
        _require_known("trainer", trainer_keys, _arguments_of(Trainer))
        trainer = _whole_numbers(values["trainer"])
        _check_our_callbacks(trainer.get("callbacks"))
        own = {key: value for key, value in init_args.items() if key not in RULES["model"]}
        model = {"class_path": self.given.model_path, "init_args": init_args | _whole_numbers(own)}
        document = {"seed_everything": values.get("seed_everything", 0), "model": model}
        try:
            parsed = parser.parse_object(document | {"trainer": trainer})
            self.config = parser.parse_args(self.given.trainer_flags, namespace=parsed)
        except (ArgumentError, TypeError, ValueError, KeyError) as error:
            raise _shorten(error) from None
        if str(self.config.trainer.devices).isdigit():  # the parser leaves a flag's as text
            self.config.trainer.devices = int(self.config.trainer.devices)
        self.trainer_keys = list(dict.fromkeys(trainer_keys))

    def instantiate_classes(self) -> None:
        """The drivers build the Trainer, once the ranks and the folder are known."""
        values = self.given.values
        try:
            built = self.parser.instantiate_classes(self.config)
        except (ValueError, TypeError) as error:
            raise _original_or_short(error) from None
        self.model = built.model
        self.trainer_settings = {key: built.trainer[key] for key in self.trainer_keys}
        defaults = {
            "num_envs": self.model.default_num_envs,
            "rollout_steps": self.model.default_rollout_steps,
        }
        data = values["data"] | {k: v for k, v in defaults.items() if not values["data"].get(k)}
        steps, seed = values.get("steps") or self.model.default_steps, self.config.seed_everything
        # Not through the parser, which would build any class that the environment's kwargs name.
        self.datamodule = RolloutData(
            **data | {"env": data.get("env") or "none"}, steps=steps, seed=seed
        )

        dumped = yaml.safe_load(self.parser.dump(self.config, skip_none=False))
        in_order = {key: self.datamodule._settings[key] for key in _arguments_of(RolloutData)}
        self.resolved = {
            "seed_everything": in_order.pop("seed"),
            "steps": in_order.pop("steps"),
            "eval_every": values.get("eval_every"),
            "model": dumped["model"] | {"class_path": self.given.model_path},
            "data": in_order | ({} if data.get("env") else {"env": None}),
            "trainer": {key: dumped["trainer"][key] for key in self.trainer_keys},
        }


def _arguments_of(cls: type) -> list[str]:
    """Including those that it hands on to its bases."""
    names = []
    for base in cls.__mro__:
        if "__init__" in vars(base):
            parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            names += [p.name for p in parameters if p.kind is not p.VAR_KEYWORD]
            if not any(p.kind is p.VAR_KEYWORD for p in parameters):
                break
    return names


def _require_known(
    section: str, keys: Iterable[str], known: list[str], owner: type | None = None
) -> None:
    for key in keys:
        if key not in known:
            homes = [name for name in ("model", "data") if name != section and key in RULES[name]]
            hint = f" Did you mean {homes[0]}.{key}?" if homes else suggestion(key, known)
            of = f" of {owner.__name__}" if owner else ""
            raise SettingError(f"{section}.{key}", f"is not a setting{of}.{hint}")


def _check_our_callbacks(callbacks: Any) -> None:
    for entry in as_list(callbacks):
        entry = entry if isinstance(entry, dict) else {"class_path": entry}
        path, init_args = str(entry.get("class_path")), entry.get("init_args") or {}
        if not isinstance(entry.get("class_path"), str | None):
            problem = "takes names such as 'lit_dppo.FilterFreeze', or {class_path, init_args}"
            raise SettingError("trainer.callbacks", f"{problem}; got {path}")
        name = path.removeprefix("lit_dppo.")
        if name in _OUR_CALLBACKS and isinstance(init_args, dict):
            entry["class_path"] = f"lit_dppo.{name}"
            _require_known(name, init_args, _arguments_of(getattr(lit_dppo, name)))
            init_args.update(checked(name, init_args))
        elif path.startswith("lit_dppo.") and "." not in name:
            hint = suggestion(name, _OUR_CALLBACKS)
            raise SettingError("trainer.callbacks", f"names {path}, which is no callback.{hint}")
        elif "." in path:
            naming.import_module(path.rpartition(".")[0])  # it may be in the current folder


def _whole_numbers(value: Any) -> Any:
    """`1e6` as an integer, which also serves as a float. Lightning tells 1.0 from 1."""
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and value > 1 else value


def _original_or_short(error: BaseException) -> UsageError:
    cause: BaseException | None = error
    while cause and not isinstance(cause, UsageError):
        cause = cause.__cause__ or cause.__context__
    return cause if isinstance(cause, UsageError) else _shorten(error)


def _shorten(error: BaseException) -> UsageError:
    """jsonargparse lists every type that it tried, over many lines."""
    lines = [line.strip(" -") for line in str(error).splitlines()]
    keys = re.findall(r'Parser key "([^"]+)"', str(error))
    noise = ("Parser key", "Does not validate", "Subtypes", "Errors", "Given value", "Problem with")
    causes = [
        line for line in lines if line and not line.startswith(noise) and "NoneType" not in line
    ]
    causes.sort(key=lambda line: line.startswith("Expected a"))
    cause = (causes or lines)[0][:300]
    return SettingError(keys[0], f"is not valid: {cause}") if keys else UsageError(cause)
