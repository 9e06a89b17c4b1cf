"""Brings the stored state of each environment up to date.

A worker imports this to restore a `Format1Env`, so it must not import torch.
"""

import dataclasses
import io
import pickle
import zlib
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from lit_dppo.checkpoint.migrations.moved_modules import with_modules_renamed
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.state.layer_state import is_mujoco_env, restore_layer, saves_itself
from lit_dppo.envs.state.mujoco_state import copy_data, restore_arrays
from lit_dppo.envs.wrappers import layers

_ROWS_WITHOUT_SEEN_LIMIT = 5  # of `Episodes.save`


def upgrade_environments(entries: list[object], version: int, layout: Observations) -> None:
    """`entries` are what the workers saved, one for each environment. They are changed in place."""
    for entry in entries:
        if not isinstance(entry, dict):  # nothing was saved, or a tensor simulator's own state
            continue
        state, *rows = entry["episode"]
        if version > 1:
            state = _with_todays_modules(state)
        else:
            # It held arrays where there are now bytes, flat observations, and no torch generator.
            rows[0] = layout.from_flat(rows[0])
            rows = [row.tobytes() for row in rows]
            state = Format1Env(state) if isinstance(state, bytes) else _stock_task_from_1(*state)
            if entry["globals"]:
                entry["globals"] = (*entry["globals"], None)
        if len(rows) == _ROWS_WITHOUT_SEEN_LIMIT:
            rows.append(np.zeros(1, int).tobytes())
        entry["episode"] = [state, *rows]


def _with_todays_modules(state: Any) -> object:
    """A back end's state of one environment, whose pickles may name modules that have moved."""
    match state:
        case bytes():  # a Gymnasium environment
            pickles = zlib.decompress(state)
            renamed = with_modules_renamed(pickles)
            return state if renamed == pickles else zlib.compress(renamed, level=1)
        case (place, (batch, *rest)):  # the first copy of a vector environment holds the batch
            return place, (_with_todays_modules(batch), *rest)
        case {"common": {"attributes": attributes}}:  # a copy of a MujocoTask
            for name, pickled in attributes.items():
                attributes[name] = with_modules_renamed(pickled)
    return state


def _stock_task_from_1(
    physics: np.ndarray, random: dict[str, object], steps: int, position: float
) -> dict[str, object]:
    """Format 1 had only the stock tasks, and a tuple for each copy."""
    fields = [("state/", float, physics.shape), ("task/steps", int), ("task/positions", float)]
    record = np.array((physics, steps, position), fields)
    common = {"dtype": record.dtype, "attributes": {}, "constants": False, "num_envs": 1}
    return {"common": common, "record": record.tobytes(), "random": random}


class _CopyFinalObservation(gym.Wrapper):
    """The stored copies of a same-step `SyncVectorEnv` are inside one. It does nothing."""


@dataclasses.dataclass(frozen=True)
class Format1Env:
    """A Gymnasium environment's state. It refers to live objects, so only a worker can read it."""

    pickled: bytes

    def restore_into(self, env: gym.Env | VectorEnv) -> None:
        """A `MujocoEnv` had its simulation beside its attributes."""
        core = env.unwrapped
        fixtures: list[object] = list(layers(env))
        if is_mujoco_env(core):
            fixtures += [core.model, core.data, core.mujoco_renderer]

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, position: int) -> object:
                """The new environment's own object, in place of the saved one's."""
                return fixtures[position]

        states = Unpickler(io.BytesIO(self.pickled)).load()
        if not saves_itself(core) and is_mujoco_env(core):
            attributes, data, arrays, gravity = states[-1]
            states[-1] = attributes
            core.model.opt.gravity[:] = gravity
            restore_arrays(core.model, arrays)
            copy_data(core.data, pickle.loads(data))
        for layer, saved in zip(layers(env), states, strict=True):
            restore_layer(layer, saved)
