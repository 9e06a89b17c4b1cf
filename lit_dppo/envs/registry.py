"""Finds an environment by its name."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.envs.registration import find_highest_version, parse_env_id

from lit_dppo.envs import kinds, naming
from lit_dppo.errors import INSTALLED, UsageError, suggestion

# Packages that register ids when they are imported, and how those ids begin.
_REGISTRARS = {
    "shimmy": ("dm_control/", "bsuite/"),
    "ale_py": ("ALE/",),
    "metaworld": ("Meta-World/",),
    "gymnasium_robotics": ("Fetch", "Hand", "Adroit", "AntMaze", "PointMaze", "FrankaKitchen"),
    "minigrid": ("MiniGrid-", "BabyAI-"),
    "myosuite": ("myo",),
    "panda_gym": ("Panda",),
    "highway_env": ("highway-",),
}


def look_up(name: str) -> Registration | Callable[..., Any]:
    """`name` is an id, `module:ID`, `module:Class`, or `module:function` for a batch."""
    module_name, _, env_id = name.rpartition(":")
    module = naming.import_module(module_name) if module_name else None
    if env_id.startswith("Quadruped") and env_id not in gym.registry:
        naming.import_module("lit_dppo.tasks")
    if env_id in gym.registry:
        return _portable(gym.registry[env_id])
    if module and (hasattr(module, env_id) or module_name == "__main__"):
        path = f"{module.__name__}.{env_id}"
        return _batch_builder(getattr(module, env_id, None), path) or naming.import_class(
            path, gym.Env
        )
    try:
        namespace, base, _ = parse_env_id(env_id)
        newest = find_highest_version(namespace, base)
    except gym.error.Error:
        namespace = newest = None
    choices = list(gym.registry) if newest is None else [f"{base}-v{newest}"]
    hint = "" if module else _import_hint(env_id, namespace)
    hint = hint or suggestion(env_id, [*choices, *(dir(module) if module else [])])
    raise UsageError(f"unknown environment {name}.{hint or ' Name your own as module:ID.'}")


def _batch_builder(found: Any, path: str) -> Callable[..., Any] | None:
    """A function is only ever called with `num_envs`, since names may come from a checkpoint."""
    if kinds.may_build_a_batch(found):
        return found
    if not inspect.isfunction(found):
        return None
    if kinds.takes_any_keyword(found) and not inspect.getfile(found).startswith(INSTALLED):
        return lambda num_envs, **kwargs: found(num_envs=num_envs, **kwargs)
    raise UsageError(f"{path} is not a subclass of Env, nor a function that takes num_envs")


def _import_hint(env_id: str, namespace: str | None) -> str:
    if namespace and any(known.namespace == namespace for known in gym.registry.values()):
        return ""
    known = (package for package, starts in _REGISTRARS.items() if env_id.startswith(starts))
    package = next(known, "ale_py" if "NoFrameskip" in env_id else namespace)
    return f" Name the package that registers it too: {package}:{env_id}" if package else ""


def _portable(registration: Registration) -> Registration:
    """With the user's class in place of its name, which a worker may be unable to import."""
    entry = registration.entry_point
    if not isinstance(entry, str) or entry.startswith("gymnasium."):
        return registration
    module_name, _, name = entry.partition(":")
    module = naming.import_module(module_name)
    return dataclasses.replace(registration, entry_point=getattr(module, name, entry))
