"""Saves a Gymnasium environment in mid-episode, and restores it into a new one like it.

Each layer (the wrappers and the environment) is saved by its own `state_dict` and
`load_state_dict` if it has them, and otherwise by pickling its attributes.
"""

import io
import pickle
import sys
import zlib
from typing import Any

import cloudpickle
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.utils import EzPickle
from gymnasium.vector import SyncVectorEnv

from lit_dppo.envs.state.simulations import Simulations, copy_data, restore_arrays
from lit_dppo.envs.wrappers import layers

_CONSTANTS = (spaces.Box, spaces.Discrete, Registration)


class UnsavableState(Exception):
    pass


class EnvState:
    """Make it as soon as the environment is built."""

    def __init__(self, env: Any) -> None:
        self._layers, self._core = layers(env), env.unwrapped
        self._simulations = None if _has_hook(self._core) else Simulations(env)
        # Objects that the new environment has its own of, and that references must keep to.
        fixtures = [*self._layers, *([self._core.mujoco_renderer] if _is_mujoco(env) else [])]
        fixtures += self._simulations.fixtures if self._simulations else []
        self._fixtures: dict[Any, Any] = dict(enumerate(fixtures))
        if isinstance(self._core, SyncVectorEnv):  # in Gymnasium 1.2, it is a spent generator
            self._fixtures["env_fns"] = self._core.env_fns
        # While these stay as they were built, they are fixtures too. Saving them is slow.
        self._constants = {
            (depth, name): (value, _fingerprint(value))
            for depth, layer in enumerate(self._layers)
            for name, value in vars(layer).items()
            if type(value) in _CONSTANTS and getattr(value, "_np_random", None) is None
        }

    def save(self) -> bytes:
        positions = {id(fixture): position for position, fixture in self._fixtures.items()}
        for position, (value, built) in self._constants.items():
            if _fingerprint(value) == built:
                positions[id(value)] = position
        file = io.BytesIO()
        try:
            simulations = self._simulations and self._simulations.save()
            pickle.dump(simulations, file)
            _Pickler(file, positions).dump([_save_layer(layer) for layer in self._layers])
        except Exception as error:
            raise UnsavableState(str(error)) from error
        # For a small state, deflating takes a third of the time, and saves next to nothing.
        return zlib.compress(file.getvalue(), level=int(file.tell() > 4096))

    def save_if_possible(self) -> bytes | None:
        try:
            return self.save()
        except UnsavableState:
            return None

    def restore(self, state: bytes) -> None:
        if state.startswith(pickle.PROTO):
            self._restore_format_1(state)
            return
        file = io.BytesIO(zlib.decompress(state))
        if (simulations := pickle.load(file)) and self._simulations:
            self._simulations.restore(simulations)
        fixtures = self._fixtures | {key: value for key, (value, _) in self._constants.items()}
        for layer, saved in zip(self._layers, _unpickle(file, fixtures), strict=True):
            _restore_layer(layer, saved)

    def _restore_format_1(self, state: bytes) -> None:
        """It was not compressed, and held a MujocoEnv's simulation beside its attributes."""
        core: Any = self._core
        simulator = [core.model, core.data, core.mujoco_renderer] if _is_mujoco(core) else []
        states = _unpickle(io.BytesIO(state), [*self._layers, *simulator])
        if simulator and not _has_hook(core):
            states[-1], data, arrays, core.model.opt.gravity[:] = states[-1]
            restore_arrays(core.model, arrays)
            copy_data(core.data, pickle.loads(data))
        for layer, saved in zip(self._layers, states, strict=True):
            _restore_layer(layer, saved)


class _Pickler(cloudpickle.Pickler):
    """Writes a fixture's position in its place. `persistent_id` would be asked about every key."""

    def __init__(self, file: io.BytesIO, positions: dict[int, Any]) -> None:
        super().__init__(file)
        self._positions = positions

    def reducer_override(self, thing: Any) -> Any:
        if id(thing) in self._positions:
            return _fixture, (self._positions[id(thing)],)
        if isinstance(thing, EzPickle):
            raise UnsavableState(f"pickling a {type(thing).__name__} loses its state")
        if thing is _fixture or type(thing) is np.ndarray:
            return NotImplemented  # cloudpickle is slow to find that it has nothing to add
        return super().reducer_override(thing)


def _fixture(position: Any) -> Any:
    """Stored states name this function, and `_unpickle` answers in its place."""


def _fingerprint(thing: Any) -> list[Any]:
    values = vars(thing).values()
    return [hash(each.tobytes()) if isinstance(each, np.ndarray) else id(each) for each in values]


def _unpickle(file: io.BytesIO, fixtures: Any) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            is_fixture = name == "_fixture" and module in (__name__, __package__)
            return fixtures.__getitem__ if is_fixture else super().find_class(module, name)

        def persistent_load(self, position: int) -> Any:  # format 1
            return fixtures[position]

    return Unpickler(file).load()


def _is_mujoco(env: Any) -> bool:
    module = sys.modules.get("gymnasium.envs.mujoco.mujoco_env")
    return module is not None and isinstance(env.unwrapped, module.MujocoEnv)


def _is_mujoco_core(layer: Any) -> bool:
    return layer is layer.unwrapped and _is_mujoco(layer)


def _has_hook(layer: Any) -> bool:
    return hasattr(type(layer), "state_dict") and hasattr(type(layer), "load_state_dict")


def _save_layer(layer: Any) -> Any:
    if _has_hook(layer):
        return layer.state_dict(), layer.np_random.bit_generator.state
    if _is_mujoco_core(layer):
        return vars(layer)
    if isinstance(layer, EzPickle):
        raise UnsavableState(f"pickling a {type(layer).__name__} loses its state")
    return layer.__getstate__()


def _restore_layer(layer: Any, saved: Any) -> None:
    if _has_hook(layer):
        layer.load_state_dict(saved[0])
        layer.np_random.bit_generator.state = saved[1]
    elif hasattr(type(layer), "__setstate__") and not _is_mujoco_core(layer):
        layer.__setstate__(saved)
    else:
        vars(layer).update(saved or {})
