"""Finds an environment by its name."""

import dataclasses
from collections.abc import Callable

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.envs.registration import find_highest_version, parse_env_id

from lit_dppo.envs import kinds, naming
from lit_dppo.envs.tensor.mjlab_tasks import MjlabTask
from lit_dppo.errors import UsageError, suggestion

Source = Registration | Callable[..., object]

# Packages that register ids when they are imported, and how those ids begin.
_REGISTRARS = {
    "shimmy": ("dm_control/", "bsuite/"),
    "ale_py": ("ALE/",),
    "metaworld": ("Meta-World/",),
    "gymnasium_robotics": ("Fetch", "Hand", "Adroit", "AntMaze", "PointMaze", "FrankaKitchen"),
    "minigrid": ("MiniGrid-", "BabyAI-"),
    "myosuite": ("myo",),
    "panda_gym": ("Panda",),
    "mjlab": ("Mjlab-",),
    "highway_env": ("highway-",),
}


def find(name: str) -> Source:
    """What builds the environment. It is remembered, so that it reaches the workers.

    It may be any function, so a name from a checkpoint must pass `trust.require_trusted`.
    """
    if naming.is_object(name):
        return naming.from_plain(name)
    found = naming.recall(name)
    is_registered_here = name.rpartition(":")[2] in gym.registry
    if callable(found) or (isinstance(found, Registration) and not is_registered_here):
        return found
    source = _look_up(name)
    naming.remember(source, name)
    return source


def names_function(name: str) -> bool:
    """Whether it is a function's name, and neither an id nor a class."""
    return not isinstance(find(name), Registration | type | MjlabTask)


def _look_up(name: str) -> Source:
    """`name` is an id, `module:ID`, `module:Class`, `module:function` or `mjlab:TASK`."""
    module_name, _, env_id = name.rpartition(":")
    if module_name == "mjlab":
        return MjlabTask.find(env_id)
    module = naming.import_module(module_name) if module_name else None
    if module and MjlabTask.is_registered(env_id):
        return MjlabTask(env_id)
    if env_id.startswith(("Quadruped", "Biped-", "Lift-")) and env_id not in gym.registry:
        naming.import_module("lit_dppo.tasks")
    if env_id in gym.registry:
        return _portable(gym.registry[env_id])
    if module and (hasattr(module, env_id) or module_name == "__main__"):
        found = getattr(module, env_id, None)
        if callable(found) and (not isinstance(found, type) or kinds.may_build_a_batch(found)):
            return found
        return naming.import_class(f"{module.__name__}.{env_id}", gym.Env)
    try:
        namespace, base, _ = parse_env_id(env_id)
        newest = find_highest_version(namespace, base)
    except gym.error.Error:
        namespace = newest = None
    choices = list(gym.registry) if newest is None else [f"{base}-v{newest}"]
    hint = "" if module else _import_hint(env_id, namespace)
    hint = hint or suggestion(env_id, [*choices, *(dir(module) if module else [])])
    raise UsageError(f"unknown environment {name}.{hint or ' Name your own as module:ID.'}")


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
