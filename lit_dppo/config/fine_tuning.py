"""The settings that `init_from` brings along: the networks' shape, and by default the task."""

from pathlib import Path
from typing import Any

from lit_dppo.config.merging import Config
from lit_dppo.envs import naming
from lit_dppo.errors import SettingError

_ENVIRONMENT = (
    "env", "env_kwargs", "eval_env_kwargs", "wrappers", "exclusive", "index_kwarg", "action_mask",
)  # fmt: skip
_FILTER = ("filter_clip", "filter_min_variance")
_NOT_SHAPE = ("optimizer",)


def inherited(asked: Config) -> tuple[dict[str, Any], Path]:
    """A document for the user's own to override, and the checkpoint that it is from."""
    from lit_dppo.checkpoint.format import find_checkpoint, read_checkpoint  # it needs torch

    path = find_checkpoint(asked.values["init_from"])
    checkpoint = read_checkpoint(path)
    data = {key: checkpoint["data"][key] for key in _FILTER}
    if not asked.values["data"].get("env"):
        if naming.is_object(env := checkpoint["data"]["env"]):
            raise SettingError("init_from", f"was trained on {env}, so name an environment")
        data |= {
            key: checkpoint["data"][key] for key in _ENVIRONMENT if checkpoint["data"].get(key)
        }
    return {"model": _model(checkpoint, asked), "data": data}, path


def _model(checkpoint: dict[str, Any], asked: Config) -> dict[str, Any]:
    from torch import nn

    builder, settings = checkpoint["architecture"]["builder"], checkpoint["hyper_parameters"]
    own = builder["class_path"]
    if own.startswith("lit_dppo.") and checkpoint["algorithm"] in ("A2C", "TD3"):
        own = f"lit_dppo.{checkpoint['algorithm']}"  # format 1 named only their families
    path = asked.model_path if "class_path" in asked.values["model"] else own
    declared = naming.import_class(path, nn.Module).Settings.declared()
    names = [name for name, setting in declared.items() if setting.fixed and name not in _NOT_SHAPE]
    if path == own:  # a subclass's own arguments may shape its layers
        names += [name for name in builder["arguments"] if name not in declared]
    shape = {name: settings[name] for name in names if name in settings}
    if "class_path" in repr(shape):
        raise SettingError("init_from", "has settings that name classes, which are not trusted")
    return {"class_path": path, **shape}
