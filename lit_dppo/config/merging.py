"""Merges config files and flags into one config. Later sources win."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lit_dppo import redaction
from lit_dppo.config import yaml_text
from lit_dppo.config.recipes import is_recipe
from lit_dppo.envs import naming
from lit_dppo.errors import SettingError, UsageError, suggestion
from lit_dppo.settings import SEED, TEXT, BaseSettings, Setting, as_list, list_of, whole

MODELS = ("PPO", "A2C", "DDPG", "TD3", "SAC")
OUR_CALLBACKS = ("Evaluation", "EvaluationGate", "FilterFreeze", "WeightHistograms")
_CLASS_SECTIONS = ("model", "optimizer", "lr_scheduler")
SECTIONS = (*_CLASS_SECTIONS, "data", "trainer")

Source = tuple[Mapping[str, object], Path | None]  # a document, and the file that held it


class TopLevel(BaseSettings):
    """The keys that belong to no section."""

    seed_everything = Setting(SEED, 0, "The seed of every random stream.")
    steps = Setting(whole(1).or_null(), None, "Environment steps in all, or the model's default.")
    eval_every = Setting(
        whole(0).or_null(),
        None,
        "Steps between evaluations. With null they take 5% of the run's time. 0 turns them off.",
    )
    init_from = Setting(
        TEXT.or_null(),
        None,
        "A run or a checkpoint whose weights and observation normalisation a new run starts from.",
    )
    recipes = Setting(
        list_of(TEXT).or_null(),
        (),
        "Records the recipes that a run was made from. Null is unknown.",
    )


class Config:
    """`values` has a config file's layout, with `init_args` directly under their section."""

    def __init__(self, *documents: Mapping[str, object]) -> None:
        self.values: dict[str, Any] = {section: {} for section in SECTIONS}
        self.trainer_flags: list[str] = []  # left to Lightning's parser, which knows `callbacks+=`
        self.files: dict[str, Path | None] = {}  # where each key was last set
        self.picked_recipe: Path | None = None  # because the user named no config
        self.resumed_file: Path | None = None  # that holds a resumed run's own settings
        for document in documents:
            self.add(document)

    @classmethod
    def merged(cls, sources: Sequence[Source]) -> "Config":
        """The sources in their order, with a record of the recipes among them."""
        config = cls()
        for document, file in sources:
            config.add(document, file)
            if file and is_recipe(file):
                config.values["recipes"] = [*(config.values.get("recipes") or []), file.stem]
        return config

    @classmethod
    def preview(cls, sources: Sequence[Source]) -> "Config":
        """To see what is asked for, before a recipe gives the lists that flags may add to."""
        config = cls({"model": {"hidden_sizes": [], "actor_keys": [], "critic_keys": []}})
        for document, file in sources:
            config.add(document, file)
        return config

    def add(self, document: Mapping[str, object], file: Path | None = None) -> None:
        """Lays one more document over the others. `file` is named in messages."""
        seen = set()
        try:
            for keys, value in _settings(document):
                if keys in seen:
                    raise SettingError(".".join(keys), "is given twice")
                seen.add(keys)
                redaction.remember({keys[-1]: value})
                self._set(keys, value)
                self.files[".".join(keys[:2]).removesuffix("+")] = file
        except SettingError as error:
            raise UsageError(f"{file}: {error}" if file else str(error)) from None

    def add_trainer_flags(self, flags: list[str]) -> None:
        """Keeps `--trainer.` flags for Lightning's parser."""
        self.trainer_flags += flags
        redaction.remember(flags)
        self.files |= {re.findall(r"trainer\.\w*", flag)[0]: None for flag in flags}

    def flat(self) -> dict[str, object]:
        """Keys as they are written in flags."""
        inner = {f"{s}.{key}": value for s in SECTIONS for key, value in self.values[s].items()}
        outer = {key: value for key, value in self.values.items() if key not in SECTIONS}
        return outer | inner | {"model.class_path": self.model_path}

    @property
    def model_path(self) -> str:
        """The model's class as `module.Class`, however it was written."""
        name = str(self.values["model"].get("class_path", "PPO"))
        if (short := name.removeprefix("lit_dppo.")).upper() in MODELS:
            return f"lit_dppo.{short.upper()}"
        if "." in short or ":" in short:
            return name.replace(".py:", ".").replace(":", ".")
        hint = suggestion(short, MODELS) or f" Use {', '.join(MODELS)} or your own module.Class."
        raise self.locate(SettingError("model.class_path", f"is {name}, which is no model.{hint}"))

    def locate(self, error: SettingError) -> UsageError:
        """The error with the name of the file that set its key, if a file did."""
        is_callbacks = error.key[:1].isupper()
        file = self.files.get("trainer.callbacks" if is_callbacks else error.key)
        return UsageError(f"{file}: {error}") if file else error

    def _set(self, keys: tuple[str, ...], value: object) -> None:
        section, *rest = keys
        target = self.values.get(section, {})
        if section not in SECTIONS:
            if rest or section not in TopLevel.declared():
                hint = suggestion(section, [*TopLevel.declared(), *SECTIONS])
                hint = hint or " Most settings belong under model or data."
                raise SettingError(".".join(keys[:2]), f"is not a setting.{hint}")
            if section == "seed_everything" and isinstance(value, bool):
                value = 0  # what Lightning takes when it is given no number
            self.values |= TopLevel.check({section: value})
        elif section == "data" and rest[0] in ("steps", "seed"):
            outside = {"steps": "steps", "seed": "seed_everything"}[rest[0]]
            raise SettingError(f"data.{rest[0]}", f"is for your own Trainer. Use {outside}.")
        elif section == "model" and rest[0][-1:] == "+" and rest[0][:-1] not in target:
            target[rest[0][:-1]] = self._default_list(rest[0][:-1])
            _assign(target, rest, value)
        else:
            _assign(target, rest, value)

    def _default_list(self, name: str) -> list[object]:
        from torch import nn  # slow, and seldom needed

        setting = naming.import_class(self.model_path, nn.Module).Settings.declared().get(name)
        if not (setting and isinstance(setting.default, tuple)):
            problem = "has no earlier value to add to. Give the whole list."
            raise SettingError(f"model.{name}", problem)
        return list(setting.default)


