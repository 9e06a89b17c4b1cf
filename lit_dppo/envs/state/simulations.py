"""Finds the MuJoCo simulations inside an environment, and reads their warnings and parameters.

MuJoCo is never imported for an environment that does not use it.
"""

import sys
import types
from collections.abc import Iterator
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from lit_dppo.envs.wrappers import layers, listed_envs

if TYPE_CHECKING:
    from mujoco import MjData, MjModel

DIVERGENCE_WARNINGS = ("mjWARN_BADQPOS", "mjWARN_BADQVEL", "mjWARN_BADQACC")
ASSETS = ("mesh_", "tex_", "bvh_", "oct_", "skin_")  # the prefixes of a model's large arrays
_DEPTH = 3  # of attributes: dm_control's data is at `_env._physics._data._data`
_LONGEST_CONTAINER = 256  # longer ones are data, not parts of a simulator


def silence_mujoco() -> None:
    """Stops MuJoCo printing its warnings and writing MUJOCO_LOG.TXT in the current folder."""
    import mujoco

    if not hasattr(mujoco, "MjLogConfig"):  # it came with 3.10
        mujoco.set_mju_user_warning(mujoco.get_mju_user_warning() or _ignore)
        return
    config = mujoco.MjLogConfig.get()
    config.logto_console = False
    config.logto_file = False
    config.set()


def _ignore(warning: str) -> None:
    """The warning counters still count it."""


def divergence_rows() -> slice:
    """The warning counters that go up when MuJoCo resets a diverged simulation."""
    rows = [int(getattr(sys.modules["mujoco"].mjtWarning, name)) for name in DIVERGENCE_WARNINGS]
    return slice(min(rows), max(rows) + 1)


class DivergenceWatch:
    """A diverged simulation resets itself and stays finite. Only its warning counters tell."""

    def __init__(self, env: gym.Env | VectorEnv) -> None:
        self._env = env
        self._has_searched = False
        self._counters: list[np.ndarray] = []

    def begin_episode(self) -> None:
        """Finds and clears the counters again, since a reset may have made a new simulation."""
        if self._has_searched and not self._counters:
            return
        things = reachable(self._env)
        for inner in listed_envs(self._env.unwrapped) if things else ():
            things += reachable(inner)
        self._counters = [data.warning.number[divergence_rows()] for data in datas_among(things)]
        if module := sys.modules.get("mujoco.batch"):
            batches = [thing for thing in things if isinstance(thing, module.Batch)]
            self._counters += [batch.warning[:, divergence_rows(), 1] for batch in batches]
        for counters in self._counters:
            counters[:] = 0
        self._has_searched = True

    def has_diverged(self) -> bool:
        """Whether MuJoCo has reset a simulation during this episode."""
        return bool(self._counters) and any(map(np.count_nonzero, self._counters))

    def explains(self, error: Exception) -> bool:
        """Whether a step has raised because of that. dm_control raises where MuJoCo only counts."""
        kind = f"{type(error).__module__}.{type(error).__name__}"
        return kind == "dm_control.rl.control.PhysicsError" or self.has_diverged()


def parameters_of(model: "MjModel") -> dict[str, bytes]:
    """The model's options and arrays, without the large assets, in a form that compares."""
    parameters = {}
    for name, array in writable_arrays(model).items():
        if not name.startswith(ASSETS):
            parameters[name] = array.tobytes()
    for name, value in fields_of(model.opt).items():
        parameters[f"opt.{name}"] = np.asarray(value).tobytes()
    return parameters


def fields_of(struct: object) -> dict[str, object]:
    """The public fields of one of MuJoCo's structs, without its methods."""
    members = {name: getattr(struct, name) for name in dir(struct) if not name.startswith("_")}
    return {name: value for name, value in members.items() if not callable(value)}


def writable_arrays(struct: object) -> dict[str, np.ndarray]:
    """Those of the struct's fields that are arrays, and can be assigned to."""
    return {
        name: value
        for name, value in fields_of(struct).items()
        if isinstance(value, np.ndarray) and value.flags.writeable
    }


def models_among(things: list[object]) -> list["MjModel"]:
    """Those that are an `MjModel`, in their order."""
    return [thing for thing in things if type(thing) is sys.modules["mujoco"].MjModel]


def datas_among(things: list[object]) -> list["MjData"]:
    """Those that are an `MjData`, in their order."""
    return [thing for thing in things if type(thing) is sys.modules["mujoco"].MjData]


def reachable(env: object) -> list[object]:
    """The environment's layers, their attributes, and so on. Nothing if MuJoCo is not loaded."""
    if "mujoco" not in sys.modules:
        return []
    level: list[object] = list(layers(env))
    found = {id(layer): layer for layer in level}
    for _ in range(_DEPTH + 1):
        members = {id(member): member for thing in level for member in _members(thing)}
        level = [member for key, member in members.items() if key not in found]
        found |= members
    return list(found.values())


def _members(thing: object) -> Iterator[object]:
    if isinstance(thing, list | tuple | dict):
        if len(thing) <= _LONGEST_CONTAINER:
            yield from thing.values() if isinstance(thing, dict) else thing
    elif not isinstance(thing, type | types.ModuleType | gym.Space):
        yield from getattr(thing, "__dict__", {}).values()
        for name in getattr(type(thing), "__slots__", ()):
            if not name.startswith("__"):
                yield getattr(thing, name, None)
