import functools
import runpy

import gymnasium as gym
import helpers
import mujoco
import numpy as np
import own_tasks
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import TINY, assert_same_result, checkpoint, logged

import lit_dppo
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.rollout.backends import make_backend
from lit_dppo.tasks import profiler_off

SMALL = {"hidden_sizes": [8], "optimizer": "adam", "epochs": 1}
train = functools.partial(helpers.train, model=SMALL)


def test_one_step_by_hand():
    env = own_tasks.Slider(effort_weight=-0.25, alive_weight=3)
    env.reset(seed=0)
    observation, reward, *_, info = env.step(np.float32([2]))
    assert observation == pytest.approx([0.0006, 0.04])  # 2 m/s^2, in two Euler steps of 0.01 s
    assert (reward, info) == (2, {"alive": 3, "effort": -1})
    assert [env.step(np.float32([0]))[3] for _ in range(9)] == [False] * 8 + [True]


@pytest.mark.filterwarnings("ignore")
def test_it_is_an_ordinary_environment_whose_model_and_data_are_live():
    check_env(own_tasks.Everything(), skip_render_check=True)
    env = gym.wrappers.ClipAction(own_tasks.Slider())
    env.reset(seed=0)
    env.unwrapped.data.qvel[0], env.unwrapped.model.body_mass[1] = 1, 4
    mujoco.mj_setConst(env.unwrapped.model, mujoco.MjData(env.unwrapped.model))
    assert env.step(np.float32([9]))[0][1] == pytest.approx(1.01)


@pytest.mark.parametrize("name", ["Everything", "WithForces"])
def test_a_batch_plays_what_its_copies_play_alone(name):
    spec, random, everyone = EnvSpec(f"own_tasks:{name}"), np.random.default_rng(0), np.arange(3)
    layout = Observations(spec.inspect().observation_space)
    batch, alone = (make_backend(kind, spec, layout, [1, 2, 3]) for kind in ("mujoco", "gymnasium"))
    np.testing.assert_array_equal(batch.reset(everyone), alone.reset(everyone))
    masses = []
    for step in range(300):
        ids = everyone if step % 5 else np.array([0, 2])
        actions = random.uniform(-2, 2, (len(ids), 1)).astype(np.float32)
        ours, theirs = batch.step(actions, ids), alone.step(actions, ids)
        np.testing.assert_equal(tuple(ours), tuple(theirs))
        if len(ended := ids[ours.terminated | ours.truncated]):
            np.testing.assert_array_equal(starts := batch.reset(ended), alone.reset(ended))
            masses += starts["mass"].ravel().tolist()
    assert len(masses) > 40 and 0.5 < min(masses) < 0.7 < 1.8 < max(masses) < 2  # none compounds
    assert batch.infos.means() == pytest.approx(alone.infos.means())