def read_document(path: Path) -> dict[str, Any]:
    """A config file's keys and values."""
    document = yaml_text.read(path) or {}
    if not isinstance(document, dict):
        raise UsageError(f"{path} must hold keys and values, such as `steps: 1e6`")
    return document


def _settings(document: Mapping[str, object]) -> Iterator[tuple[tuple[str, ...], object]]:
    """Each key as a path, whether it was written dotted, nested or under `init_args`."""
    for key, value in document.items():
        keys = tuple(str(key).split("."))
        if keys[0] in SECTIONS and keys[1:2] == ("init_args",):
            keys = (keys[0], *keys[2:])
        if keys == ("data", "class_path") and value in ("lit_dppo.RolloutData", "RolloutData"):
            continue
        if keys[0] not in SECTIONS or len(keys) > 1:
            yield keys, value
        elif isinstance(value, Mapping):
            for name, item in value.items():
                yield from _settings({f"{keys[0]}.{name}": item})
        elif keys[0] in _CLASS_SECTIONS and value is not None:
            yield (keys[0], "class_path"), value
        elif value is not None:
            raise SettingError(keys[0], f"must hold keys and values; got {value!r:.60}")


def _assign(target: dict[str, Any], keys: list[str], value: object) -> None:
    name, *deeper = keys
    if deeper:
        target[name] = copy.copy(target[name]) if isinstance(target.get(name), dict) else {}
        _assign(target[name], deeper, value)
    elif name.endswith("+"):
        target[name[:-1]] = [*as_list(target.get(name[:-1])), *as_list(value)]
    else:
        target[name] = redaction.overridden(target.get(name), value, name)
