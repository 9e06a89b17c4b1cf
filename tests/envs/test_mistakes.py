"""What is wrong with an environment is named, and what is only unusual works."""

import decimal
import fractions
import re
import sys

import gymnasium as gym
import mujoco
import numpy as np
import onnxruntime
import pytest
import torch
from easy_learning import STEPS, learn
from gymnasium import spaces
from helpers import TINY, TINY_FLAGS, checkpoint, train
from report_envs import Aim, OldStep

import lit_dppo
from lit_dppo.envs.copies import EnvCopy
from lit_dppo.envs.explaining import explain
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.errors import install_hint


@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        ("report_envs:Throttle-v0", {}),
        ("report_envs:Throttle-v0", {"low": -np.inf, "high": -30, "centre": -31}),
        ("report_envs:Throttle-v0", {"low": -100, "centre": 0}),
        ("awkward_envs:MixedBounds-v0", {}),
        ("report_envs:UnevenRewards-v0", {}),
    ],
)
@pytest.mark.slow
def test_it_learns(env, kwargs):
    assert lit_dppo.evaluate(learn(env, env_kwargs=kwargs)).mean > -1


def test_a_stored_policy_keeps_its_action_units():
    saved = checkpoint(train("report_envs:Throttle-v0", 64, data=TINY, out="run"))
    assert lit_dppo.load("run").act([0.0])[0] == pytest.approx(6, abs=0.3)
    del saved["architecture"]["shift_half_bounded"]
    torch.save(saved, "run/checkpoints/last.ckpt")
    assert lit_dppo.load(lit_dppo.train(resume="run", steps=128)).act([0.0])[0] == 5


@pytest.mark.slow
def test_a_close_that_raises_is_a_warning(capsys):
    run = learn("report_envs:BadClose-v0", workers=1, eval_every=STEPS)
    assert "close() raised OSError: the simulator has gone already" in capsys.readouterr().err
    assert lit_dppo.evaluate(run).mean > -1


@pytest.mark.parametrize(
    "reward",
    [
        2,
        [2],
        np.full((1, 1), 2),
        np.float16(2),
        torch.tensor([2.0]),
        decimal.Decimal(2),
        fractions.Fraction(2),
    ],
    ids=repr,
)
def test_a_reward_may_be_any_one_number(reward):
    copy = EnvCopy(gym.wrappers.TransformReward(Aim(), lambda _: reward), "Aim")
    copy.reset()
    assert repr(copy.step(np.zeros(1, np.float32)).reward) == "2.0"


@pytest.mark.parametrize("reward", [None, [1, 2], np.zeros(2), {"speed": 1}], ids=repr)
def test_other_rewards_are_refused(reward):
    with pytest.raises(ValueError, match="which is not one number"):
        train(lambda: gym.wrappers.TransformReward(Aim(), lambda _: reward), 64)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("report_envs:OldReset-v0", ["old Gym API", "Shimmy"]),
        ("report_envs:OldReset-v0 --data.wrappers [FlattenObservation]", ["has the shape|old Gym"]),
        ("report_envs:OldStep-v0", ["old Gym API", "Shimmy"]),
        ("report_envs:OldStep", ["old Gym API", "Shimmy"]),
        ("awkward_envs:Turned", [r"\(3, 2\)", r"\(2, 3\)"]),
    ],
)
def test_a_broken_interface_is_named(flags, words, cli):
    trained = cli(f"run --env {flags} --workers 0", 2).err
    checked = cli(f"check --env {flags} --steps 20", 1).out
    for said in (trained, checked):
        assert all(re.search(word, said) for word in words), said


class NoSeed(Aim):
    def reset(self):
        return super().reset()


class NoOptions(Aim):
    def reset(self, seed=None):
        return super().reset(seed=seed)


class BareObservation(Aim):
    def reset(self, **options):
        return super().reset(**options)[0]


@pytest.mark.parametrize("core", [NoSeed, NoOptions, BareObservation, OldStep])
def test_the_old_api_is_recognised_under_wrappers(core):
    env = gym.wrappers.TimeLimit(gym.wrappers.FlattenObservation(core()), 5)
    copy = EnvCopy(env, "Old")
    with pytest.raises(ValueError, match="Old follows the old Gym API"):
        copy.reset(seed=0)
        copy.step(np.zeros(1, np.float32))


def test_an_adapter_of_the_old_api_works_and_keeps_its_own_errors():
    class Adapter(gym.Wrapper):
        def step(self, action):
            observation, reward, done, info = self.env.step(action)
            return observation, reward, done, False, info

    copy = EnvCopy(gym.wrappers.TimeLimit(Adapter(OldStep()), 1), "Adapted")
    copy.reset(seed=0)
    assert copy.step(np.zeros(1, np.float32)).truncated
    copy = EnvCopy(gym.wrappers.TransformReward(Adapter(OldStep()), lambda _: int("x")), "Adapted")
    copy.reset(seed=0)
    with pytest.raises(ValueError, match="invalid literal"):
        copy.step(np.zeros(1, np.float32))


def test_a_class_of_the_old_package_is_refused(monkeypatch):
    old = type("Old", (type("Env", (), {"__module__": "gym.core"}),), {})
    monkeypatch.setitem(gym.registry, "Old-v0", gym.envs.registration.EnvSpec("Old-v0", old))
    for env in ("Old-v0", lambda: old()):
        with pytest.raises(ValueError, match="old Gym API"):
            EnvSpec.of(env).inspect()


