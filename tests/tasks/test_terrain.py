import mujoco
import numpy as np
import pytest
from robots import FLOOR, advance, scene, started

from lit_dppo.tasks import Biped, Quadruped


def profile(task, xs):
    """The ground's height by MuJoCo's own rays, beside the robot."""
    mujoco.mj_forward(task.model, task.data)
    hit = np.zeros(1, np.int32)
    down = np.array([0, 0, -1.0])
    starts = [np.array([x, task.data.qpos[1] + 2, 9.0]) for x in xs]
    return 9 - np.array(
        [mujoco.mj_ray(task.model, task.data, s, down, None, 1, -1, hit) for s in starts]
    )


@pytest.mark.parametrize("terrain", ["rough", {"stairs": 0.1}, {"slope": 15}, {"bumps": 0.06}])
def test_the_heights_that_rewards_use_are_those_of_the_shapes(terrain):
    env = Quadruped(terrain=terrain)
    for seed in range(5):
        env.reset(seed=seed)
        env.data.qpos[:3] = 40 * seed, -7 * seed, 8  # the ground is endless
        env.step(np.zeros(12))
        xs = (np.arange(-15, 15) + 0.3 + round(40 * seed / 0.3)) * 0.3
        points = np.stack([xs, 0 * xs, 0 * xs + 8], axis=1)[None]
        assert env.robot.heights(points)[0] == pytest.approx(profile(env, xs), abs=1e-6)


def test_held_stairs_and_slopes_have_their_size():
    xs = (np.arange(-12, 12) + 0.5) * 0.3
    rises = np.diff(profile(started(Quadruped, None, terrain={"stairs": 0.1}), xs)).round(6)
    assert set(rises) == {-0.1, 0, 0.1}
    rises = np.diff(profile(started(Quadruped, None, terrain={"slope": 15}), xs))
    assert np.degrees(np.arctan(np.abs(rises).max() / 0.3)) == pytest.approx(15)


@pytest.mark.parametrize("task_class", [Quadruped, Biped])
def test_every_episode_starts_just_above_the_ground(task_class):
    task = started(task_class, 32, terrain="rough")
    assert np.ptp(task.sim.qpos[:, 2]) > 0.1
    assert task.foot_heights.min() > -0.02 and task.foot_heights.max() < 0.1
    assert not advance(task, 10).terminated.any()


def test_the_actor_is_blind_and_the_critic_sees_the_ground():
    flat, rough = (started(Quadruped, 16, terrain=kind) for kind in ("flat", "rough"))
    assert flat.observation_space == rough.observation_space
    for task in (flat, rough):
        task.sim.qpos[:, 0] = 1.5
        task.sim.qpos[:, 2] = 5
    assert not advance(flat).observations["critic"][:, -14:-5].any()
    assert advance(rough).observations["critic"][:, -14:-5].std() > 0.01


def test_a_copy_that_follows_its_commands_gets_harder_ground_and_one_that_falls_easier():
    task = started(Quadruped, 2, terrain="rough")
    terrain = task.robot.terrain
    terrain.state["levels"] = 0.5
    commands = np.ones((2, 2))
    for _ in range(80):
        terrain.record(commands, 0.9 * commands, fell=np.array([False, True]))
        task._start(task._all)
    assert terrain.state["levels"] == pytest.approx(np.repeat([[1], [0.2]], 3, axis=1))


def test_a_scenes_own_ground_stays_under_the_generated_one():
    wall = '<geom type="box" pos="3 0 0" size="0.5 9 4"/>'
    env = started(Quadruped, None, scene(FLOOR + wall), terrain={"bumps": 0.04})
    heights = env.robot.heights(np.array([[[1.05, 0, 8], [3, 0, 8]]]))[0]
    assert heights == pytest.approx(profile(env, [1.05, 3]))
    assert heights[0] > 0.04 and heights[1] == pytest.approx(4)


@pytest.mark.parametrize("tilt", ["0 -0.26 0", "0.2 0.1 0"])
def test_a_quadruped_starts_with_all_feet_near_a_sloping_floor(tilt):
    task = started(Quadruped, 8, scene(f'<geom type="plane" size="0 0 1" euler="{tilt}"/>'))
    assert task.foot_heights.mean(axis=0) == pytest.approx([0.08 * task.height] * 4, abs=0.015)
