"""A vector environment gets the care that a single one gets, or is refused."""

import gymnasium as gym
import numpy as np
import pytest
from batched_envs import MODES, Counting
from easy_learning import MODEL
from field_envs import InstantRestart, StiffSpring, Track
from gymnasium.vector import AutoresetMode
from helpers import TINY, flat, job_and_snapshot, logged, summary, train

import lit_dppo
from lit_dppo.rollout.worker import Worker


def declaring(mode, kind):
    def make(num_envs):
        env = kind(num_envs)
        env.metadata = {"autoreset_mode": mode}
        return env

    return make


class Silent(InstantRestart):
    """It restarts in the same step, and gives no final observation."""

    def step(self, actions):
        return *super().step(actions)[:4], {}


class Steady(Silent):
    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, np.ones_like(rewards), *rest


@pytest.mark.parametrize(
    ("env", "evidence"),
    [
        (declaring(AutoresetMode.NEXT_STEP, Steady), "pays rewards in the steps"),
        (InstantRestart, "does not say when it resets"),
        (declaring(AutoresetMode.NEXT_STEP, InstantRestart), "it has reset already"),
        (declaring(AutoresetMode.NEXT_STEP, Silent), "pays rewards in the steps"),
        (declaring(AutoresetMode.DISABLED, Silent), "ignores options"),
        (declaring("Sometimes", Counting), "unknown autoreset_mode"),
    ],
)
def test_a_missing_or_false_autoreset_mode_is_refused(env, evidence):
    with pytest.raises(ValueError, match=evidence) as refusal:
        train(env, 64, data=TINY)
    assert "autoreset_mode" in str(refusal.value)


@pytest.mark.slow
def test_with_its_true_mode_it_learns():
    data = {"num_envs": 16, "rollout_steps": 12}
    options = {"env_kwargs": {"declared": True}, "data": data, "model": MODEL}
    run = train("field_envs:InstantRestart", 4000, **options)
    assert -0.2 < lit_dppo.evaluate(run, episodes=30).mean < 0


@pytest.mark.slow
def test_a_reused_array_in_another_process_gives_its_true_final_observation():
    kwargs = {"id": "ReusedArray-v0", "mode": "SameStep", "kind": "async"}
    job, snapshot = job_and_snapshot("batched_envs:vectorized", 2, 12, kwargs, "vector")
    worker = Worker(job)
    segment = worker.collect(snapshot)
    worker.close()
    following = segment.following(segment.observations, segment.final_observations)
    assert segment.truncated.sum() == 6 and (flat(following)[segment.valid] == 1).all()


def test_a_wrapper_that_leaves_final_observations_untransformed_is_refused():
    class Doubled(gym.vector.VectorWrapper):
        def step(self, actions):
            observations, *rest = self.env.step(actions)
            return 2 * observations, *rest

    def make(num_envs):
        return Doubled(gym.vector.SyncVectorEnv([Track] * num_envs, autoreset_mode="SameStep"))

    with pytest.raises(ValueError, match="Doubled changes the observations"):
        train(make, 64, data=TINY)


@pytest.mark.parametrize("core", [Counting, lambda count: gym.make_vec("CartPole-v1", count)])
def test_shaping_that_also_pays_while_a_copy_resets_is_no_contradiction(core):
    class Shaped(gym.vector.VectorWrapper):
        def step(self, actions):
            observations, rewards, *rest = self.env.step(actions)
            return observations, rewards - np.square(actions).ravel() / 10, *rest

    assert (
        summary(train(lambda num_envs: Shaped(core(num_envs)), 256, data=TINY))["return_mean"] > 0
    )


def springs(batch, mode):
    return lambda num_envs: batch([StiffSpring] * num_envs, autoreset_mode=mode)


@pytest.mark.parametrize(
    "env",
    [
        "field_envs:stiff_springs",
        *(springs(gym.vector.SyncVectorEnv, mode) for mode in ("SameStep", "Disabled")),
        pytest.param(springs(gym.vector.AsyncVectorEnv, "NextStep"), marks=pytest.mark.slow),
    ],
)
def test_copies_that_diverge_fail_the_run_as_one_would(env):
    with pytest.raises(RuntimeError, match="unstable"):
        train(env, 2000, data={"num_envs": 2, "rollout_steps": 128})


def test_numbers_as_keys_of_info():
    run = train("field_envs:numbered_info", 60, data=TINY)
    assert logged(run, "info/per_agent/1") == {60: 2}


class OddInfo(Track):
    def step(self, action):
        info = {"_hidden": 3.0, "cost": 1.0, "_cost": 2.0, (1, 2): 4.0, None: "text"}
        info |= {"final_score": 5.0, "is_success": np.True_}
        return *super().step(action)[:4], info


@pytest.mark.parametrize("mode", MODES)
def test_any_keys_of_info_are_logged_as_for_a_single_environment(mode):
    def make(num_envs):
        return gym.vector.SyncVectorEnv([OddInfo] * num_envs, autoreset_mode=mode)

    run = train(make, 60, data=TINY)
    expected = {"_hidden": 3, "cost": 1, "_cost": 2, "final_score": 5, "is_success": 1}
    assert {key: max(logged(run, f"info/{key}").values()) for key in expected} == expected
