"""Wrappers and environments whose state outlives a reset."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from awkward_envs import FarAim, HighWage, Holder, normalised
from easy_learning import learn
from helpers import TAXI, TINY, checkpoint, logged, train
from report_envs import Aim

import lit_dppo
from lit_dppo.checkpoint.migrations.checkpoints import upgrade_checkpoint
from lit_dppo.envs.spec import EnvSpec

OTHER_OBSERVATIONS = "evaluation sees quite other observations"
FEW_UPDATES = "--model.epochs 1 --model.minibatch_size 1024"


@pytest.mark.parametrize(
    ("env", "wrappers", "score"),
    [
        ("report_envs:Wage-v0", ["NormalizeReward"], 10),
        (lambda: normalised(HighWage()), [], 500),
        (Holder, [], 500),
        (lambda: gym.wrappers.ClipReward(normalised(HighWage()), 0, 3), [], 500),
    ],
)
def test_scores_are_in_the_tasks_own_units(env, wrappers, score, capsys):
    run = train(env, 128, data=TINY | {"wrappers": wrappers}, eval_every=128)
    assert capsys.readouterr().err.count("Bypassing") == 1
    assert set(logged(run, "rollout/return").values()) == {score}
    assert logged(run, "eval/return") == {128: score}
    assert lit_dppo.evaluate(run).mean == score


@pytest.mark.slow
def test_a_policy_learnt_under_normalisers_needs_only_its_file():
    run = learn(lambda: normalised(FarAim()))
    assert lit_dppo.evaluate(run, env=lambda: gym.wrappers.TimeLimit(FarAim(), 10)).mean > -1


def test_a_users_own_squash_is_bypassed_too_and_other_wrappers_are_named():
    class Squash(gym.ObservationWrapper):
        def observation(self, observation):
            return np.tanh(observation)

    class Counting(gym.ObservationWrapper):
        calls = 0

        def observation(self, observation):
            self.calls += 1
            return observation + self.calls

    spec = EnvSpec.of(lambda: Counting(Squash(gym.wrappers.NormalizeObservation(FarAim()))))
    with spec.open() as copy:
        assert copy.reset()[0] == pytest.approx(1001 + copy.env.unwrapped.target)
    assert "limit in Squash:" in (line := spec.inspect().bypass.describe())
    assert "Counting must now cope with raw values" in line


def test_a_frozen_normaliser_and_a_clip_of_raw_values_stay():
    def make():
        env = gym.wrappers.NormalizeObservation(gym.wrappers.ClipReward(HighWage(), 0, 3))
        env.obs_rms.mean[:], env.update_running_mean = 100, False
        return gym.wrappers.NormalizeReward(env)

    with EnvSpec.of(make).open() as copy:
        assert copy.reset()[0] == pytest.approx(-100, abs=1)
        assert copy.step(copy.env.action_space.sample()).reward == 3


def test_a_stored_policy_keeps_the_normaliser_that_it_learnt_through(capsys):
    saved = checkpoint(train(lambda: normalised(Aim()), 64, data=TINY))
    saved["architecture"] |= {"q_critics": 0, "shared_trunk": False}
    saved = upgrade_checkpoint(saved | {"format_version": 1})
    torch.save(saved, "stored.ckpt")
    lit_dppo.evaluate("stored.ckpt")
    assert "has learnt through NormalizeObservation" in capsys.readouterr().err
    assert EnvSpec.of(**saved["env"]).make().env.env.env.update_running_mean


@pytest.mark.parametrize(
    "flags",
    [
        "--env report_envs:Aim-v0 --data.wrappers [awkward_envs.OwnNormaliser]",
        "--env extra_envs:Drifting-v0",
    ],
)
@pytest.mark.slow
def test_other_state_that_outlives_a_reset_is_reported(flags, cli):
    assert "some state outlives a reset" in cli(f"check {flags} --steps 200").out
    said = cli(f"run {flags} --steps 6000 --workers 0 --eval-every 4000 {FEW_UPDATES}").err
    assert said.count(OTHER_OBSERVATIONS) == 1


@pytest.mark.parametrize(
    "env",
    [
        "CartPole-v1",
        "FrozenLake-v1",
        "report_envs:GlobalDice-v0",
        pytest.param("Hopper-v5", marks=pytest.mark.slow),
        pytest.param(TAXI, marks=pytest.mark.slow),
    ],
)
def test_an_ordinary_environment_raises_no_alarm(env, cli):
    assert "no state was seen to outlive a reset" in cli(f"check --env {env} --steps 50").out
    sizes = f"--steps 2048 --data.rollout_steps 32 --eval-every 1 {FEW_UPDATES}"
    said = cli(f"run --env {env} -c /dev/null --workers 0 {sizes}").err
    assert "Warning" not in said
