"""What the stored runs in fixtures/ do not hold: moved classes, and format 1's `MujocoEnv`."""

import importlib
import io
import pickle
import subprocess
import sys
import zlib

import gymnasium as gym
import numpy as np
import pytest

from lit_dppo.checkpoint.migrations.environments import Format1Env, upgrade_environments
from lit_dppo.checkpoint.migrations.experience import upgrade_experience
from lit_dppo.checkpoint.migrations.moved_modules import MOVED, with_modules_renamed
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.envs.state.env_state import EnvState
from lit_dppo.envs.wrappers import layers

OLD_NAMES = {new: old for old, new in MOVED.items()}


def upgraded(state):
    entries = [{"episode": [state]}]
    upgrade_environments(entries, 2, None)
    return entries[0]["episode"][0]


def assert_go_on_alike(original, copy):
    action = np.full(original.action_space.shape, 0.3, np.float32)
    for _ in range(3):
        np.testing.assert_equal(copy.step(action), original.step(action))


@pytest.mark.parametrize("module", MOVED.values())
def test_each_moved_module_is_where_the_table_says(module):
    importlib.import_module(module)


def test_a_wrapped_quadruped_is_restored_from_its_modules_old_names():
    spec = EnvSpec.of("Quadruped-v0", wrappers=["ClipAction"])
    original, copy = spec.make(), spec.make()
    saver, restorer = EnvState(original), EnvState(copy)
    original.reset(seed=0)
    copy.reset(seed=1)
    old = with_modules_renamed(zlib.decompress(saver.save()), OLD_NAMES)
    assert b"lit_dppo.tasks.anatomy" in old
    with pytest.raises((ImportError, AttributeError)):
        restorer.restore(zlib.compress(old))
    restorer.restore(upgraded(zlib.compress(old)))
    assert_go_on_alike(original, copy)


def test_a_tasks_own_attributes_are_renamed_too():
    module = importlib.import_module(MOVED["lit_dppo.tasks.anatomy"])
    old = with_modules_renamed(pickle.dumps([module.Anatomy]), OLD_NAMES)
    assert b"lit_dppo.tasks.anatomy" in old
    state = upgraded({"common": {"attributes": {"kinds": old}}})
    assert pickle.loads(state["common"]["attributes"]["kinds"]) == [module.Anatomy]


def test_a_mujoco_env_of_format_1_goes_on_with_its_changed_model():
    original, copy = gym.make("Hopper-v5"), gym.make("Hopper-v5")
    original.reset(seed=0)
    copy.reset(seed=1)
    core = original.unwrapped
    core.model.opt.gravity[2] = -3
    core.model.dof_damping[:] = 2
    fixtures = [*layers(original), core.model, core.data, core.mujoco_renderer]
    positions = {id(fixture): position for position, fixture in enumerate(fixtures)}

    class Pickler(pickle.Pickler):
        def persistent_id(self, thing):
            return positions.get(id(thing))

    arrays = {"dof_damping": core.model.dof_damping}
    simulation = vars(core), pickle.dumps(core.data), arrays, core.model.opt.gravity
    file = io.BytesIO()
    Pickler(file).dump([*map(vars, layers(original)[:-1]), simulation])
    EnvState(copy).restore(Format1Env(file.getvalue()))
    assert_go_on_alike(original, copy)


def test_a_replay_gains_the_later_columns_without_taking_memory():
    rewards = np.broadcast_to(np.float32(1), 10**9)
    replay = {"arrays": {"rewards": rewards}, "finals": {}}
    saved = {"format_version": 2, "replay": replay, "states": []}
    upgrade_experience(saved, Observations(gym.spaces.Box(0, 1)))
    assert saved["seconds"] is None
    for name, dtype in {"skipped": bool, "extra_rewards": np.float32}.items():
        column = replay["arrays"][name]
        assert (column.shape, column.dtype, column.strides) == (rewards.shape, dtype, (0,))
        assert column[0] == 0


def test_a_worker_restores_format_1_without_torch():
    code = f"import sys, {Format1Env.__module__}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
