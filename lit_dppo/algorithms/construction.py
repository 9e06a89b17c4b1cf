"""Records how a model was constructed, and constructs one again from a checkpoint."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping
from typing import IO, Any

import fsspec
import torch
from lightning.fabric.utilities.types import _MAP_LOCATION_TYPE
from lightning.pytorch import LightningModule
from lightning.pytorch.core.mixins.hparams_mixin import _given_hyperparameters
from lightning.pytorch.core.saving import load_hparams_from_tags_csv, load_hparams_from_yaml

from lit_dppo.checkpoint.format import Checkpoint, PathLike, up_to_date


def record_arguments(model_class: type) -> None:
    """Make each `__init__` of a user's model note its arguments, a mixin's too."""
    for base in model_class.__mro__:
        if base.__module__.startswith("lit_dppo."):
            return
        init = vars(base).get("__init__")
        if inspect.isfunction(init) and not hasattr(init, "records_arguments"):
            base.__init__ = _recording(init)  # type: ignore[misc]


def _recording(init: Callable[..., None]) -> Callable[..., None]:
    signature = inspect.signature(init)

    @functools.wraps(init)
    def recording_init(self: object, *args: object, **kwargs: object) -> None:
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        arguments = {}
        for name, parameter in list(signature.parameters.items())[1:]:
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments.update(bound.arguments[name])
            elif parameter.kind is not parameter.VAR_POSITIONAL:
                arguments[name] = bound.arguments[name]
        if isinstance(self, LightningModule):  # a mixin may serve other classes too
            vars(self).setdefault("_constructor_calls", []).append(arguments)
        init(self, *args, **kwargs)

    vars(recording_init)["records_arguments"] = True
    return recording_init


def constructor_calls(model: object) -> list[dict[str, Any]]:
    """The arguments of each of the user's `__init__` methods, from subclass to base."""
    return vars(model).pop("_constructor_calls", [])


def marks_of_lightning_cli() -> dict[str, object]:
    """What `save_hyperparameters` would add, by which a LightningCLI finds the class again."""
    given = _given_hyperparameters.get() or {}
    return {name: value for name, value in given.items() if name.startswith("_")}


def read_for_loading(
    source: PathLike | IO[bytes], map_location: _MAP_LOCATION_TYPE, weights_only: bool | None
) -> Checkpoint:
    """From a path, a URL or an open file, as Lightning's `load_from_checkpoint` takes them."""
    read: Callable[..., object] = torch.load  # its annotation lacks some of Lightning's locations
    load = functools.partial(read, map_location=map_location, weights_only=weights_only)
    if not isinstance(source, str | os.PathLike):
        return up_to_date(load(source), "the file")
    with fsspec.open(os.fspath(source)) as file:
        return up_to_date(load(file), str(source))


def read_hparams(path: PathLike) -> dict[str, object]:
    """Lightning's `hparams_file`, as CSV or YAML."""
    read = load_hparams_from_tags_csv if str(path).endswith(".csv") else load_hparams_from_yaml
    return read(os.fspath(path))


def accepted_by(model_class: type, arguments: Mapping[str, object]) -> dict[str, object]:
    """Those of the arguments that the class's constructor takes."""
    parameters = inspect.signature(model_class).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return {name: value for name, value in arguments.items() if not name.startswith("_")}
    return {name: value for name, value in arguments.items() if name in parameters}
