"""Saves and restores one layer of an environment: a wrapper, or the environment inside.

A layer with `state_dict` and `load_state_dict` is saved by those, and any other by its attributes.
"""

import sys
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard

import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle
from gymnasium.vector import VectorEnv

if TYPE_CHECKING:
    from gymnasium.envs.mujoco import MujocoEnv


class UnsavableState(Exception):
    """The environment holds something that cannot be pickled whole."""


class SavesItself(Protocol):
    """A layer that says what its state is."""

    np_random: np.random.Generator

    def state_dict(self) -> object:
        """Everything that the rest of the episode depends on."""

    def load_state_dict(self, state: object) -> None:
        """Takes what `state_dict` gave."""


def is_mujoco_env(layer: object) -> "TypeGuard[MujocoEnv]":
    """Whether it is Gymnasium's `MujocoEnv`, whose module is not imported unless there is one."""
    module = sys.modules.get("gymnasium.envs.mujoco.mujoco_env")
    return module is not None and isinstance(layer, module.MujocoEnv)


def saves_itself(layer: object) -> TypeGuard[SavesItself]:
    """Whether its own class has `state_dict` and `load_state_dict`."""
    return hasattr(type(layer), "state_dict") and hasattr(type(layer), "load_state_dict")


def refuse_ez_pickle(thing: object) -> None:
    """Gymnasium's `EzPickle` pickles the constructor's arguments, and no state."""
    if isinstance(thing, EzPickle):
        raise UnsavableState(f"pickling a {type(thing).__name__} loses its state")


def save_layer(layer: gym.Env | VectorEnv) -> object:
    """What to pickle for it. It may refer to the other layers."""
    if saves_itself(layer):
        return layer.state_dict(), layer.np_random.bit_generator.state
    if is_mujoco_env(layer):
        return vars(layer)
    refuse_ez_pickle(layer)
    return layer.__getstate__()


def restore_layer(layer: gym.Env | VectorEnv, saved: Any) -> None:
    """`saved` is what `save_layer` gave for a layer like this one."""
    if saves_itself(layer):
        state_dict, random_state = saved
        layer.load_state_dict(state_dict)
        layer.np_random.bit_generator.state = random_state
    elif (set_state := getattr(type(layer), "__setstate__", None)) and not is_mujoco_env(layer):
        set_state(layer, saved)
    else:
        vars(layer).update(saved or {})
