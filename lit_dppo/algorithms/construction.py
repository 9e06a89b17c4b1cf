"""Records how a model was constructed, and constructs one again from a checkpoint."""

import inspect
import os
from typing import Any

import fsspec
import torch
from lightning.pytorch.core.mixins.hparams_mixin import _given_hyperparameters
from lightning.pytorch.core.saving import load_hparams_from_tags_csv, load_hparams_from_yaml

from lit_dppo.checkpoint.format import Checkpoint, up_to_date


def constructor_calls(model: object) -> list[dict[str, Any]]:
    """The arguments of each `__init__` that is running on `model`, from base to subclass."""
    calls, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        names, _, keywords, values = inspect.getargvalues(frame)
        if frame.f_code.co_name != "__init__" or not names or values.get(names[0]) is not model:
            break
        named = {name: values[name] for name in names[1:] if name in values}
        calls.append(named | values.get(keywords or "", {}))
    return calls


def marks_of_lightning_cli() -> dict[str, Any]:
    """What `save_hyperparameters` would add, by which a LightningCLI finds the class again."""
    given = _given_hyperparameters.get() or {}
    return {name: value for name, value in given.items() if name.startswith("_")}


def read_for_loading(source: Any, map_location: Any, weights_only: bool | None) -> Checkpoint:
    """From a path, a URL or an open file, as Lightning's `load_from_checkpoint` takes them."""
    if not isinstance(source, str | os.PathLike):
        return up_to_date(torch.load(source, map_location, weights_only=weights_only), "the file")
    with fsspec.open(os.fspath(source)) as file:
        return up_to_date(torch.load(file, map_location, weights_only=weights_only), str(source))


def read_hparams(path: Any) -> dict[str, Any]:
    read = load_hparams_from_tags_csv if str(path).endswith(".csv") else load_hparams_from_yaml
    return read(path)


def accepted_by(model_class: type, arguments: dict[str, Any]) -> dict[str, Any]:
    """Without those that the class does not take, such as what it fixes for its base."""
    parameters = inspect.signature(model_class).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return {name: value for name, value in arguments.items() if not name.startswith("_")}
    return {name: value for name, value in arguments.items() if name in parameters}
