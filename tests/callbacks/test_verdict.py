"""The verdict that ends a run, and the cause that it names."""

import dataclasses
import shlex
from statistics import fmean

import gymnasium as gym
import numpy as np
import probe_envs  # noqa: F401
import pytest
from easy_learning import learn
from field_envs import Track
from forked import Forked
from helpers import TINY, TINY_FLAGS, summary, train

import lit_dppo
from lit_dppo.callbacks.verdict.actions import ActionUse
from lit_dppo.callbacks.verdict.causes import Figures, likeliest_cause
from lit_dppo.callbacks.verdict.rules import Estimate, Scores
from lit_dppo.data.history import History

SMALL = {"hidden_sizes": [4], "epochs": 1}


@pytest.mark.parametrize(("count", "quantile"), [(3, 4.303), (10, 2.262), (100, 1.984)])
def test_an_interval_is_students(count, quantile):
    scores = np.random.default_rng(count).normal(size=count)
    expected = quantile * scores.std(ddof=1) / count**0.5
    assert Estimate.of(scores.tolist()).error == pytest.approx(expected, rel=0.05)


def test_a_policy_that_is_no_better_seldom_passes_for_one_that_is():
    random = np.random.default_rng(0)

    def share_that_passes(lead):
        draws = (random.normal([[lead], [0], [0]], size=(3, 10)).tolist() for _ in range(200))
        trials = [Scores(*draw) for draw in draws]
        return fmean(bool(each.beats(each.random) and each.beats(each.idle)) for each in trials)

    assert share_that_passes(0) < 0.03 and share_that_passes(2) > 0.9


def test_a_few_tied_episodes_settle_nothing():
    dealt = [1.0, -1.0] * 5
    assert Scores(dealt, random=[-1.0] * 10, idle=dealt).may_beat_baselines


def test_learning_that_was_over_early_still_shows_where_training_scores_single_lives():
    history = History()
    history.add_returns([4.0, 5.0] * 50 + [10.0] * 50_000)
    assert Scores([30.0] * 10, [13.0, 14.0], [14.0, 15.0]).shows_in_training(history)


def test_the_history_has_a_fixed_size_and_keeps_the_trend():
    history = History()
    history.add_returns(range(10_000))
    assert history.episodes == 10_000 and len(history.returns) < 128
    assert history.returns[:2] == [63.5, 191.5]


def figures(returns=None, rewards=(1.0,) * 100, **changes):
    """Of a long run that explores and sees rewards, but whose return stays flat."""
    history = History()
    history.add_returns(np.random.default_rng(0).normal(size=100) if returns is None else returns)
    history.add_rewards(list(rewards), 100_000)
    flat = [0.0, 0.1, -0.1]
    settings = {"log_std_init", "bounds_weight", "recurrent"}
    use = ActionUse(exploration=0.3, low=-1, high=1, reach=0.5)
    usual = Figures(Scores(flat, flat[::-1], flat), history, 100_000, 600, 1e-3, 0.0, use, settings)
    return dataclasses.replace(usual, **changes)


IDLE_IS_BETTER = Scores([0.0, 0.1], random=[-50.0, -50.1], idle=[0.0, 0.1])


@pytest.mark.parametrize(
    ("given", "cause", "flag"),
    [
        (figures(), "needs_memory", "--model.recurrent true"),
        (figures(rewards=[0.0] * 99 + [1.0], returns=[0.0] * 99), "rare_rewards", "--model."),
        (figures(returns=np.arange(99.0)), "still_improving", "--steps 400000"),
        (figures(actions=ActionUse(0.001)), "exploration_collapsed", "--model.log_std_init"),
        (figures(actions=ActionUse(0.3, 1.0)), "stuck_at_bounds", "--model.bounds_weight"),
        (
            figures(scores=IDLE_IS_BETTER, actions=ActionUse(0.3, 0, -1, 1, 0.01, True)),
            "wide_bounds",
            "lit_dppo.LimitActions",
        ),
        (figures(lr=0), "tiny_learning_rate", "--model.lr"),
        (figures(updates=5), "too_short", "--steps"),
        (figures(returns=[-40.0] * 99, scores=IDLE_IS_BETTER), "too_short", "--steps"),
        (figures(returns=[-10.0] * 99, scores=IDLE_IS_BETTER), "needs_memory", "--model."),
        (figures(scores=Scores([4.0, 4.1], [0.0, 0.1], [9.0, 9.1])), "too_short", "--steps"),
    ],
)
def test_each_cause_follows_from_its_figures(given, cause, flag):
    found = likeliest_cause(given)
    assert found.name == cause and flag in found.advice


