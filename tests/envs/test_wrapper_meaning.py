"""Bypassing a normaliser never changes what another wrapper means."""

import tempfile

import gymnasium as gym
import numpy as np
import pytest
from easy_learning import MODEL
from field_envs import Cost, FarTrack, Salary
from gymnasium import wrappers
from helpers import TINY, logged, train

import lit_dppo
from lit_dppo.envs.spec import EnvSpec

BATCHES = [
    gym.vector.SyncVectorEnv,
    pytest.param(gym.vector.AsyncVectorEnv, marks=pytest.mark.slow),
]


def with_rewards(function):
    return lambda: wrappers.TransformReward(wrappers.NormalizeReward(Salary()), function)


def with_observations(function):
    def make():
        env = wrappers.NormalizeObservation(FarTrack())
        return wrappers.TransformObservation(env, function, env.observation_space)

    return make


def first_step(make):
    with EnvSpec.of(make).open() as copy:
        copy.reset(seed=0)
        return copy.step(np.float32([0]))


class OwnStep(gym.Wrapper):
    """Changes what `step` gives, and keeps a log."""

    def __init__(self, env, change):
        super().__init__(wrappers.NormalizeReward(wrappers.NormalizeObservation(env)))
        self.change = change
        self.log = tempfile.TemporaryFile("w")  # noqa: SIM115

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.log.write(f"{reward}\n")
        return *self.change(self, observation, reward, terminated), terminated, truncated, info


@pytest.mark.parametrize(
    "change",
    [
        lambda env, seen, reward, ended: (np.clip(seen, -10, 10), reward),
        lambda env, seen, reward, ended: (seen, reward - 10 * ended),
        lambda env, seen, reward, ended: (seen + env.np_random.normal(0, 0.05), reward),
        lambda env, seen, reward, ended: (seen, reward + env.unwrapped.pay([0])),
    ],
)
def test_a_step_of_your_own_that_depends_on_the_units_is_refused(change):
    with pytest.raises(ValueError, match="OwnStep works on"):
        first_step(lambda: OwnStep(FarTrack(), change))


def test_a_step_that_passes_values_on_is_kept_and_so_is_a_clip_of_rewards_that_it_makes():
    def make(change):
        return wrappers.ClipReward(OwnStep(Salary(), change), -1, 1)

    assert first_step(lambda: make(lambda env, seen, reward, ended: (seen, reward))).reward > 90
    assert first_step(lambda: make(lambda env, seen, reward, ended: (seen, 100))).reward == 1


def test_a_wrapper_that_limits_and_turns_the_sign_is_refused_by_name(cli):
    assert "CostToReward" in cli("run --env field_envs:Costs-v0 --workers 0", status=2).err


@pytest.mark.parametrize(
    ("function", "factor"),
    [
        (lambda reward: np.clip(reward, -10, 10), 1),
        (np.tanh, 1),
        (lambda reward: -reward, -1),
        (lambda reward: 0.1 * reward, 0.1),
    ],
)
def test_a_pure_limit_is_dropped_and_a_factor_is_kept(function, factor):
    raw = first_step(Salary).reward
    assert first_step(with_rewards(function)).reward == pytest.approx(factor * raw)


@pytest.mark.parametrize(
    "make",
    [
        with_rewards(lambda reward: np.clip(-reward, -10, 10)),
        with_rewards(lambda reward: np.clip(reward, -10, 10) - 1),
        with_rewards(lambda reward: reward + 1),
        with_observations(lambda seen: np.clip(-seen, -10, 10)),
        with_observations(lambda seen: np.float32(seen > 0)),
    ],
)
def test_what_would_mean_something_else_for_raw_values_is_refused(make):
    with pytest.raises(ValueError, match=r"Transform.* works on .* from Normalize"):
        first_step(make)


def test_without_a_normaliser_every_wrapper_stays():
    def make():
        return wrappers.TransformReward(Cost(), lambda cost: np.clip(-cost, -0.01, 0))

    assert first_step(make).reward == -0.01


def test_a_clip_inside_the_normaliser_stays_in_every_copy():
    run = train("field_envs:clipped_inside", 60, data=TINY)
    assert logged(run, "rollout/return") == {60: 10}


@pytest.mark.parametrize("batch", BATCHES)
def test_each_copy_is_treated_as_a_single_environment_is(batch):
    def limited(num_envs):
        return batch([with_rewards(np.tanh)] * num_envs)

    def turned(num_envs):
        return batch([with_rewards(lambda reward: np.tanh(-reward))] * num_envs)

    [score] = logged(train(limited, 60, data=TINY), "rollout/return").values()
    assert 980 < score < 1000
    with pytest.raises(ValueError, match="TransformReward"):
        train(turned, 60, data=TINY)


@pytest.mark.slow
def test_a_policy_that_learnt_behind_normalisers_in_other_processes_takes_raw_observations():
    data = {"num_envs": 2, "rollout_steps": 80}
    run = train("field_envs:normalized_in_processes", 3200, data=data, model=MODEL)
    actions = lit_dppo.load(run).act_batch([[58.0], [42.0]])
    assert actions.ravel() == pytest.approx([0.8, -0.8], abs=0.25)
