"""Saves a Gymnasium environment in mid-episode, and restores it into a new one like it.

Each layer (the wrappers and the environment) is saved by its own `state_dict` and
`load_state_dict` if it has them, and otherwise by pickling its attributes.
"""

import io
import pickle
import sys
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle

from lit_dppo.envs.spec import layers

# The parts of a MuJoCo model that domain randomisation changes. Textures and meshes are large.
_MODEL_PARTS = ("body_", "geom_", "site_", "jnt_", "dof_", "actuator_", "tendon_", "hfield_")


class UnsavableState(Exception):
    pass


def save_state(env: gym.Env) -> bytes:
    fixtures = _fixtures(env)

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, thing: Any) -> int | None:
            position = next((i for i, fixture in enumerate(fixtures) if fixture is thing), None)
            if position is None and isinstance(thing, EzPickle):
                raise UnsavableState(f"pickling a {type(thing).__name__} loses its state")
            return position

    file = io.BytesIO()
    try:
        Pickler(file).dump([_save_layer(layer) for layer in layers(env)])
    except Exception as error:
        raise UnsavableState(str(error)) from error
    return file.getvalue()


def restore_state(env: gym.Env, state: bytes) -> None:
    fixtures = _fixtures(env)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, position: int) -> Any:
            return fixtures[position]

    for layer, saved in zip(layers(env), Unpickler(io.BytesIO(state)).load(), strict=True):
        _restore_layer(layer, saved)


def _fixtures(env: gym.Env) -> list[Any]:
    """Objects that the new environment has its own of, and that references must keep to."""
    core: Any = env.unwrapped
    simulator = [core.model, core.data, core.mujoco_renderer] if _is_mujoco(core) else []
    return [*layers(env), *simulator]


def _is_mujoco(layer: Any) -> bool:
    module = sys.modules.get("gymnasium.envs.mujoco.mujoco_env")
    return module is not None and isinstance(layer, module.MujocoEnv)


def _has_hook(layer: Any) -> bool:
    return hasattr(type(layer), "state_dict") and hasattr(type(layer), "load_state_dict")


def _save_layer(layer: Any) -> Any:
    if _has_hook(layer):
        return layer.state_dict(), layer.np_random.bit_generator.state
    if _is_mujoco(layer):
        parts = {n: getattr(layer.model, n) for n in dir(layer.model) if n.startswith(_MODEL_PARTS)}
        arrays = {name: part for name, part in parts.items() if isinstance(part, np.ndarray)}
        return vars(layer), pickle.dumps(layer.data), arrays, layer.model.opt.gravity
    if isinstance(layer, EzPickle):
        raise UnsavableState(f"pickling a {type(layer).__name__} loses its state")
    return layer.__getstate__()


def _restore_layer(layer: Any, saved: Any) -> None:
    if _has_hook(layer):
        layer.load_state_dict(saved[0])
        layer.np_random.bit_generator.state = saved[1]
    elif _is_mujoco(layer):
        import mujoco

        attributes, data, arrays, gravity = saved
        vars(layer).update(attributes)
        for name, array in arrays.items():
            if not np.array_equal(getattr(layer.model, name), array):
                getattr(layer.model, name)[...] = array
        layer.model.opt.gravity[:] = gravity
        mujoco.mj_copyData(layer.data, layer.model, pickle.loads(data))
    elif hasattr(type(layer), "__setstate__"):
        layer.__setstate__(saved)
    else:
        vars(layer).update(saved or {})
