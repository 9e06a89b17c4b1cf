"""The MuJoCo simulations inside an environment: whether they have diverged, and their state."""

import ctypes
import inspect
import sys
import types
import zlib
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from lit_dppo.envs.wrappers import layers

DIVERGENCE_WARNINGS = ("mjWARN_BADQPOS", "mjWARN_BADQVEL", "mjWARN_BADQACC")
_ASSETS = ("mesh_", "tex_", "bvh_", "oct_", "skin_")  # large, and saved only if they have changed
# MuJoCo's objects that belong to one model, and so cannot be carried to another environment.
_BOUND = ("MjModel", "MjData", "MjSpec", "Mjs", "_Mj", "MjrContext", "MjvScene", "Renderer")
_DEPTH = 3  # of attributes: dm_control's data is at `_env._physics._data._data`


def silence_mujoco() -> None:
    """By default MuJoCo prints its warnings and drops MUJOCO_LOG.TXT in the current folder."""
    import mujoco

    if not hasattr(mujoco, "MjLogConfig"):  # it came with 3.10
        mujoco.set_mju_user_warning(mujoco.get_mju_user_warning() or _ignore)
        return
    config = mujoco.MjLogConfig.get()
    config.logto_console = config.logto_file = False
    config.set()


def _ignore(warning: str) -> None:
    """The warning counters tell us all the same."""


def divergence_rows() -> slice:
    """Where MuJoCo's warning counters say that it has reset a simulation."""
    rows = [int(getattr(sys.modules["mujoco"].mjtWarning, name)) for name in DIVERGENCE_WARNINGS]
    return slice(min(rows), max(rows) + 1)


class DivergenceWatch:
    """A diverged simulation resets itself and stays finite. Only its warning counters tell."""

    def __init__(self, env: gym.Env) -> None:
        self._env, self._episodes = env, 0
        self._counters: list[np.ndarray] = []

    def begin_episode(self) -> None:
        """A reset may have made a new simulation."""
        if self._counters or not self._episodes:
            datas = _of_kind("MjData", _reachable(self._env))
            self._counters = [data.warning.number[divergence_rows()] for data in datas]
            for counters in self._counters:
                counters[:] = 0
        self._episodes += 1

    def has_diverged(self) -> bool:
        return any(map(np.count_nonzero, self._counters))


class Simulations:
    """Those that an environment has when it is built. A new one like it has them in the same order.

    Attributes:
        fixtures: The models and data, and whatever points into them.
    """

    def __init__(self, env: gym.Env) -> None:
        found = _reachable(env)
        self._models, self._datas = _of_kind("MjModel", found), _of_kind("MjData", found)
        owners = [*self._models, *self._datas]
        self.fixtures = [thing for thing in found if owners and _is_bound(thing, owners)]
        self._model_spans: dict[int, tuple[int, int]] = {}
        self._built = [_asset_checksums(model) for model in self._models]

    def save(self) -> dict[str, list[Any]]:
        models = []
        for model, built in zip(self._models, self._built, strict=True):
            same = {name for name, sum in _asset_checksums(model).items() if sum == built[name]}
            arrays = {name: array for name, array in _arrays(model).items() if name not in same}
            models.append((arrays, {name: getattr(model.opt, name) for name in _fields(model.opt)}))
        return {"models": models, "datas": [self._around_model(data) for data in self._datas]}

    def restore(self, saved: dict[str, list[Any]]) -> None:
        for model, (arrays, options) in zip(self._models, saved["models"], strict=True):
            restore_arrays(model, arrays)
            for name, value in options.items():
                setattr(model.opt, name, value)
        for data, parts in zip(self._datas, saved["datas"], strict=True):
            mujoco = sys.modules["mujoco"]
            copy = mujoco.MjData.__new__(mujoco.MjData)
            copy.__setstate__(data.model.__getstate__().join(parts))
            copy_data(data, copy)

    def _around_model(self, data: Any) -> tuple[bytes, bytes]:
        """A pickled MjData holds its whole model, meshes included. These are the other parts."""
        whole = data.__getstate__()
        if id(data) not in self._model_spans:
            model = data.model.__getstate__()
            self._model_spans[id(data)] = whole.index(model), len(model)
        start, length = self._model_spans[id(data)]
        return whole[:start], whole[start + length :]


def copy_data(target: Any, source: Any) -> None:
    mujoco, model = sys.modules["mujoco"], target.model
    if hasattr(mujoco, "mj_copyData"):
        mujoco.mj_copyData(target, model, source)
        return
    # Older Python packages lack it, though their C library has it. Nothing else copies contacts.
    copy = ctypes.CDLL(inspect.getfile(mujoco.MjData)).mj_copyData
    copy(*(ctypes.c_void_p(each._address) for each in (target, model, source)))


def restore_arrays(model: Any, arrays: dict[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        if not np.array_equal(getattr(model, name), array):
            getattr(model, name)[...] = array


def parameters_of(model: Any) -> dict[str, bytes]:
    """Its options and arrays, without the large assets, for comparing."""
    arrays = {n: a for n, a in _arrays(model).items() if not n.startswith(_ASSETS)}
    arrays |= {f"opt.{name}": np.asarray(getattr(model.opt, name)) for name in _fields(model.opt)}
    return {name: array.tobytes() for name, array in arrays.items()}


def _fields(struct: Any) -> list[str]:
    return [name for name in dir(struct) if name[0] != "_" and not callable(getattr(struct, name))]


def _arrays(model: Any) -> dict[str, np.ndarray]:
    parts = {name: getattr(model, name) for name in _fields(model)}
    return {n: p for n, p in parts.items() if isinstance(p, np.ndarray) and p.flags.writeable}


def _asset_checksums(model: Any) -> dict[str, int]:
    assets = (name for name in dir(model) if name.startswith(_ASSETS))
    return {n: zlib.crc32(a.data) for n in assets if isinstance(a := getattr(model, n), np.ndarray)}


def _of_kind(kind: str, things: list[Any]) -> list[Any]:
    return [thing for thing in things if type(thing) is getattr(sys.modules["mujoco"], kind)]


def _is_bound(thing: Any, owners: list[Any]) -> bool:
    if not isinstance(thing, np.ndarray):
        kind = type(thing)
        return kind.__module__.startswith("mujoco") and kind.__name__.startswith(_BOUND)
    arrays = (array for owner in owners for array in _arrays(owner).values())
    is_view = thing.base is not None  # such as `data.qpos[7:]`
    return is_view and any(np.may_share_memory(thing, array) for array in arrays)


def _reachable(env: gym.Env) -> list[Any]:
    """The attributes of its layers, theirs, and so on."""
    if "mujoco" not in sys.modules:
        return []
    found: dict[int, Any] = {id(layer): layer for layer in layers(env)}
    level = layers(env)
    for _ in range(_DEPTH + 1):
        members = {id(member): member for thing in level for member in _members(thing)}
        level = [member for key, member in members.items() if key not in found]
        found |= members
    return list(found.values())


def _members(thing: Any) -> Iterator[Any]:
    if isinstance(thing, list | tuple | dict):
        if len(thing) <= 256:  # longer ones are data, not parts of a simulator
            yield from thing.values() if isinstance(thing, dict) else thing
    elif not isinstance(thing, type | types.ModuleType | gym.Space):
        yield from getattr(thing, "__dict__", {}).values()
        slots = getattr(type(thing), "__slots__", ())
        yield from (getattr(thing, name, None) for name in slots if name[:2] != "__")
