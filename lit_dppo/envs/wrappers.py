"""Reads a stack of wrappers: its layers, its time limit, and what is at its core."""

import sys
from collections.abc import Iterable
from typing import Protocol, TypeGuard, TypeVar

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import FrameStackObservation, TimeLimit

from lit_dppo.envs.inheritance import Inheritance
from lit_dppo.envs.mirror import Mirror

_Env = TypeVar("_Env")


class BatchView(gym.Env):
    """A batched simulator with one row, as an ordinary environment."""

    max_episode_steps: int | None
    batch: object


class Task(Protocol):
    """What this package reads of a `MujocoTask`, which it may not import."""

    max_episode_steps: int | None

    @property
    def _can_batch(self) -> bool: ...

    def _set_progress(self, fraction: float) -> None: ...

    def _inheritance(self) -> Inheritance: ...

    def _mirror(self) -> Mirror | None: ...

    def describe(self) -> str:
        """A line for the start of a run."""

    def export_metadata(self) -> dict[str, object]:
        """What a robot's controller needs beside the policy."""


def is_task(env: object) -> TypeGuard[Task]:
    """Whether it is a MujocoTask, whose module is not imported unless there is one."""
    module = sys.modules.get("lit_dppo.tasks.task")
    return module is not None and isinstance(env, module.MujocoTask)


def layers(env: _Env) -> list[_Env]:
    """The wrappers from the outside in, and last the environment itself."""
    found: list = [env]
    while isinstance(found[-1], gym.Wrapper | VectorWrapper):
        found.append(found[-1].env)
    return found


def all_layers(env: object, found: list[object] | None = None) -> list[object]:
    """The layers, and those of the environments that the innermost holds as attributes."""
    found = [] if found is None else found
    found += layers(env)
    core = found[-1]
    for inner in core.envs if isinstance(core, SyncVectorEnv) else held_envs(core):
        if not any(inner is layer for layer in found):
            all_layers(inner, found)
    return found


def stacks_frames(env: gym.Env) -> bool:
    """Whether its observations have the space that Gymnasium's frame stack gave them."""
    stacks = [layer for layer in all_layers(env) if isinstance(layer, FrameStackObservation)]
    return any(stack.observation_space == env.observation_space for stack in stacks)


def held_envs(core: object) -> list[object]:
    """The environments among its attributes."""
    held: list[object] = [core.batch] if isinstance(core, BatchView) else []
    return held + _envs_among(getattr(core, "__dict__", {}).values())


def listed_envs(core: object) -> list[object]:
    """The environments in those of its attributes that are lists, tuples or dicts."""
    found = []
    for member in getattr(core, "__dict__", {}).values():
        if isinstance(member, list | tuple | dict):
            found += _envs_among(member.values() if isinstance(member, dict) else member)
    return found


def _envs_among(things: Iterable[object]) -> list[object]:
    return [thing for thing in things if isinstance(thing, gym.Env | VectorEnv)]


def episode_limit(env: object) -> int | None:
    """The shortest time limit in the stack, in steps."""
    *outer, core = layers(env)
    limits: list[int | None] = [
        layer._max_episode_steps for layer in outer if isinstance(layer, TimeLimit)
    ]
    if is_task(core) or isinstance(core, BatchView):
        limits.append(core.max_episode_steps)
    return min(filter(None, limits), default=None)
