"""PPO's bonus for unusual observations: when it is paid, and for what."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import assert_same_result, checkpoint, train

import lit_dppo
from lit_dppo.analysis.curves import read_scalars

DATA = {"num_envs": 4, "rollout_steps": 16, "overlap": False}
SMALL = {"hidden_sizes": [8], "optimizer": "adam", "epochs": 1}
REWARDS = {
    "nothing": lambda position, action: 0.0,
    "time": lambda position, action: -1.0,
    "effort": lambda position, action: 7 - 0.1 * action**2 - abs(action),
    "faint": lambda position, action: 0.01 * position - action**2,
    "distance": lambda position, action: -abs(position),
}


class Walk(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Box(-2, 2, (1,))

    def __init__(self, pays, ends=False):
        self.pays = pays
        self.ends = ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 0.0
        return np.zeros(1, "f"), {}

    def step(self, action):
        self.position += action.item()
        reward = REWARDS[self.pays](self.position, action.item())
        is_over = self.ends and abs(self.position) > 1
        return np.array([self.position], "f"), reward, is_over, False, {}


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("lit_dppo.algorithms.novelty.PATIENCE_STEPS", 128)


def rollouts_of(steps, weight=3, **kwargs):
    class Watching(lit_dppo.PPO):
        def _samples(self, rollout):
            seen.append(rollout)
            return super()._samples(rollout)

    seen = []
    train(Walk, steps, env_kwargs=kwargs, model=Watching(novelty_weight=weight, **SMALL), data=DATA)
    return seen


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize(
    ("options", "is_paid"),
    [
        ({"pays": "nothing"}, True),
        ({"pays": "time"}, True),
        ({"pays": "effort"}, True),
        ({"pays": "nothing", "ends": True}, True),
        ({"pays": "time", "ends": True}, False),
        ({"pays": "faint"}, False),
        ({"pays": "distance"}, False),
        ({"pays": "nothing", "weight": 0}, False),
    ],
)
def test_it_is_paid_without_a_signal_from_its_patience_to_the_middle_of_the_run(options, is_paid):
    paid = [rollout.extra_rewards is not None for rollout in rollouts_of(512, **options)]
    assert paid == [False, False, is_paid, is_paid, False, False, False, False]


@pytest.mark.usefixtures("impatient")
def test_it_is_the_standardised_distance_from_the_mean_in_the_rewards_deviations():
    rollout = rollouts_of(512, weight=2, pays="effort")[2]
    positions = rollout.segment.observations["observation"].numpy()
    distances = np.abs(rollout.filter(positions))[..., 0]
    expected = 2 * rollout.segment.rewards.numpy().std() * (distances - distances.mean())
    np.testing.assert_allclose(rollout.extra_rewards, expected / distances.std(), atol=1e-4)


@pytest.mark.usefixtures("impatient")
def test_a_resume_keeps_its_count_and_scores_leave_it_out():
    class Stop(lit_dppo.RunCallback):
        def on_iteration_end(self, run):
            if run.progress.iteration == 2 and not run.resumed:
                run.stop()

    kwargs = {"env_kwargs": {"pays": "time"}, "model": SMALL, "data": DATA | {"episode_steps": 4}}
    whole = train(Walk, 512, **kwargs)
    part = train(Walk, 512, trainer={"callbacks": [Stop()]}, **kwargs)
    assert checkpoint(part)["learner"]["novelty"]["steps_without_signal"] == 128
    assert_same_result(whole, lit_dppo.train(Walk, resume=part))
    scalars = read_scalars(whole)
    assert max(scalars["train/novelty_bonus"].values()) > 0
    assert scalars["rollout/return"][512] == pytest.approx(-scalars["rollout/length"][512])


@pytest.mark.long
def test_the_defaults_find_the_hilltop_although_effort_costs():
    run = train("MountainCarContinuous-v0", 150_000, seed=1)
    assert lit_dppo.evaluate(run)["mean"] > 85
