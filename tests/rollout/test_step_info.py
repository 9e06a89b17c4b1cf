"""`Segment.step_info` holds each step's own `info`, on every back end."""

import dataclasses
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import flat, job_and_snapshot
from own_tasks import Slider
from tensor_envs import Probe

from lit_dppo.envs.tensor.simulator import TensorSimulator
from lit_dppo.errors import RunError, UsageError
from lit_dppo.rollout.messages import Segment
from lit_dppo.rollout.tensor.simulators import Simulators
from lit_dppo.rollout.tensor.worker import TensorWorker
from lit_dppo.rollout.worker import Worker

KEYS = ("count", "cost/pair", "a/b", "even", "never")


class Counter(gym.Env):
    """It observes its step count, and reuses an array in `info`."""

    observation_space = gym.spaces.Box(0, 9, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, length=3, second=None):
        self.length = length
        self.second = second
        self.pair = np.zeros(2)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.float32([0]), {"count": -1, "even": True}

    def step(self, action):
        self.count += 1
        self.pair[:] = self.count, -self.count
        info = {"count": self.count, "cost": {"pair": self.pair}, "a/b": self.count / 2}
        if self.count == 2:
            info["even"] = True
            if self.second:
                info["count"] = WRONG[self.second]
        return np.float32([self.count]), 0.0, self.count == self.length, False, info


WRONG = {"text": "high", "none": None, "nan": np.nan, "huge": 1e300, "longer": [1, 2]}


def counters(num_envs, mode):
    makers = [lambda length=3 + index: Counter(length) for index in range(num_envs)]
    return SyncVectorEnv(makers, autoreset_mode=AutoresetMode[mode])


class CountingTask(Slider):
    def info(self):
        return {"count": self.steps, "pair": np.stack([self.steps, -self.steps], axis=1)}


class CountingSimulator(Probe):
    def step(self, actions):
        self.count = getattr(self, "count", torch.zeros(self.num_envs))
        self.count[:] = self.episode_length_buf + 1
        *results, extras = super().step(actions)
        extras["count"] = self.count
        extras["cost"] = {"pair": torch.stack([self.count, -self.count], dim=1)}
        extras["log"] = {"/a/b": self.count / 2, "mean": self.count.mean()}
        extras["time_outs"] = self.count == 5
        if self.count[0] == 2:
            extras["even"] = self.count == 2
        return *results, extras


def prepared(env, keys=KEYS, job_changes=None, **options):
    name = env if isinstance(env, str) else f"{__name__}:{env.__name__}"
    job, snapshot = job_and_snapshot(name, **options)
    return dataclasses.replace(job, info_keys=keys, **job_changes or {}), snapshot


def collected(env, keys=KEYS, job_changes=None, **options):
    job, snapshot = prepared(env, keys, job_changes, **options)
    return Worker(job).collect(snapshot)


def assert_counts(segment, seen):
    """`seen` is the step count before each step."""
    count = (seen[..., 0] + 1) * segment.valid
    expected = {
        "count": count,
        "cost/pair": np.stack([count, -count], axis=2),
        "a/b": count / 2,
        "even": count == 2,
    }
    assert segment.ended.any()
    assert {array.dtype for array in segment.step_info.values()} == {np.dtype(np.float32)}
    np.testing.assert_equal(segment.step_info, expected)


def test_gymnasium_gives_each_rollout_its_own():
    job, snapshot = prepared(Counter)
    worker = Worker(job)
    for _ in range(2):
        segment = worker.collect(snapshot)
        assert_counts(segment, flat(segment.observations))
    assert collected(Counter, keys=()).step_info == {}


@pytest.mark.parametrize("mode", ["NEXT_STEP", "SAME_STEP", "DISABLED"])
def test_a_vector_envs_last_step_has_the_final_info(mode):
    segment = collected(counters, kwargs={"mode": mode}, backend="vector", steps=12)
    assert_counts(segment, flat(segment.observations))


def tensor_segment(keys):
    job, snapshot = prepared(CountingSimulator, keys, kwargs={"name": "Countdown"})
    simulator = TensorSimulator(job.spec.make_batch(2, 0), "Counting")
    return TensorWorker(job, Simulators(simulator), torch.device("cpu")).collect(snapshot)


def test_a_tensor_simulator_gives_entries_that_have_a_row_for_each_copy():
    segment = tensor_segment(KEYS)
    info = {key: values.numpy() for key, values in segment.step_info.items()}
    ended = segment.terminated | segment.truncated
    on_host = SimpleNamespace(valid=segment.valid, ended=ended, step_info=info)
    assert_counts(on_host, segment.observations["policy"].numpy())
    with pytest.raises(UsageError, match=r'info\["mean"\].* a row for each of its 2 copies'):
        tensor_segment(("mean",))


def test_a_task_gives_its_info_and_terms_also_where_a_step_is_retaken():
    job, snapshot = prepared(CountingTask, ("count", "pair", "effort"), backend="mujoco", steps=3)
    worker = Worker(job)
    worker.collect(snapshot)
    worker.backend.task.sim.qvel[1, 0] = 1e12
    segment = worker.collect(snapshot)
    assert segment.step_info["count"].T.tolist() == [[4, 5, 6], [1, 2, 3]]
    assert segment.step_info["pair"][2].tolist() == [[6, -6], [3, -3]]
    np.testing.assert_allclose(segment.step_info["effort"], segment.rewards - 1, atol=1e-6)


@pytest.mark.parametrize("backend", ["mujoco", "gymnasium"])
def test_a_stock_tasks_terms_add_up_in_whole_episodes(backend):
    keys = ("reward_forward", "reward_ctrl", "reward_survive")
    segment = collected("Hopper-v5", keys, {"whole_episodes": 1}, backend=backend, envs=3)
    assert not segment.valid.all()
    np.testing.assert_allclose(sum(segment.step_info.values()), segment.rewards, atol=1e-5)


def test_envpool_gives_its_own_entries():
    keys = ("elapsed_step", "players/env_id")
    segment = collected("Hopper-v5", keys, {"whole_episodes": 1}, backend="envpool", envs=3)
    assert not segment.valid.all()
    np.testing.assert_equal(segment.step_info[keys[0]], segment.valid.cumsum(0) * segment.valid)
    np.testing.assert_equal(segment.step_info[keys[1]], np.arange(3) * segment.valid)


@pytest.mark.parametrize(
    ("second", "error", "words"),
    [
        ("text", UsageError, "must be numeric, but holds 'high'"),
        ("none", UsageError, "must be numeric, but holds None"),
        ("nan", RunError, "must be finite, but is nan in environment 0"),
        ("huge", RunError, "must be finite, but is inf"),
        ("longer", UsageError, r"must keep one shape, but has both \(\) and \(2,\)"),
    ],
)
def test_a_value_that_cannot_be_used_is_refused_by_its_key(second, error, words):
    with pytest.raises(error, match=rf'info\["count"\].*{words}'):
        collected(Counter, kwargs={"second": second})


def test_it_survives_joining_selecting_and_storing():
    whole = {"whole_episodes": 1}
    short = collected(Counter, job_changes=whole, kwargs={"length": 1})
    long = collected(Counter, job_changes=whole | {"envs": range(2, 3)})
    joined = Segment.from_plain(Segment.join([short, long]).to_plain())
    assert "even" not in short.step_info
    assert_counts(joined, flat(joined.observations))
    np.testing.assert_equal(joined.select(range(2, 3)).step_info, long.step_info)
    long.step_info["count"] = long.step_info["cost/pair"]
    with pytest.raises(UsageError, match=r'info\["count"\].*one shape'):
        Segment.join([short, long])