@pytest.mark.slow
def test_a_run_that_has_learnt_says_so_beside_its_baselines(capsys):
    run = learn("field_envs:Track-v0", eval_every=1600)
    result = summary(run)
    assert (result["verdict"], result["cause"], result["threshold"]) == ("learnt", None, None)
    assert result["policy_return"] == pytest.approx(lit_dppo.evaluate(run).mean, abs=0.4)
    assert result["idle_return"] == pytest.approx(-5, abs=0.8)
    assert result["random_return"] == pytest.approx(-20 / 3, abs=1.2)
    assert "\n".join(result["verdict_lines"]) in capsys.readouterr().err
    lit_dppo.train(resume=run)  # it has no steps left
    assert summary(run)["verdict_lines"] == result["verdict_lines"]


@pytest.mark.parametrize(("threshold", "verdict"), [(4, "solved"), (6, "not_learnt")])
def test_the_threshold_decides_what_is_solved(threshold, verdict):
    def make():
        return gym.make(dataclasses.replace(gym.spec("Endless-v0"), reward_threshold=threshold))

    result = summary(train(make, 64, data=TINY, model=SMALL, eval_every=None))
    assert (result["verdict"], result["threshold"]) == (verdict, threshold)
    assert (result["status"], result["random_return"]) == ("finished", 5)


def test_without_evaluation_no_episode_is_played():
    result = summary(train("field_envs:Track-v0", 64, data=TINY, model=SMALL))
    assert (result["verdict"], result["random_return"]) == ("unknown", None)


def test_a_baseline_that_crashes_the_environment_leaves_the_run_whole():
    class Fragile(Track):
        def pay(self, action):
            assert action[0] != 0
            return super().pay(action)

    result = summary(train(Fragile, 64, data=TINY, model=SMALL, eval_every=None))
    assert (result["status"], result["worker_restarts"]) == ("finished", 0)
    assert result["idle_return"] is None and result["random_return"] < -4


@pytest.mark.slow
def test_ranks_share_the_episodes_and_reach_one_verdict():
    flags = f"--env field_envs:Track-v0 {TINY_FLAGS} --eval-every 64 --steps 64 --model.lr 0"
    said = Forked(f"run {flags} --devices 2 --workers 0 --out run").finish()
    assert said.count("Verdict:") == 1 and summary("run")["cause"] == "tiny_learning_rate"


@pytest.mark.long
def test_wide_bounds_are_named_and_the_advice_works(cli):
    line = "run --env field_envs:WideBounds-v0 --steps 60000 --workers 0"
    cli(f"{line} --out wide")
    result = summary("wide")
    assert result["cause"] == "wide_bounds"
    # The policy wanders, and an evaluation may catch it where it does beat doing nothing.
    assert result["verdict"] != "learnt" or lit_dppo.evaluate("wide", episodes=200).mean > -5
    flag = result["verdict_lines"][-1].partition("as with ")[2]
    cli(f"{line} {shlex.join(shlex.split(flag))} --out narrow")
    assert summary("narrow")["verdict"] == "learnt" and lit_dppo.evaluate("narrow").mean > -1.5


@pytest.mark.long
def test_a_car_that_never_finds_the_flag_has_not_learnt(cli):
    car = "--env MountainCarContinuous-v0 --model.novelty_weight 0"
    cli(f"run {car} --steps 1e5 --workers 0 --out car")
    result = summary("car")
    assert (result["verdict"], result["cause"]) == ("not_learnt", "rare_rewards")
    assert (result["threshold"], result["idle_return"]) == (90, 0)
