"""Real learning, on environments whose answers are known."""

import sys

import gymnasium as gym
import numpy as np
import pytest
from helpers import checkpoint, command, logged, summary, train
from probe_envs import vector

import lit_dppo

# Short rollouts and small networks, so that a few thousand steps are enough.
SHORT = {"num_envs": 8, "rollout_steps": 16}
FAST = {"hidden_sizes": [16, 16], "lr": 0.01}
FAST_REPLAY = {"minibatch_size": 64, "warmup_steps": 128, "tau": 0.1}
# A deterministic actor that learns as fast as its critic gets stuck where tanh has no gradient.
SLOW_ACTOR = {"warmup_steps": 512, "lr": 1e-3, "critic_lr": 0.01}


def learn(probe, steps, data=None, **model):
    run = train(f"probe_envs:{probe}-v0", steps, model=FAST | model, data=SHORT | (data or {}))
    return run, lit_dppo.load(run)


@pytest.mark.parametrize(
    ("model", "steps"),
    [
        ({"class_path": "PPO"}, 6000),
        ({"class_path": "A2C"}, 12_000),
        ({"class_path": "DDPG", "n_step": 3, **FAST_REPLAY}, 700),
        ({"class_path": "TD3", **FAST_REPLAY}, 1200),
        ({"class_path": "SAC", **FAST_REPLAY}, 700),
    ],
)
@pytest.mark.slow
def test_a_time_limit_is_not_terminal(model, steps):
    run, policy = learn("Endless", steps, gamma=0.9, **model)
    assert policy.value(vector(0)) == pytest.approx(10, abs=0.3)
    assert set(logged(run, "rollout/return").values()) == {5}


def test_a_termination_is_terminal():
    _, policy = learn("Countdown", 3000, gamma=0.9)
    assert policy.value(vector(0)) == pytest.approx(4.095, abs=0.3)


@pytest.mark.slow
def test_the_final_observation_is_copied_before_the_reset():
    _, policy = learn("ReusedArray", 6000, gamma=0.9)
    assert [policy.value(vector(seen)) for seen in (0, 1)] == pytest.approx([9, 10], abs=0.3)


def test_values_are_shaped_and_logged_returns_are_raw():
    run, policy = learn("Endless", 2000, {"reward_scale": 3, "timeout_reward": -2}, gamma=0)
    assert policy.value(vector(0)) == pytest.approx((4 * 3 - 2) / 5, abs=0.2)
    assert summary(run)["return_mean"] == 5


@pytest.mark.slow
def test_the_checkpoint_alone_carries_the_filter():
    run = train("probe_envs:FarFromZero-v0", 4000, model=FAST, data=SHORT, eval_every=1000)
    assert checkpoint(run)["filter"]["count"] == summary(run)["env_steps"]  # evaluation added none
    (run / "checkpoints" / "last.ckpt").rename("alone.ckpt")
    script = (
        "import lit_dppo; p = lit_dppo.load('alone.ckpt'); print(*p.act([1001]), *p.act([999]))"
    )
    printed = command("", program=[sys.executable, "-c", script], PYTHONPATH="")
    assert list(map(float, printed.split())) == pytest.approx([0.5, -0.5], abs=0.1)


def assert_finds_the_lopsided_target(policy):
    action = policy.act(vector(0))  # the probe refuses any action outside its bounds
    np.testing.assert_array_less(np.abs(action - [0.2, -50]), [0.05, 20])


@pytest.mark.parametrize("distribution", ["gaussian", "bounded_gaussian", "beta"])
@pytest.mark.parametrize(("algorithm", "steps"), [("PPO", 6000), ("A2C", 16_000)])
@pytest.mark.slow
def test_actions_are_scaled_to_their_own_bounds(algorithm, steps, distribution):
    model = {"class_path": algorithm, "distribution": distribution}
    assert_finds_the_lopsided_target(learn("LopsidedBounds", steps, **model)[1])


@pytest.mark.parametrize(
    ("steps", "model"),
    [
        (1400, {"class_path": "DDPG", **SLOW_ACTOR}),
        (1800, {"class_path": "TD3", **SLOW_ACTOR}),
        (700, {"class_path": "SAC"}),
    ],
)
@pytest.mark.slow
def test_replayed_actions_are_scaled_to_their_own_bounds(steps, model):
    model = FAST_REPLAY | {"hidden_sizes": [32, 32], "activation": "silu"} | model
    assert_finds_the_lopsided_target(learn("LopsidedSmooth", steps, **model)[1])


@pytest.mark.parametrize(("algorithm", "steps"), [("PPO", 6000), ("A2C", 12_000)])
@pytest.mark.slow
def test_a_recurrent_policy_remembers(algorithm, steps, evaluate):
    run, policy = learn("Recall", steps, class_path=algorithm, recurrent=True, recurrent_size=16)
    assert evaluate(run, "--episodes 50")["mean"] == 1

    def episode(cue):
        policy.reset()
        return [policy.act(vector(seen))[0] for seen in (cue, 0, 0, 0, 0, 0)]

    first = episode(1)
    assert episode(-1)[-1] < 0 < first[-1]
    assert episode(1) == first


@pytest.mark.slow
def test_a_policy_without_memory_cannot(evaluate):
    assert abs(evaluate(learn("Recall", 6000)[0], "--episodes 400")["mean"]) < 0.2


@pytest.mark.slow
def test_only_the_critic_reads_the_secret():
    run, policy = learn(
        "Privileged", 5120, {"rollout_steps": 128}, minibatch_size=64, actor_keys=["sensor"]
    )
    for secret in (-0.7, 0.4):
        observation = {"sensor": vector(0, 0), "secret": vector(secret)}
        assert policy.value(observation) == pytest.approx(secret, abs=0.1)
        assert policy.act(observation) == policy.act({"sensor": vector(0, 0)})
    assert list(logged(run, "info/is_success").values()) == pytest.approx([0.5] * 5, abs=0.07)
    assert list(logged(run, "info/reward_secret").values()) == pytest.approx([0] * 5, abs=0.08)


def test_discrete_spaces_that_do_not_start_at_zero():
    _, policy = learn("OffsetChoice", 2000)
    assert [policy.act(shown) for shown in (10, 11, 12)] == [-1, 0, 1]


@pytest.mark.parametrize("encoder", ["conv1d", "extra_models.Encoder"])
@pytest.mark.slow
def test_an_encoder_learns_in_worker_processes(encoder):
    model = FAST | {"encoder": encoder}
    run = train("probe_envs:FarFromZero-v0", 3000, model=model, data=SHORT, workers=1)
    policy = lit_dppo.load(run)
    assert [*policy.act([1001]), *policy.act([999])] == pytest.approx([0.5, -0.5], abs=0.15)


@pytest.mark.parametrize(
    ("config", "steps", "bar"),
    [("dppo_gaussian", None, 950), ("Pendulum-v1_td3", 9000, -200), ("ddpg_apex", 9000, -200)],
)
@pytest.mark.long
def test_recipes_learn(config, steps, bar, evaluate):
    run = train(None, steps, config=config, seed=3)
    assert evaluate(run, "--episodes 100")["mean"] >= bar


@pytest.mark.long
def test_the_defaults_learn_a_discrete_task_that_has_no_recipe(evaluate):
    run = train("CartPole-v1", 80_000)
    assert evaluate(run)["mean"] >= gym.spec("CartPole-v1").reward_threshold
