"""Saves and restores the MuJoCo models and data inside an environment."""

import ctypes
import inspect
import sys
import zlib
from typing import TYPE_CHECKING, TypedDict

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from lit_dppo.envs.state.simulations import (
    ASSETS,
    datas_among,
    fields_of,
    models_among,
    reachable,
    writable_arrays,
)

if TYPE_CHECKING:
    from mujoco import MjData, MjModel

# MuJoCo's objects that belong to one model, and so cannot be carried to another environment.
_BOUND = ("MjModel", "MjData", "MjSpec", "Mjs", "_Mj", "MjrContext", "MjvScene", "Renderer")


class SavedSimulations(TypedDict):
    """Each model's arrays and options, and the bytes of each pickled `MjData` around its model."""

    models: list[tuple[dict[str, np.ndarray], dict[str, object]]]
    datas: list[tuple[bytes, bytes]]


class MujocoState:
    """The simulations that an environment is built with. Another like it has the same order.

    Attributes:
        fixtures: The models and data, and whatever points into them.
    """

    def __init__(self, env: gym.Env | VectorEnv) -> None:
        found = reachable(env)
        self._models = models_among(found)
        self._datas = datas_among(found)
        owners = [*self._models, *self._datas]
        self.fixtures = [thing for thing in found if owners and _is_bound(thing, owners)]
        self._model_spans: dict[int, tuple[int, int]] = {}
        self._checksums = [_asset_checksums(model) for model in self._models]

    def save(self) -> SavedSimulations:
        """Meshes and textures are large, so they are saved only if they have changed."""
        models = []
        for model, checksums in zip(self._models, self._checksums, strict=True):
            arrays = writable_arrays(model)
            for name, checksum in _asset_checksums(model).items():
                if checksum == checksums[name]:
                    arrays.pop(name, None)
            models.append((arrays, fields_of(model.opt)))
        return {"models": models, "datas": [self._around_model(data) for data in self._datas]}

    def restore(self, saved: SavedSimulations) -> None:
        """Writes into the existing models and data, so that views of them stay valid."""
        for model, (arrays, options) in zip(self._models, saved["models"], strict=True):
            restore_arrays(model, arrays)
            for name, value in options.items():
                setattr(model.opt, name, value)
        for data, (before, after) in zip(self._datas, saved["datas"], strict=True):
            mujoco = sys.modules["mujoco"]
            copy = mujoco.MjData.__new__(mujoco.MjData)
            copy.__setstate__(before + data.model.__getstate__() + after)
            copy_data(data, copy)

    def _around_model(self, data: "MjData") -> tuple[bytes, bytes]:
        """A pickled MjData holds its whole model, meshes included. These are the other parts."""
        whole = data.__getstate__()
        if id(data) not in self._model_spans:
            model = data.model.__getstate__()
            self._model_spans[id(data)] = whole.index(model), len(model)
        start, length = self._model_spans[id(data)]
        return whole[:start], whole[start + length :]


def copy_data(target: "MjData", source: "MjData") -> None:
    """Copies all of a simulation's data, contacts included."""
    mujoco = sys.modules["mujoco"]
    if hasattr(mujoco, "mj_copyData"):
        mujoco.mj_copyData(target, target.model, source)
        return
    # Older Python packages lack it, though their C library has it.
    library = ctypes.CDLL(inspect.getfile(mujoco.MjData))
    addresses = [ctypes.c_void_p(struct._address) for struct in (target, target.model, source)]
    library.mj_copyData(*addresses)


def restore_arrays(model: "MjModel", arrays: dict[str, np.ndarray]) -> None:
    """Writes those of the arrays that differ from the model's own."""
    for name, array in arrays.items():
        if not np.array_equal(getattr(model, name), array):
            getattr(model, name)[...] = array


def _asset_checksums(model: "MjModel") -> dict[str, int]:
    checksums = {}
    for name in dir(model):
        if name.startswith(ASSETS) and isinstance(array := getattr(model, name), np.ndarray):
            checksums[name] = zlib.crc32(array.data)
    return checksums


def _is_bound(thing: object, owners: list[object]) -> bool:
    if not isinstance(thing, np.ndarray):
        kind = type(thing)
        return kind.__module__.startswith("mujoco") and kind.__name__.startswith(_BOUND)
    if thing.base is None:  # only a view, such as `data.qpos[7:]`, can point into them
        return False
    arrays = (array for owner in owners for array in writable_arrays(owner).values())
    return any(np.may_share_memory(thing, array) for array in arrays)
