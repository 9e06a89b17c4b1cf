"""The settings that another run brings along: its task, and for `init_from` its shape."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from lit_dppo.checkpoint.format import Checkpoint, find_checkpoint, read_checkpoint
from lit_dppo.config.merging import Config, Source
from lit_dppo.config.plan import Stored
from lit_dppo.envs import naming, registry
from lit_dppo.envs.inheritance import Inheritance
from lit_dppo.envs.trust import require_trusted
from lit_dppo.errors import SettingError, UsageError, tell
from lit_dppo.redaction import updated

_ENVIRONMENT = (
    "env", "env_kwargs", "eval_env_kwargs", "wrappers", "exclusive", "index_kwarg", "action_mask",
    "info_keys",
)  # fmt: skip
_NORMALIZATION = ("filter_clip", "filter_min_variance", "normalize_rewards")


def with_inherited(asked: Config, sources: Sequence[Source]) -> list[Source]:
    """The user's sources, after one that holds the earlier run's settings."""
    path = find_checkpoint(asked.values["init_from"])
    checkpoint = read_checkpoint(path)
    data = {key: checkpoint["data"][key] for key in _NORMALIZATION}
    data |= _task(checkpoint, asked, "init_from")
    return _merged(({"model": _model(checkpoint, asked), "data": data}, path), asked, sources)


def with_teachers_task(asked: Config, sources: Sequence[Source]) -> list[Source]:
    """The user's sources, after one with the teacher's environment, unless they name another."""
    path, checkpoint = read_teacher(str(asked.values["data"]["teacher"]))
    is_same = asked.values["data"].get("env") == checkpoint["data"]["env"]
    data = _environment(checkpoint) if is_same else _task(checkpoint, asked, "data.teacher")
    return _merged(({"data": data}, path), asked, sources)


def read_teacher(run: str) -> tuple[Path, Checkpoint]:
    """The file that `data.teacher` means, and what it holds."""
    try:
        path = find_checkpoint(run)
        return path, read_checkpoint(path)
    except UsageError as error:
        raise SettingError("data.teacher", f"cannot be used: {error}") from None


def _task(checkpoint: Checkpoint, asked: Config, setting: str) -> dict[str, Any]:
    """The earlier run's environment, unless the user names another."""
    saved = checkpoint["data"]
    env = asked.values["data"].get("env")
    if not env:
        if naming.is_object(saved["env"]):
            raise SettingError(setting, f"was trained on {saved['env']}, so name an environment")
        require_trusted(saved["env"])
    # Naming the run's own function only vouches for it.
    if env and not (env == saved["env"] and registry.names_function(env)):
        return {}
    return _environment(checkpoint)


def _environment(checkpoint: Checkpoint) -> dict[str, Any]:
    saved = checkpoint["data"]
    data = {key: saved[key] for key in _ENVIRONMENT if saved[key]}
    if "env_kwargs" in data:
        inheritance = Inheritance(**checkpoint["env"]["inheritance"])
        data["env_kwargs"] = inheritance.with_files_located(data["env_kwargs"])
    return data


def _merged(
    inherited: tuple[dict[str, Any], Path], asked: Config, sources: Sequence[Source]
) -> list[Source]:
    """Kwargs are added to its own, as in `evaluate`, or naming one would drop the robot."""
    data = inherited[0]["data"]
    merged: list[Source] = [inherited, *sources]
    for key in data.keys() & {"env_kwargs", "eval_env_kwargs"}:
        if isinstance(given := asked.values["data"].get(key), Mapping):
            merged.append(({f"data.{key}": updated(data[key], given)}, None))
    return merged


def _model(checkpoint: Checkpoint, asked: Config) -> dict[str, object]:
    settings = checkpoint["hyper_parameters"]
    own_path, own_arguments = _own_class(checkpoint)
    path = asked.model_path if "class_path" in asked.values["model"] else own_path
    is_another = path.rpartition(".")[2].partition("#")[0] != checkpoint["algorithm"]
    if is_another and "class_path" not in asked.values["model"]:
        tell(f"{checkpoint['algorithm']} cannot be found, so the run trains {path}. See --model.")
    model_class = naming.import_class(path, nn.Module)
    shape = dict(Stored.of_shape(checkpoint, model_class).model)
    if path == own_path:  # a subclass's own arguments may shape its layers
        own = own_arguments.keys() - model_class.Settings.declared().keys()
        shape |= {name: settings[name] for name in own if name in settings}
    if "class_path" in repr(shape):
        raise SettingError("init_from", "has settings that name classes, which are not trusted")
    return {"class_path": path, **shape}


def _own_class(checkpoint: Checkpoint) -> tuple[str, Mapping[str, object]]:
    """The class that trained it and its arguments, or else one that makes the same networks."""
    builder = checkpoint["architecture"]["builder"]
    if model := checkpoint["config"].get("model"):
        with contextlib.suppress(UsageError):
            naming.import_class(model["class_path"], nn.Module)
            return model["class_path"], model["init_args"]
    return builder["class_path"], builder["arguments"]
