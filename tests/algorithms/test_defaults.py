"""What PPO does where the user has said nothing."""

import dataclasses
import shutil

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit, TransformReward
from helpers import ROOT, TINY, assert_same_result, checkpoint, job_and_snapshot, logged, train
from probe_envs import Probe

import lit_dppo
from lit_dppo.rollout.cuts import EpisodeCuts


@pytest.mark.slow
def test_a_categorical_policys_rate_only_falls_unless_you_ask():
    unasked, asked = (
        train("CartPole-v1", 1280, config="/dev/null", model=model, data=TINY)
        for model in ({}, {"adaptive_kl": 10, "max_lr_factor": 5})
    )
    assert max(logged(unasked, "train/lr").values()) == pytest.approx(1.5e-3)
    assert max(logged(asked, "train/lr").values()) > 2e-3


@pytest.mark.parametrize(("given", "most"), [({}, 2), ({"max_lr_factor": 1.3}, 1.3)])
def test_the_adaptive_rate_has_a_limit(given, most):
    run = train("Pendulum-v1", 384, model={"adaptive_kl": 10} | given, data=TINY)
    assert checkpoint(run)["learner"]["lr_factor"] == most


@pytest.mark.parametrize(("shortest", "shares"), [(1, [0, 0.5]), (512, [0, 0.25])])
def test_returns_follow_the_growing_horizon(shortest, shares, monkeypatch):
    class Watching(lit_dppo.PPO):
        def loss(self, batch):
            network = self.network
            returns.append((batch.returns * network.value_std + network.value_mean).max().item())
            return super().loss(batch)

    class TwoSteps(Probe):
        def outcome(self, action):
            return 1.0, self.t == 2

    monkeypatch.setattr("lit_dppo.algorithms.ppo._HORIZON_STEPS", shortest)
    returns = []
    model = Watching(gamma=0.5, final_gamma=0.9, gae_lambda=1, epochs=1)
    train(TwoSteps, 128, model=model, data=TINY)
    assert returns == pytest.approx([1 + 0.5 + 0.4 * share for share in shares], abs=1e-5)


def test_a_constant_in_the_rewards_changes_nothing_while_the_horizon_grows(monkeypatch):
    def shifted(constant):
        return lambda: TransformReward(gym.make("Pendulum-v1"), lambda reward: reward + constant)

    monkeypatch.setattr("lit_dppo.algorithms.ppo._HORIZON_STEPS", 1)
    runs = [train(shifted(c), 256, model={"optimizer": "adam"}, data=TINY) for c in (0, 1000)]
    assert_same_result(*runs, tolerance=1e-3)


@pytest.mark.parametrize(
    ("decay", "shares"), [(False, [1] * 4), (True, [1, 15 / 16, 0.75, 7 / 16])]
)
def test_the_entropy_bonus_decays(decay, shares):
    class Watching(lit_dppo.PPO):
        def policy_loss(self, log_probs, batch):
            return 0 * log_probs.sum()

        def before_update(self):
            weights.append(-self.network.actor.distribution.log_std.grad.item())
            super().before_update()

    weights = []
    model = Watching(entropy_weight=0.1, entropy_decay=decay, epochs=1)
    train("Pendulum-v1", 256, model=model, data=TINY)
    assert weights == pytest.approx([0.1 * share for share in shares])


def test_only_unbounded_activations_get_a_layer_norm():
    models = [{}, {"activation": "tanh"}, {"layer_norm": False}]
    assert [lit_dppo.PPO(**given).settings.layer_norm for given in models] == [True, False, False]


def test_staggered_episodes_end_in_turn_and_only_whole_ones_are_logged():
    class Watching(lit_dppo.PPO):
        def minibatches(self, rollout):
            ends.extend(rollout.segment.truncated.sum(axis=1))
            return super().minibatches(rollout)

    ends, data = [], {"num_envs": 4, "rollout_steps": 4, "env_kwargs": {"max_episode_steps": 8}}
    run = train("probe_envs:Endless-v0", 64, model=Watching(), data=data)
    assert ends == [0, 1, 0, 1, 0, 0, 1, 1] * 2
    assert set(logged(run, "rollout/return").values()) == {8}


