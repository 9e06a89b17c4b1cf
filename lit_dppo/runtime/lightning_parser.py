"""Builds what a config says in LightningCLI's terms: `trainer`, optimisers and users' arguments."""

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import yaml
from jsonargparse import ArgumentError, Namespace
from lightning.pytorch import Callback, Trainer, cli
from lightning_utilities import apply_to_collection
from torch.optim import Optimizer

from lit_dppo.config.merging import OUR_CALLBACKS, Config
from lit_dppo.envs import naming
from lit_dppo.errors import SettingError, UsageError, suggestion
from lit_dppo.settings import as_list, require_known

_OPTIMIZATION = {"optimizer": "AdamW", "lr_scheduler": "StepLR"}  # each with an example

Values = dict[str, Any]


class ClassParser:
    """Checks a constructor's arguments against its annotations, and builds any `class_path`.

    Attributes:
        names: The arguments that it takes, those that it passes on to its bases too.
    """

    def __init__(self, cls: type, section: str) -> None:
        self._section = section
        self._parser = cli.LightningArgumentParser(exit_on_error=False)
        keys = self._parser.add_class_arguments(
            cls, section, fail_untyped=False, sub_configs=True, instantiate=False
        )
        self.names = [key.split(".")[1] for key in keys]

    def parse(self, values: Values, flags: Sequence[str] = ()) -> Namespace:
        """The values and then the flags, over the defaults."""
        with short_errors():
            parsed = self._parser.parse_object(_whole_numbers({self._section: values}))
            return self._parser.parse_args(flags, namespace=parsed) if flags else parsed

    def build(self, parsed: Namespace) -> Namespace:
        """The arguments as objects."""
        with short_errors():
            return self._parser.instantiate(parsed)[self._section]

    def plain(self, parsed: Namespace) -> Values:
        """The arguments as a config file holds them."""
        return yaml.safe_load(self._parser.dump(parsed, skip_none=False))[self._section]


def build_trainer_settings(config: Config) -> tuple[Values, Values]:
    """The `trainer` keys that were set, as the Trainer takes them and as a config holds them."""
    keys = [key.removeprefix("trainer.") for key in config.files if key.startswith("trainer.")]
    if not keys:
        return {}, {}
    parser = _trainer_parser()
    require_known("trainer", keys, parser.names)
    values, objects = _without_objects(config.values["trainer"])
    for entry in as_list(values.get("callbacks")):
        _check_callback(entry if isinstance(entry, dict) else {"class_path": entry})
    parsed = parser.parse(values, config.trainer_flags)
    if str(parsed.trainer.devices).isdigit():  # the parser leaves a flag's as text
        parsed.trainer.devices = int(parsed.trainer.devices)
    built = parser.build(parsed)
    plain = parser.plain(parsed)
    settings = {key: built[key] for key in keys}
    recorded = {key: plain[key] for key in keys}
    for key, given in objects.items():
        if isinstance(given, list):
            settings[key] = as_list(settings[key]) + given
            recorded[key] = as_list(recorded[key]) + [_record(item) for item in given]
        else:
            settings[key] = given
            recorded[key] = _record(given)
    return settings, recorded


def build_optimization(config: Config) -> tuple[Values, Values]:
    """Any `optimizer` and `lr_scheduler`, for `instantiate_class` and as a config holds them."""
    sections = {key: dict(config.values[key]) for key in _OPTIMIZATION if config.values[key]}
    if not sections:
        return {}, {}
    document = {}
    for key, arguments in sections.items():
        if "class_path" not in arguments:
            raise SettingError(key, f"needs a class, as in --{key} {_OPTIMIZATION[key]}")
        document[key] = {"class_path": arguments.pop("class_path"), "init_args": arguments}
    parser = cli.LightningArgumentParser(exit_on_error=False)
    parser.add_optimizer_args((Optimizer,))
    parser.add_lr_scheduler_args(cli.LRSchedulerTypeTuple)
    with short_errors():
        parsed = parser.parse_object(_whole_numbers(document))
        built = parser.instantiate(parsed)
    plain = yaml.safe_load(parser.dump(parsed, skip_none=False))
    return {key: built[key] for key in sections}, {key: plain[key] for key in sections}


@contextlib.contextmanager
def short_errors() -> Iterator[None]:
    """jsonargparse wraps our errors, and lists every type that it tried, over many lines."""
    try:
        yield
    except (ArgumentError, TypeError, ValueError, KeyError) as error:
        raise _original_or_short(error) from error


@functools.cache  # it takes a tenth of a second to make, and a sweep asks once per run
def _trainer_parser() -> ClassParser:
    return ClassParser(Trainer, "trainer")


def _without_objects(trainer: Mapping[str, object]) -> tuple[Values, Values]:
    """The `trainer` section for the parser, and the instances that were in it."""
    rest = {}
    objects = {}
    for key, value in naming.to_plain(trainer).items():
        if naming.is_object(value):
            objects[key] = naming.from_plain(value)
        elif found := [item for item in as_list(value) if naming.is_object(item)]:
            objects[key] = naming.from_plain(found)
            rest[key] = naming.from_plain([item for item in value if item not in found])
        else:
            rest[key] = naming.from_plain(value)
    return rest, objects


def _record(thing: object) -> object:
    """Our callbacks can be made again from a config. Other objects leave only their name."""
    kind = type(thing)
    if kind.__module__.startswith("lit_dppo.") and kind.__name__ in OUR_CALLBACKS:
        return {"class_path": naming.class_path(kind), "init_args": dict(vars(thing)["_settings"])}
    return naming.to_plain(thing)


def _check_callback(entry: Values) -> None:
    path = str(entry.get("class_path"))
    arguments = entry.get("init_args") or {}
    name = path.removeprefix("lit_dppo.")
    if name in OUR_CALLBACKS and isinstance(arguments, dict):
        entry["class_path"] = f"lit_dppo.{name}"
        settings = naming.import_class(entry["class_path"], Callback).Settings
        require_known(name, arguments, settings.declared())
        arguments.update(settings.check(arguments))
    elif path.startswith("lit_dppo.") and "." not in name:
        hint = suggestion(name, OUR_CALLBACKS)
        raise SettingError("trainer.callbacks", f"names {path}, which is no callback.{hint}")
    elif "." in path:
        naming.import_module(path.rpartition(".")[0])  # it may be in the current folder


def _whole_numbers(document: Values) -> Values:
    """`1000.0` as an integer, which also serves as a float. Lightning tells 1.0 from 1."""
    return apply_to_collection(document, float, lambda x: int(x) if x.is_integer() and x > 1 else x)


def _original_or_short(error: BaseException) -> UsageError:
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
