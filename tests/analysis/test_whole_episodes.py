"""A score is of whole episodes, and of whole games where lives split them."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from field_envs import EpisodePerLife, ThreeLives, Track, make_lives
from helpers import TINY, TINY_SAC, TINY_TD3, logged, train

import lit_dppo
from lit_dppo.analysis.curves import read_scalars
from lit_dppo.rollout import evaluation, messages
from lit_dppo.runtime import rollouts

SMALL = {"hidden_sizes": [4], "epochs": 1}


class Hearts(ThreeLives):
    """Says nothing of its lives in `info`. Each game has a bonus, which its seed decides."""

    def reset(self, **options):
        observation, _ = super().reset(**options)
        self.bonus = self.np_random.integers(1000)
        self.hearts = 3
        return observation, {}

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        self.hearts = info["lives"]
        return observation, reward + terminated * self.bonus, terminated, truncated, {}


class EndOnLostHeart(gym.Wrapper):
    is_over = True

    def reset(self, **options):
        if self.is_over:
            self.observation, _ = self.unwrapped.reset(**options)
        self.is_over = False
        return self.observation, {}

    def step(self, action):
        hearts = self.unwrapped.hearts
        self.observation, reward, self.is_over, _, info = self.env.step(action)
        return self.observation, reward, self.unwrapped.hearts < hearts, False, info


class OwnLives(ThreeLives):
    """Splits its game itself, as EnvPool's Atari does."""

    steps = 15

    def reset(self, **options):
        if self.steps == 15:
            return super().reset(**options)
        return np.float32([1]), {"lives": 3 - self.steps // 5}

    def step(self, action):
        observation, reward, _, _, info = super().step(action)
        return observation, reward, self.steps % 5 == 0, False, info


class SuddenDeath(gym.Wrapper):
    """An ordinary episode, which ends with lives left."""

    def step(self, action):
        observation, reward, _, _, info = self.env.step(action)
        return observation, reward, info["lives"] < 3, False, info


class OwnSuddenDeath(OwnLives):
    reset = ThreeLives.reset


def batch(kind, mode, num_envs):
    return kind([make_lives] * num_envs, autoreset_mode=mode)


def batched(kind, mode):
    return lambda num_envs: batch(kind, mode, num_envs)


@pytest.fixture(scope="module")
def lives_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("lives") / "run"
    return train("field_envs:Lives-v0", 128, data=TINY, model=SMALL, eval_every=64, out=out)


def test_lives_are_scored_as_whole_games(lives_run):
    assert logged(lives_run, "eval/return") == {64: 30, 128: 30}
    score = lit_dppo.evaluate(lives_run, episodes=4)
    assert (score.returns, score.lengths) == ([30] * 4, [15] * 4)


@pytest.mark.parametrize(
    ("env", "score"),
    [
        (lambda: EpisodePerLife(ThreeLives()), 30),
        (lambda: gym.wrappers.TimeLimit(make_lives(), 6), 30),  # a limit on each life
        (lambda: EpisodePerLife(gym.wrappers.TimeLimit(ThreeLives(), 12)), 21),
        (OwnLives, 30),
        (batched(gym.vector.SyncVectorEnv, "NextStep"), 30),
        (batched(gym.vector.SyncVectorEnv, "SameStep"), 30),
        pytest.param(batched(gym.vector.AsyncVectorEnv, "NextStep"), 30, marks=pytest.mark.slow),
        pytest.param(batched(gym.vector.AsyncVectorEnv, "SameStep"), 30, marks=pytest.mark.slow),
        (ThreeLives, 30),
        (lambda: SuddenDeath(ThreeLives()), 5),
        (OwnSuddenDeath, 5),
    ],
)
def test_a_game_goes_on_only_where_a_reset_does_not_restart_it(lives_run, env, score):
    assert lit_dppo.evaluate(lives_run, env=env, episodes=3).returns == [score] * 3


def test_lives_need_no_name_and_each_game_has_its_seed(lives_run):
    score = functools.partial(lit_dppo.evaluate, lives_run, episodes=4)
    whole = score(env=Hearts).returns
    assert score(env=lambda: EndOnLostHeart(Hearts())).returns == whole and len(set(whole)) == 4


@pytest.mark.parametrize("env", [make_lives, OwnLives])
def test_a_game_that_was_cut_off_does_not_leak_into_the_next(lives_run, env):
    assert lit_dppo.evaluate(lives_run, env=env, episodes=3, max_steps=7).returns == [9] * 3


@pytest.mark.slow
def test_a_long_episode_with_no_time_limit_is_played_to_its_end():
    trainer = {"callbacks": [lit_dppo.Evaluation(episodes=2)]}
    options = {"data": TINY, "model": SMALL, "trainer": trainer, "eval_every": None}
    run = train("field_envs:LongWait-v0", 64, **options)
    assert (logged(run, "eval/return"), logged(run, "eval/length")) == ({64: 1}, {64: 3000})
    assert lit_dppo.evaluate(run, episodes=1).mean == 1


class Endless(Track):
    steps_in_all = 0

    def step(self, action):
        Endless.steps_in_all += 1
        return self.observe(), 2.0, False, False, {}


def test_an_endless_environment_has_no_score_and_is_waited_for_once(cli, evaluate, monkeypatch):
    monkeypatch.setattr(rollouts, "ENDLESS_EPISODE_STEPS", 1000)
    for module in (messages, evaluation):
        monkeypatch.setattr(module, "LONGEST_EPISODE_STEPS", 1000)
    for module in (evaluation, rollouts):
        monkeypatch.setattr(module, "SAMPLE_STEPS", 10)
    monkeypatch.setattr(Endless, "steps_in_all", 0)
    run = train(Endless, 192, data=TINY, model=SMALL, eval_every=64)
    assert 1000 < Endless.steps_in_all < 2000
    scalars = read_scalars(run)
    assert scalars["eval/reward_per_step"] == {64: 2, 128: 2, 192: 2}
    assert not {"eval/return", "eval/final_return"} & scalars.keys()

    score = evaluate(run, "--episodes 2")
    assert (score["mean"], score["returns"], score["reward_per_step"]) == (None, [None] * 2, 2)
    assert "no score" in cli(f"evaluate {run}").out
    assert "14.00 +- 0.00 over the first 7 steps" in cli(f"evaluate {run} --max-steps 7").out


@pytest.mark.parametrize("model", [SMALL, TINY_SAC])
def test_sampled_actions_score_differently_and_repeat_for_a_seed(model, evaluate):
    run = train("field_envs:Track-v0", 64, data=TINY, model=model)
    sampled = lit_dppo.evaluate(run, episodes=50, sample=True)
    assert sampled == evaluate(run, "--episodes 50 --sample")
    assert not set(sampled.returns) & set(lit_dppo.evaluate(run, episodes=50).returns)


def test_a_deterministic_policy_cannot_be_sampled(cli):
    run = train("field_envs:Track-v0", 64, data=TINY, model=TINY_TD3 | {"class_path": "TD3"})
    assert "--sample cannot be used" in cli(f"evaluate {run} --sample", status=2).err
