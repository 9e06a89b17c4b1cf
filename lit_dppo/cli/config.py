"""Merges config files and flags into one config. Later sources win."""

import copy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lit_dppo.cli import yaml_text
from lit_dppo.errors import SettingError, UsageError, suggestion
from lit_dppo.settings import RULES, as_list, checked

MODELS = ("PPO", "A2C", "DDPG", "TD3")
_SECTIONS = ("model", "data", "trainer")
_TOP_LEVEL = (*RULES[""], *_SECTIONS)


class Config:
    """`values` has a config file's layout, with the model's `init_args` directly under `model`."""

    def __init__(self, partial: bool = False) -> None:
        self._partial = partial  # then `key+` may add to a list that another source holds
        self.values: dict[str, Any] = {section: {} for section in _SECTIONS}
        self.trainer_flags: list[str] = []  # left to LightningCLI, which knows `callbacks+=`
        self._files: dict[str, Path | None] = {}  # where each key was last set

    @property
    def model_path(self) -> str:
        return self.values["model"].get("class_path", "lit_dppo.PPO")

    def add_file(self, path: Path) -> None:
        document = yaml_text.read(path) or {}
        if not isinstance(document, dict):
            raise UsageError(f"{path} must hold keys and values, such as `steps: 1e6`")
        self.add(document, path)

    def add(self, document: Mapping[str, Any], file: Path | None = None) -> None:
        seen = set()
        try:
            for keys, value in _settings(document):
                if keys in seen:
                    raise SettingError(".".join(keys), "is given twice")
                seen.add(keys)
                self._set(keys, value)
                self._files[".".join(keys[:2]).removesuffix("+")] = file
        except SettingError as error:
            raise UsageError(f"{file}: {error}" if file else str(error)) from None

    def file_of(self, key: str) -> Path | None:
        return self._files.get(key if key.startswith(_TOP_LEVEL) else "trainer.callbacks")

    def locate(self, error: SettingError) -> UsageError:
        file = self.file_of(error.key)
        return UsageError(f"{file}: {error}") if file else error

    def _set(self, keys: tuple[str, ...], value: Any) -> None:
        section, *rest = keys
        if section not in _TOP_LEVEL or (rest and section not in _SECTIONS):
            everywhere = [f"{name}.{key}" for name in ("model", "data") for key in RULES[name]]
            hint = suggestion(section, _TOP_LEVEL) or suggestion(f"model.{section}", everywhere)
            raise SettingError(".".join(keys[:2]), f"is not a setting.{hint}")
        if not rest:
            if section == "seed_everything" and isinstance(value, bool):
                value = 0  # what Lightning takes when it is given no number
            self.values |= checked("", {section: value})
            return
        if section == "data" and rest[0] in ("steps", "seed"):
            outside = {"steps": "steps", "seed": "seed_everything"}[rest[0]]
            raise SettingError(f"data.{rest[0]}", f"is for your own Trainer. Use {outside}.")
        if keys == ("model", "class_path"):
            value = _model_path(value)
        name = rest[0].removesuffix("+")
        adds_to_nothing = name != rest[0] and name not in self.values[section]
        if section == "model" and adds_to_nothing and not self._partial:
            raise SettingError(
                f"model.{name}", "has no earlier value to add to. Give the whole list."
            )
        _assign(self.values[section], rest, value)
        if (section, name, value) != ("data", "env", None):  # as --print_config writes it
            self.values[section] |= checked(section, {name: self.values[section][name]})


def _settings(document: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each key as a path, whether it was written dotted, nested or under `init_args`."""
    for key, value in document.items():
        keys = tuple(str(key).split("."))
        if keys[0] in _SECTIONS and keys[1:2] == ("init_args",):
            keys = (keys[0], *keys[2:])
        if keys == ("data", "class_path") and value in ("lit_dppo.RolloutData", "RolloutData"):
            continue
        if keys[0] not in _SECTIONS or len(keys) > 1:
            yield keys, value
        elif isinstance(value, Mapping):
            for name, item in value.items():
                yield from _settings({f"{keys[0]}.{name}": item})
        elif keys == ("model",) and value is not None:
            yield ("model", "class_path"), value
        elif value is not None:
            raise SettingError(keys[0], f"must hold keys and values; got {value!r:.60}")


def _assign(target: dict[str, Any], keys: list[str], value: Any) -> None:
    name, *deeper = keys
    if deeper:
        target[name] = copy.copy(target[name]) if isinstance(target.get(name), dict) else {}
        _assign(target[name], deeper, value)
    elif name.endswith("+"):
        target[name[:-1]] = [*as_list(target.get(name[:-1])), *as_list(value)]
    else:
        target[name] = value


def _model_path(name: Any) -> str:
    if isinstance(name, type):
        ours = name.__module__.startswith("lit_dppo.")
        name = name.__name__ if ours else f"{name.__module__}.{name.__qualname__}"
    short = str(name).removeprefix("lit_dppo.")
    if short.upper() in MODELS:
        return f"lit_dppo.{short.upper()}"
    if isinstance(name, str) and ("." in short or ":" in short):
        return name.replace(".py:", ".").replace(":", ".")
    hint = suggestion(short, MODELS) or f" Use {', '.join(MODELS)} or your own module.Class."
    raise SettingError("model.class_path", f"is {name}, which is no model.{hint}")
