"""Saves a Gymnasium environment in mid-episode, and restores it into a new one like it.

A *fixture* is an object that the new environment has its own of, such as a wrapper or a MuJoCo
model. A saved state holds only its key, so restored references point to the new environment's.
"""

import io
import pickle
import zlib
from collections.abc import Hashable
from typing import Any, Protocol

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.vector import SyncVectorEnv, VectorEnv

from lit_dppo.envs.state.layer_state import (
    UnsavableState,
    is_mujoco_env,
    refuse_ez_pickle,
    restore_layer,
    save_layer,
    saves_itself,
)
from lit_dppo.envs.state.mujoco_state import MujocoState
from lit_dppo.envs.state.secret_state import Secrets, SecretUnpickler, StateSecrets
from lit_dppo.envs.wrappers import layers

_CONSTANTS = (spaces.Box, spaces.Discrete, Registration)
_SMALL_STATE = 4096  # bytes. Compressing so few takes a third of the time, and saves little.


class RestoresItself(Protocol):
    """A stored state that brings its own way of being restored."""

    def restore_into(self, env: gym.Env | VectorEnv) -> None:
        """Puts that environment into this state."""


class EnvState:
    """Saves and restores one environment. Make it as soon as the environment is built."""

    def __init__(self, env: gym.Env | VectorEnv, secrets: Secrets | None = None) -> None:
        """`secrets` are those that it was built with. No saved state holds them."""
        core = env.unwrapped
        self._secrets = StateSecrets(env, secrets)
        self._env = env
        self._layers = layers(env)
        self._simulations = None if saves_itself(core) else MujocoState(env)
        fixtures: list[object] = list(self._layers)
        if is_mujoco_env(core):
            fixtures.append(core.mujoco_renderer)
        if self._simulations:
            fixtures += self._simulations.fixtures
        self._fixtures: dict[Hashable, object] = dict(enumerate(fixtures))
        if isinstance(core, SyncVectorEnv):  # in Gymnasium 1.2, it is a spent generator
            self._fixtures["env_fns"] = core.env_fns
        # Spaces are slow to pickle, so they count as fixtures until they change.
        self._fingerprints: dict[Hashable, list[int]] = {}
        for depth, layer in enumerate(self._layers):
            for name, value in vars(layer).items():
                if type(value) in _CONSTANTS and getattr(value, "_np_random", None) is None:
                    self._fixtures[depth, name] = value
                    self._fingerprints[depth, name] = _fingerprint(value)

    def save(self) -> bytes:
        """The state as compressed pickles, or `UnsavableState`."""
        keys = {}
        for key, fixture in self._fixtures.items():
            if key not in self._fingerprints or self._fingerprints[key] == _fingerprint(fixture):
                keys[id(fixture)] = key
        file = io.BytesIO()
        try:
            pickle.dump(self._simulations.save() if self._simulations else None, file)
            _Pickler(file, keys, self._secrets).dump([save_layer(layer) for layer in self._layers])
        except Exception as error:
            raise UnsavableState(str(error)) from error
        return zlib.compress(file.getvalue(), level=1 if file.tell() > _SMALL_STATE else 0)

    def save_if_possible(self) -> bytes | None:
        """As `save`, but None for an environment that cannot be saved."""
        try:
            return self.save()
        except UnsavableState:
            return None

    def restore(self, state: bytes | RestoresItself) -> None:
        """Takes what `save` gave for an environment that was built like this one."""
        if not isinstance(state, bytes):
            state.restore_into(self._env)
            return
        file = io.BytesIO(zlib.decompress(state))
        simulations = pickle.load(file)
        if simulations and self._simulations:
            self._simulations.restore(simulations)
        states = _Unpickler(file, self._fixtures, self._secrets).load()
        for layer, saved in zip(self._layers, states, strict=True):
            restore_layer(layer, saved)


class _Pickler(cloudpickle.Pickler):
    """Writes a fixture's key in its place. `persistent_id` is slower: it sees every string too."""

    def __init__(self, file: io.BytesIO, keys: dict[int, Hashable], secrets: StateSecrets) -> None:
        super().__init__(file)
        if secrets:
            self.persistent_id = secrets.persistent_id
        self._keys = keys

    def reducer_override(self, thing: object) -> object:
        """Pickle calls this for every object that is not of a built-in type."""
        if id(thing) in self._keys:
            return _fixture, (self._keys[id(thing)],)
        if thing is _fixture or type(thing) is np.ndarray:
            return NotImplemented  # cloudpickle is slow to find that it has nothing to add
        refuse_ez_pickle(thing)
        return super().reducer_override(thing)


class _Unpickler(SecretUnpickler):
    def __init__(
        self, file: io.BytesIO, fixtures: dict[Hashable, object], secrets: StateSecrets
    ) -> None:
        super().__init__(file, secrets)
        self._fixtures = fixtures

    def find_class(self, module: str, name: str) -> Any:
        """In place of `_fixture`, a look-up in the new environment's fixtures."""
        if module == __name__ and name == _fixture.__name__:
            return self._fixtures.__getitem__
        return super().find_class(module, name)


def _fixture(key: Hashable) -> None:
    """Saved states name this function, but it is never called."""


def _fingerprint(thing: object) -> list[int]:
    values = vars(thing).values()
    return [hash(each.tobytes()) if isinstance(each, np.ndarray) else id(each) for each in values]