def test_a_missing_package_names_our_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygame", None)
    env = gym.make("Pendulum-v1", render_mode="rgb_array")
    env.reset()
    with pytest.raises(gym.error.DependencyNotInstalled) as caught:
        env.render()
    assert explain(caught.value).endswith(f"Our video extra has it. {install_hint('video')}")


def test_advice_on_renderers_follows_the_errors_type_and_hides_nothing(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    said = explain(mujoco.FatalError("no context"))
    assert said.startswith("FatalError: no context") and "apt-get install libegl1" in said
    assert explain(ValueError("my OpenGL shader")) == "ValueError: my OpenGL shader"


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (
            spaces.Dict(a=spaces.Box(0, 1, (2, 3))),
            {"a": np.zeros(6)},
            r"\['a'\] has the shape \(6,\)",
        ),
        (spaces.Dict(a=spaces.Dict(b=spaces.Discrete(2))), {"a": {"c": 0}}, r"\['b'\] is missing"),
        (spaces.MultiBinary([2, 3]), np.zeros((3, 2)), r"\(3, 2\), but its space has \(2, 3\)"),
        (spaces.Tuple([spaces.Discrete(2)] * 2), (0, 1, 0), "has 3 parts, but its space has 2"),
        (spaces.Box(0, 1, (2,)), [0, np.zeros(1)], "entries of unequal shapes"),
        (spaces.Box(0, 1, (3,)), 0.5, r"\(\), but its space has \(3,\)"),
    ],
)
def test_an_observation_that_does_not_fit_is_refused(space, observation, message):
    with pytest.raises(ValueError, match=message):
        Observations(space).encode([observation])


@pytest.mark.slow
def test_dict_entries_are_matched_by_name():
    env = "report_envs:KeyOrder-v0"
    swapped = {"swapped": True}
    run = learn(env)
    score = lit_dppo.evaluate(run)
    assert score.mean > -1 and lit_dppo.evaluate(run, env_kwargs=swapped) == score
    resumed = lit_dppo.train(resume=run, env_kwargs=swapped, steps=STEPS + 160, out="resumed")
    loaded = lit_dppo.PPO.load_from_checkpoint(run / "checkpoints" / "last.ckpt", lr=0)
    tuned = train(env, 64, env_kwargs=swapped, model=loaded, data=TINY)
    assert min(each.mean for each in lit_dppo.evaluate([resumed, tuned])) > -1

    freeze = lit_dppo.FilterFreeze(load_from=run)
    frozen = train(env, 64, env_kwargs=swapped, data=TINY, trainer={"callbacks": [freeze]})
    assert checkpoint(frozen)["filter"]["mean"] == checkpoint(run)["filter"]["mean"][::-1]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"noise": (1,), "goal": (1,)}, r"observation\['target'\] is absent"),
        ({"noise": (1,), "target": (2,)}, r"\['target'\] is a Box of shape \(2,\), not .*\(1,\)"),
    ],
)
def test_other_keys_or_shapes_are_refused_by_name(parts, message):
    other = Aim()
    other.observation_space = spaces.Dict({k: spaces.Box(-1, 1, v) for k, v in parts.items()})
    with pytest.raises(ValueError, match=message):
        lit_dppo.evaluate(train("report_envs:KeyOrder-v0", 64, data=TINY), env=lambda: other)


@pytest.mark.slow
def test_a_scalar_box_is_exported_as_the_manual_says(cli):
    run = train("report_envs:Scalars-v0", 64, data=TINY)
    cli(f"export {run} --to policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    (action,) = session.run(None, {"observation": np.float32([[0.5], [0.1]])})
    np.testing.assert_allclose(action, lit_dppo.load(run).act_batch([0.5, 0.1]), atol=1e-6)
    assert action.shape == (2,)


@pytest.mark.parametrize(
    "error",
    [
        type("PhysicsError", (Exception,), {})("no licence"),
        ValueError("not enough values to unpack (expected 5, got 4)"),
    ],
)
def test_a_users_own_error_is_taken_for_nothing_else(error):
    class Raising(Aim):
        def step(self, action):
            raise error

    with pytest.raises(RuntimeError, match=re.escape(f"{error} (test_mistakes.py, line")):
        train(Raising, 64)


@pytest.mark.slow
def test_a_workers_error_names_the_users_file_and_an_empty_assertion_its_place(cli):
    said = cli(f"run --env awkward_envs:Asserting {TINY_FLAGS} --workers 1", status=1).err
    assert "raised AssertionError (awkward_envs.py, line " in said and "in step)" in said
    assert "AssertionError (awkward_envs.py" in cli("check --env awkward_envs:Asserting", 1).out


@pytest.mark.parametrize(
    ("env", "advice"),
    [
        ("awkward_envs:NeedsOpenCV", 'pip install "gymnasium[other]"`.\n'),
        ("dm_control/walker-walk-v0", "shimmy:dm_control/walker-walk-v0"),
        ("ALE/Pong-v5", "ale_py:ALE/Pong-v5"),
        ("gym_pusht/PushT-v0", "gym_pusht:gym_pusht/PushT-v0"),
    ],
)
def test_what_is_missing_comes_with_the_right_advice(env, advice, cli):
    assert advice in cli(f"run --env {env}", status=2).err
