import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np
import pytest
from helpers import TINY, TINY_FLAGS, assert_same_result, logged, train
from robots import HEIGHT, KEYS, MOTORS, SMALL, XML, robot

import lit_dppo
from lit_dppo.tasks import Quadruped
from lit_dppo.tasks.task import batches_of

CORNERS = " ".join(
    f"{x} {y} {z}" for x in (-0.02, 0.02) for y in (-0.02, 0.02) for z in (-0.022, 0)
)


def test_what_is_found_in_the_file():
    task = Quadruped(robot(("0 0 0.273 1", "3 3 0.9 1")))  # a keyframe's place is not trusted
    facts = task.export_metadata()
    assert facts["standing_height"] == pytest.approx(HEIGHT)
    assert facts["standing_pose"] == [0, 0.8, -1.6] * 4
    assert facts["kp"] == pytest.approx([0.7 * 8.94 * 9.81 * HEIGHT] * 12, abs=0.05)
    assert facts["torque_limits"] == [[-18, 18]] * 12
    assert "on the feet front_left_foot, front_right_foot, hind_left_foot" in task.describe()


def test_each_finding_can_be_overridden():
    feet = ["hind_left_shank", "front_left_foot", "front_right_foot", "hind_right_foot"]
    given = {"pose": [0, 0.6, -1.2] * 4, "feet": feet, "height": 0.3, "kp": 30, "kd": [1, 2, 3] * 4}
    task = Quadruped(robot((KEYS, "")), **given)
    facts = task.export_metadata()
    assert (facts["kp"], facts["kd"], Quadruped(height=0.3).height) == ([30] * 12, given["kd"], 0.3)
    assert facts["standing_pose"] == given["pose"]
    assert task.robot.anatomy.feet == Quadruped().robot.anatomy.feet


@pytest.mark.parametrize(
    "changes",
    [
        [("<worldbody>", '<worldbody><geom type="plane" size="0 0 1" pos="0 0 -0.5"/>')],
        [("<worldbody>", '<worldbody><geom type="box" size="9 9 0.1"/>')],
        [('<motor ctrlrange="-18 18"/>', '<motor gear="9" ctrlrange="-2 2"/>')],
        [("<motor ctrlrange", '<position kp="99" forcerange'), ("<motor name", "<position name")],
        [
            ("<worldbody>", f'<asset><mesh name="paw" vertex="{CORNERS}"/></asset><worldbody>'),
            ('type="sphere"', 'type="mesh" mesh="paw"'),
        ],
        [
            (
                "<worldbody>",
                '<worldbody><body pos="3 0 1"><freejoint/><geom size="0.1 0.1"/></body>',
            ),
            ('qpos="0 0', 'qpos="3 0 1 1 0 0 0 0 0'),
        ],
    ],
    ids=["low floor", "box floor", "gears", "position servos", "mesh feet", "a loose object"],
)
def test_other_ways_to_write_the_file_give_a_robot_that_stands(changes):
    for count in (None, 2):
        with batches_of(count):
            task = Quadruped(robot(*changes), pushes=0, command=[0, 0, 0], randomize=False)
        task._start(task._all)
        for _ in range(50):
            outcomes = task._advance(np.zeros((task.num_envs, 12)), task._all)
        assert not outcomes.terminated.any()
        assert 0.7 * HEIGHT < task.trunk_height[0] < 1.05 * HEIGHT
        assert np.abs(task.foot_heights).max() < 0.015
        assert task.export_metadata()["torque_limits"] == [[-18, 18]] * 12


@pytest.mark.parametrize(
    ("changes", "kwargs", "words"),
    [
        ([("-2.6 -0.4", "-0.2 0")], {}, "a leg is straight.*keyframe named home.*`pose`"),
        ([], {"pose": [0, 0.1, -0.2] * 4}, "front_left_knee is outside its range"),
        ([(MOTORS, "")], {}, "0 actuators on 12 joints.*<motor"),
        ([("<freejoint/>", ""), (KEYS, "")], {}, "freejoint"),
        ([("</mujoco>", "")], {}, "MuJoCo cannot load"),
        (
            [],
            {"feet": ["front_left_foot", "front_right_fot", "a", "b"]},
            "Did you mean front_right_foot",
        ),
        ([], {"pose": "sit"}, "no keyframe"),
        ([], {"pose": [0, 1]}, "12 angles"),
        ([], {"kp": [1, 2]}, "kp must be one number"),
        ([], {"kd": {"elbow": 1}}, "kd names elbow"),
        ([], {"pushes": -1}, "pushes"),
        ([], {"terrain": "stairs"}, "terrain must be flat, rough"),
        ([], {"physics": {"dampng": 1}}, "physics must be a mapping from some of"),
        ([], {"delay": 20}, "delay must be from 0 to 0.5 seconds"),
        ([], {"history": -1}, "history"),
        ([], {"command_limits": [2]}, r"\[forward, left, turn\]"),
        ([], {"command": [1, 0]}, r"\[forward, left, turn\]"),
        ([], {"push": 0}, "Did you mean pushes"),
    ],
)
def test_a_bad_file_or_argument_is_refused_with_what_to_supply(changes, kwargs, words):
    with pytest.raises(ValueError, match=words):
        Quadruped(robot(*changes), **kwargs)


def test_a_humanoid_and_a_missing_file_are_refused(cli):
    with pytest.raises(ValueError, match="does not stand as a quadruped"):
        Quadruped(Path(gym.__file__).parent / "envs/mujoco/assets/humanoid.xml")
    robot(name="go2.xml")
    line = """run --env Quadruped-v0 --env-kwargs '{"robot": "go3.xml"}'"""
    assert "Did you mean go2.xml" in cli(line, status=2).err