@pytest.mark.parametrize(
    ("name", "data", "workers"),
    [
        ("Everything", {}, 0),
        ("WithForces", {"whole_episodes": 1}, 0),
        ("Everything", {"backend": "gymnasium"}, 0),
        pytest.param("Everything", {"num_envs": 6}, 2, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_resume_is_exact_even_with_other_workers(name, data, workers):
    whole = train(f"own_tasks:{name}", 400, data=TINY | data, out="whole")
    options = {"data": TINY | data, "trainer": {"max_epochs": 2}, "workers": workers}
    stopped = train(f"own_tasks:{name}", 400, out="stopped", **options)
    lit_dppo.train(resume=stopped, trainer={"max_epochs": 100}, workers=0)
    assert_same_result(whole, stopped, tolerance=1e-5 if workers else 0)
    assert checkpoint(whole)["architecture"]["actor_keys"] == ["policy"]


def test_weights_are_kwargs_and_terms_reach_info(capsys):
    run = train(lambda: own_tasks.Slider(alive_weight=2, effort_weight=0), 64, data=TINY)
    assert "mujoco back end" in capsys.readouterr().err
    assert set(logged(run, "info/alive").values()) == {2}
    assert set(logged(run, "rollout/return").values()) == {20}


def test_what_a_batch_would_pass_over_is_honoured_on_the_gymnasium_back_end():
    class Doubled(own_tasks.Slider):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, 2.0, *rest

    assert set(logged(train(Doubled, 64, data=TINY), "rollout/return").values()) == {20}
    clip = {"class_path": "ClipReward", "init_args": {"min_reward": 3, "max_reward": 4}}
    run = train(own_tasks.Slider, 64, data=TINY | {"wrappers": [clip]})
    assert set(logged(run, "rollout/return").values()) == {30}
    with pytest.raises(ValueError, match="no step or reset of its own"):
        train(Doubled, 64, data={"backend": "mujoco"})


def test_a_curriculum_may_change_the_physics():
    class Ramp(own_tasks.Slider):
        weights = {}

        def set_progress(self, fraction):
            self.sim.expand("opt.gravity")[:, 0], self.start = 50 * fraction, 0

        def start_episodes(self, ids):
            self.sim.qpos[ids] = self.start

        def apply_actions(self, actions):
            self.before = self.sim.qvel[:, 0].copy()

        def reward_terms(self):
            return {"gain": self.sim.qvel[:, 0] - self.before}

    run = train(Ramp, 4000, data={"num_envs": 10, "rollout_steps": 100}, eval_every=2000)
    # Each rollout's first episode began before the change.
    assert list(logged(run, "rollout/return").values()) == pytest.approx([0, 2.25, 4.75, 7.25])
    assert list(logged(run, "eval/return").values()) == pytest.approx([10, 10])


def test_instability_is_found(cli):
    with pytest.raises(RuntimeError, match="unstable"):
        train("own_tasks:Exploding", 2000, data=TINY)
    assert "unstable" in cli("check --env own_tasks:Exploding --steps 50", status=1).out


@pytest.mark.parametrize(
    ("methods", "kwargs", "words"),
    [
        ({}, {"efort_weight": 1}, "no reward term efort to weigh. Did you mean effort"),
        ({}, {"effort": 1}, "takes no argument effort. Did you mean effort_weight"),
        ({}, {"effort_weight": "high"}, "effort_weight must be a number"),
        ({"observe": lambda self: self.sim.qpos[0]}, {}, "observe gave an array with the shape"),
        ({"terminated": lambda self: self.sim.qpos > 1}, {}, r"terminated gave .* \(4, 1\)"),
        ({"observe": lambda self: self.sim.cfrc_ext}, {}, "contact_forces = True"),
        (
            {"set_progress": lambda self, _: self.model.dof_damping.fill(1)},
            {},
            "changed model.dof_damping",
        ),
        ({"mjcf": "absent.xml"}, {}, "absent.xml"),
    ],
)
def test_mistakes_are_named(methods, kwargs, words):
    with pytest.raises(ValueError, match=words):
        train(type("Mistaken", (own_tasks.Slider,), methods), 64, data=TINY, env_kwargs=kwargs)


@pytest.mark.slow
def test_check_finds_rows_that_leak_into_each_other(cli):
    class Leaking(own_tasks.Slider):
        def observe(self):
            return self.sim.qvel - self.sim.qvel.mean()

    own_tasks.Leaking = Leaking
    assert "differently in a batch" in cli("check --env own_tasks:Leaking --steps 50").out
    assert "problems: 0, warnings: 0" in cli("check --env own_tasks:Everything --steps 50").out


def test_the_profiler_stays_on_without_that_shortcut(monkeypatch):
    monkeypatch.setenv("LIT_DPPO_WITHOUT", "profiler_off")
    unprofiled = runpy.run_path(profiler_off.__file__)["unprofiled"]  # it reads that on import
    model = mujoco.MjModel.from_xml_string(own_tasks.SLIDER)
    data = mujoco.MjData(model)
    timer = data.timer[mujoco.mjtTimer.mjTIMER_STEP]
    mujoco.mj_step(model, data, 100)
    before = timer.duration
    if not before:
        pytest.skip("this MuJoCo installs no profiler")
    with unprofiled():
        mujoco.mj_step(model, data, 100)
    assert timer.duration > before
