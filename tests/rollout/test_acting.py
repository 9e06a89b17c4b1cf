"""The ways of acting in evaluation: likeliest, sampled, random and idle."""

import dataclasses

import numpy as np
import pytest
from gymnasium import spaces
from helpers import TINY, job_and_snapshot, train

import lit_dppo
from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.rollout.acting import ActingPolicy
from lit_dppo.rollout.baselines import idle_actions, random_actions
from lit_dppo.rollout.evaluation import Evaluator
from lit_dppo.rollout.messages import Snapshot

MIXED = spaces.Tuple(
    [
        spaces.Box(np.float32([-1, 2, 3, -np.inf]), np.float32([5, 4, 3, np.inf])),
        spaces.MultiDiscrete([3, 2], start=[5, 0]),
    ]
)


def test_idle_is_the_action_nearest_to_zero_and_the_first_allowed_choice():
    actions = Actions(MIXED)
    masks = np.array([[1, 1, 1, 1, 1], [0, 1, 1, 0, 1]], bool)
    values, choices = actions.decode(idle_actions(actions, 2, masks))
    np.testing.assert_allclose(values, [[0, 2, 3, 0]] * 2, atol=1e-9)
    assert choices.tolist() == [[5, 0], [6, 1]]


def test_random_actions_are_uniform_over_what_is_allowed():
    actions = Actions(MIXED)
    masks = np.tile(np.array([1, 0, 1, 1, 1], bool), (2000, 1))
    generators = [np.random.default_rng(0)] * 2000
    values, choices = actions.decode(random_actions(actions, generators, masks))
    np.testing.assert_allclose(values.mean(axis=0), [2, 3, 3, 0], atol=0.1)
    np.testing.assert_allclose(values.std(axis=0), [3**0.5, 3**-0.5, 0, 1], atol=0.1)
    assert set(choices[:, 0]) == {5, 7}
    np.testing.assert_allclose(choices.mean(axis=0), [6, 0.5], atol=0.1)


def test_each_way_of_acting_depends_on_the_seed_and_not_on_the_copies():
    job, snapshot = job_and_snapshot("field_envs:Track-v0")
    policy = ActingPolicy(job.architecture, job.in_numpy)
    means = set()
    for acting in ("likeliest", "sample", "random", "idle"):
        policy.load(dataclasses.replace(snapshot, acting=acting))
        scores = []
        for width in (1, 3):
            episodes = Evaluator(job.spec, job.architecture, width).play(policy, range(5), 100)
            scores.append([episode.score for episode in episodes])
        assert scores[0] == pytest.approx(scores[1], abs=1e-4)
        means.add(np.mean(scores[0]))
    assert len(means) == 4


def test_a_snapshot_saved_without_a_way_of_acting_takes_the_likeliest_actions():
    plain = job_and_snapshot("field_envs:Track-v0")[1].to_plain()
    del plain["acting"]
    assert Snapshot.from_plain(plain).acting == "likeliest"


@pytest.mark.parametrize(
    ("env", "random"), [("field_envs:Track-v0", -6.67), ("tensor_envs:Aim", -9.2)]
)
def test_a_callback_can_play_a_random_policy_and_an_idle_one(env, random):
    means = {}

    class Baselines(lit_dppo.RunCallback):
        def on_run_end(self, run):
            for acting in ("random", "idle"):
                episodes = run.play(range(200), acting=acting)
                means[acting] = np.mean([episode.score for episode in episodes])

    train(env, 64, data=TINY, trainer={"callbacks": [Baselines()]})
    assert means == pytest.approx({"random": random, "idle": -5}, abs=0.6)