def test_the_gymnasium_form_keeps_the_files_physics():
    file = robot(('integrator="implicitfast"', 'cone="elliptic" impratio="7" iterations="33"'))
    env, own = (
        gym.make("lit_dppo.tasks:Quadruped-v0", robot=file),
        mujoco.MjModel.from_xml_path(file),
    )
    env.reset(seed=0)
    model = env.unwrapped.model
    assert model.opt == own.opt
    for name in ("geom_contype", "geom_conaffinity", "geom_friction", "geom_size"):
        np.testing.assert_array_equal(getattr(model, name)[1:], getattr(own, name))
    for name in ("body_mass", "dof_armature"):
        np.testing.assert_array_equal(getattr(model, name), getattr(own, name))


def test_errors_are_in_the_bodys_frame_and_a_command_is_held():
    env = Quadruped(pushes=0, noise=0)
    env.reset(seed=0, options={"command": [0.5, 0, -0.25]})
    env.model.opt.gravity[:] = 0
    env.data.qpos[2:7] = 2, np.sqrt(0.5), 0, 0, np.sqrt(0.5)  # in the air, facing the world's y
    env.data.qpos[7:], env.data.qvel[:2] = env.pose, (0, 0.8)
    for _ in range(450):
        observation, *_, info = env.step(np.zeros(12))
    assert (info["speed_error"], info["turn_error"]) == pytest.approx((0.3, 0.25), abs=1e-6)
    assert observation["policy"][:6] == pytest.approx([0, 0, 0, 0, 0, -1], abs=1e-6)
    env.data.qvel[:2] = 5
    later = env.step(np.zeros(12))[0]
    assert later["policy"][:-2] == pytest.approx(observation["policy"][:-2], abs=1e-6)
    assert later["critic"][47:49] != pytest.approx(observation["critic"][47:49], abs=1)


def test_pushes_are_as_large_and_as_frequent_as_asked():
    with batches_of(8):
        task = Quadruped(pushes=2.0, randomize=False)
    task.sim.expand("opt.gravity")[:] = 0
    task._start(task._all)
    task.sim.qpos[:, 2] = 2
    speeds = []
    for _ in range(605):
        task._advance(np.zeros((8, 12)), task._all)
        speeds.append(task.sim.qvel[:, :2].copy())
    jumps = np.abs(np.diff(speeds, axis=0)).max(axis=2)
    assert 1.5 < jumps.max() < 2.01
    for pushed in (jumps > 0.1).T:
        waits = np.diff(np.flatnonzero(pushed), prepend=0)
        assert len(waits) >= 2 and waits.min() >= 99 and waits.max() <= 301  # 2 to 6 s


@pytest.mark.slow
@pytest.mark.parametrize("env", ["Quadruped-v0", "Biped-v0"])
def test_a_resume_is_exact_with_delays_a_history_and_the_terrains_curriculum(env):
    kwargs = {"terrain": "rough", "history": 1, "max_episode_steps": 12}
    options = {"data": TINY, "model": SMALL, "env_kwargs": kwargs}
    whole = train(env, 512, out="whole", **options)
    stopped = train(env, 512, trainer={"max_epochs": 3}, out="stopped", **options)
    lit_dppo.train(resume=stopped, trainer={"max_epochs": 100})
    assert_same_result(whole, stopped)
    assert logged(whole, "info/speed_error") and logged(whole, "info/gait")
    assert len(set(logged(whole, "info/terrain_level").values())) > 1


MINE = """
import numpy as np

from lit_dppo.tasks import Quadruped


class MyRobot(Quadruped):
    mjcf = "robot.xml"
    weights = Quadruped.weights | {"alive": 3.0}

    def reward_terms(self):
        return super().reward_terms() | {"alive": np.ones(self.num_envs)}
"""


def test_a_subclass_in_a_users_file_trains_with_its_own_robot_and_reward(cli):
    robot(("-18 18", "-21 21"))
    Path("my_quadruped.py").write_text(MINE)
    line = f"run --env my_quadruped:MyRobot --steps 64 {TINY_FLAGS} --workers 0 --out mine"
    printed = cli(line).err
    assert "mujoco back end" in printed and "robot.xml: 8.9 kg" in printed
    assert set(logged("mine", "info/alive").values()) == {3}
    task = sys.modules["my_quadruped"].MyRobot()
    assert task.export_metadata()["torque_limits"] == [[-21, 21]] * 12


@pytest.mark.parametrize(
    ("attributes", "words"),
    [({"mjcf": XML}, "must be the path of a file"), ({"frame_skip": 2}, "cannot set frame_skip")],
)
def test_what_a_subclass_cannot_set_is_refused(attributes, words):
    with pytest.raises(ValueError, match=words):
        type("Mistaken", (Quadruped,), attributes)()


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (Quadruped, 500),
        (lambda: gym.make("Quadruped-v0"), 500),
        (lambda: gym.make("Quadruped-v0", max_episode_steps=510), 510),
    ],
)
def test_an_episode_lasts_500_steps_unless_another_limit_is_given(make, limit):
    env = make()
    env.reset(seed=0)
    truncated = [env.step(np.zeros(12, np.float32))[3] for _ in range(limit)]
    assert truncated == [False] * (limit - 1) + [True]


def test_importing_the_package_does_not_load_mujoco():
    code = "import sys, lit_dppo.tasks; sys.exit('mujoco' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