def test_every_second_copy_plays_short_episodes_which_count_for_nothing():
    class Winning(Probe):
        """Copies 1 and 3 would succeed at once, if they counted."""

        def __init__(self, index):
            self.wins = index % 2 == 1

        def outcome(self, action):
            return 1.0, self.wins and self.t == 3

        def info(self):
            return {"is_success": self.wins}

    data = {"num_envs": 4, "rollout_steps": 250, "index_kwarg": "index"}
    run = train(lambda index: TimeLimit(Winning(index), 500), 4000, data=data)
    assert set(logged(run, "rollout/return").values()) == {500}
    assert set(logged(run, "info/is_success").values()) == {0}


@pytest.mark.parametrize(
    ("env", "lengths"),
    [("Hopper-v5", [np.inf, 200]), ("Pendulum-v1", [np.inf] * 2), ("Acrobot-v1", [np.inf] * 2)],
)
def test_only_long_episodes_of_continuous_actions_are_shortened(env, lengths):
    job = dataclasses.replace(job_and_snapshot(env)[0], staggers=True)
    assert EpisodeCuts(job, None, np.zeros(2)).lengths(np.ones(2)).tolist() == lengths


@pytest.mark.parametrize(
    ("seconds", "falls", "short"),
    [
        (0.02, True, {250}),  # 5 s
        (0.1, True, {100}),  # a tenth of the limit
        (None, True, {200}),
        (0.1, False, set()),
    ],
)
def test_sac_plays_short_episodes_once_one_has_terminated(seconds, falls, short):
    class Watching(lit_dppo.SAC):
        def minibatches(self, rollout):
            cuts.append(rollout.segment.truncated)
            return super().minibatches(rollout)

    class FallsOnce(Probe):
        dt = seconds
        steps = 0

        def outcome(self, action):
            self.steps += 1
            return 1.0, falls and self.steps == 1

    def limited():
        return gym.make(
            gym.envs.registration.EnvSpec("Falls-v0", FallsOnce, max_episode_steps=1000)
        )

    cuts = []
    train(limited, 4 * 528, model=Watching(warmup_steps=10_000))
    lengths = [set(np.diff(np.flatnonzero(copy)).tolist()) for copy in np.concatenate(cuts).T]
    assert lengths == [set(), short, short, short]


def test_a_finished_run_with_overlap_goes_on_as_if_its_budget_had_been_larger():
    options = {"data": TINY, "model": {"lr_schedule": "constant"}}
    whole, half = (train("Pendulum-v1", steps, **options) for steps in (256, 128))
    assert_same_result(whole, lit_dppo.train(resume=half, steps=256))


class OwnLimit(Probe):
    """Truncates its episodes itself, as dm_control's tasks do."""

    def step(self, action):
        observation, reward, _, _, info = super().step(action)
        return observation, reward, False, self.t == 500, info


def test_a_time_limit_that_is_not_declared_is_found_and_shared_out():
    class Watching(lit_dppo.PPO):
        def minibatches(self, rollout):
            cuts.append(rollout.segment.truncated)
            return super().minibatches(rollout)

    cuts = []
    data = {"num_envs": 4, "rollout_steps": 120}
    run = train(OwnLimit, 4 * 1440, model=Watching(epochs=1), data=data)
    ends = [np.flatnonzero(copy) + 1 for copy in np.concatenate(cuts).T]
    lengths = [np.diff(copy, prepend=0).tolist()[:4] for copy in ends]
    assert lengths == [[500, 500], [500, 39, 100, 100], [500, 382, 500], [500, 15, 100, 100]]
    assert set(logged(run, "rollout/return").values()) == {500}


def test_a_time_limit_that_was_found_outlasts_a_resume():
    data = {"num_envs": 4, "rollout_steps": 130}
    options = {"data": data, "model": {"epochs": 1, "lr_schedule": "constant"}}
    whole, half = (train(OwnLimit, 4 * steps, **options) for steps in (1040, 520))
    assert_same_result(whole, lit_dppo.train(resume=half, steps=4 * 1040))


def test_a_config_from_before_layer_norm_still_fits_its_checkpoint(cli):
    shutil.copytree(ROOT / "tests" / "fixtures" / "format_1_runs" / "recurrent_beta", "old")
    cli("run --config old/config.yaml --init-from old --steps 1 --out new")
    assert checkpoint("new")["hyper_parameters"]["layer_norm"] is False


@pytest.mark.long
def test_it_keeps_exploring_while_every_step_costs_the_same():
    """Without the layer norm, it learns to hang still and scores -500."""
    run = train("Acrobot-v1", 100_000, seed=1)
    assert lit_dppo.evaluate(run)["mean"] > -250
