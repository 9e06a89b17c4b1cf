"""Real learning, with default settings, on environments whose answers are known."""

import sys

import gymnasium as gym
import numpy as np
import pytest
from helpers import checkpoint, command, logged, summary, train
from probe_envs import vector

import lit_dppo

SMALL = {"hidden_sizes": [64, 64]}  # for DDPG and TD3, whose default width only costs time here


def learn(probe, steps, data=None, **model):
    run = train(f"probe_envs:{probe}-v0", steps, model=model, data=data)
    return run, lit_dppo.load(run)


@pytest.mark.parametrize(
    ("model", "steps"),
    [
        ({"class_path": "PPO"}, 60_000),
        ({"class_path": "A2C"}, 60_000),
        ({"class_path": "DDPG", "n_step": 3, "tau": 0.02, **SMALL}, 4000),
        ({"class_path": "TD3", "tau": 0.05, **SMALL}, 5000),
        ({"class_path": "SAC"}, 3000),
    ],
)
@pytest.mark.slow
def test_a_time_limit_is_not_terminal(model, steps):
    run, policy = learn("Endless", steps, gamma=0.9, **model)
    assert policy.value(vector(0)) == pytest.approx(10, abs=0.3)
    assert set(logged(run, "rollout/return").values()) == {5}


def test_a_termination_is_terminal():
    assert learn("Countdown", 60_000, gamma=0.9)[1].value(vector(0)) == pytest.approx(
        4.095, abs=0.3
    )


def test_the_final_observation_is_copied_before_the_reset():
    _, policy = learn("ReusedArray", 60_000, gamma=0.9)
    assert [policy.value(vector(seen)) for seen in (0, 1)] == pytest.approx([9, 10], abs=0.3)


def test_values_are_shaped_and_logged_returns_are_raw():
    run, policy = learn("Endless", 20_000, {"reward_scale": 3, "timeout_reward": -2}, gamma=0)
    assert policy.value(vector(0)) == pytest.approx((4 * 3 - 2) / 5, abs=0.2)
    assert summary(run)["return_mean"] == 5


def test_the_checkpoint_alone_carries_the_filter():
    run = lit_dppo.train("probe_envs:FarFromZero-v0", steps=40_000, workers=0, eval_every=5000)
    assert checkpoint(run)["filter"]["count"] == summary(run)["env_steps"]  # evaluation added none
    (run / "checkpoints" / "last.ckpt").rename("alone.ckpt")
    script = (
        "import lit_dppo; p = lit_dppo.load('alone.ckpt'); print(*p.act([1001]), *p.act([999]))"
    )
    printed = command("", program=[sys.executable, "-c", script], PYTHONPATH="")
    assert list(map(float, printed.split())) == pytest.approx([0.5, -0.5], abs=0.1)


@pytest.mark.parametrize(
    ("probe", "steps", "model"),
    [
        ("LopsidedBounds", 40_000, {"class_path": algorithm, "distribution": distribution})
        for algorithm in ("PPO", "A2C")
        for distribution in ("gaussian", "bounded_gaussian", "beta")
    ]
    + [("LopsidedSmooth", 5000, {"class_path": name, **SMALL}) for name in ("DDPG", "TD3")]
    + [("LopsidedSmooth", 3000, {"class_path": "SAC"})],
)
@pytest.mark.slow
def test_actions_are_scaled_to_their_own_bounds(probe, steps, model):
    action = learn(probe, steps, **model)[1].act(vector(0))  # the probe refuses any outside them
    np.testing.assert_array_less(np.abs(action - [0.2, -50]), [0.05, 20])


@pytest.mark.parametrize(("algorithm", "steps"), [("PPO", 100_000), ("A2C", 200_000)])
@pytest.mark.slow
def test_a_recurrent_policy_remembers(algorithm, steps, evaluate):
    run, policy = learn("Recall", steps, class_path=algorithm, recurrent=True)
    assert evaluate(run, "--episodes 50")["mean"] == 1

    def episode(cue):
        policy.reset()
        return [policy.act(vector(seen))[0] for seen in (cue, 0, 0, 0, 0, 0)]

    first = episode(1)
    assert episode(-1)[-1] < 0 < first[-1]
    assert episode(1) == first


def test_a_policy_without_memory_cannot(evaluate):
    assert abs(evaluate(learn("Recall", 20_000)[0], "--episodes 400")["mean"]) < 0.2


def test_only_the_critic_reads_the_secret():
    run, policy = learn("Privileged", 40_000, actor_keys=["sensor"])
    for secret in (-0.7, 0.4):
        observation = {"sensor": vector(0, 0), "secret": vector(secret)}
        assert policy.value(observation) == pytest.approx(secret, abs=0.1)
        assert policy.act(observation) == policy.act({"sensor": vector(0, 0)})
    assert list(logged(run, "info/is_success").values()) == pytest.approx([0.5] * 40, abs=0.07)
    assert list(logged(run, "info/reward_secret").values()) == pytest.approx([0] * 40, abs=0.08)


def test_discrete_spaces_that_do_not_start_at_zero():
    _, policy = learn("OffsetChoice", 40_000)
    assert [policy.act(shown) for shown in (10, 11, 12)] == [-1, 0, 1]


@pytest.mark.parametrize("encoder", ["conv1d", "extra_models.Encoder"])
@pytest.mark.slow
def test_an_encoder_learns_in_worker_processes(encoder):
    model = {"encoder": encoder}
    policy = lit_dppo.load(train("probe_envs:FarFromZero-v0", 20_000, model=model, workers=1))
    assert [*policy.act([1001]), *policy.act([999])] == pytest.approx([0.5, -0.5], abs=0.15)


@pytest.mark.parametrize(
    ("config", "steps", "bar"),
    [("dppo_gaussian", None, 950), ("Pendulum-v1_td3", 9000, -200), ("ddpg_apex", 9000, -200)],
)
@pytest.mark.slow
def test_recipes_learn(config, steps, bar, evaluate):
    run = train(None, steps, config=config, seed=3)
    assert evaluate(run, "--episodes 100")["mean"] >= bar


def test_the_defaults_learn_a_discrete_task_that_has_no_recipe(evaluate):
    assert (
        evaluate(train("CartPole-v1", 80_000))["mean"] >= gym.spec("CartPole-v1").reward_threshold
    )
