import dataclasses

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import CPU, job_and_snapshot

from lit_dppo.data.priorities import Priorities, SumTree
from lit_dppo.data.replay import Replay
from lit_dppo.data.returns import advantages
from lit_dppo.data.shaping import Shaping
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.rollout.tensor import records
from lit_dppo.rollout.tensor.segment import TensorSegment
from lit_dppo.rollout.worker import Worker


def column(*values):
    return torch.tensor(values)[:, None]


def test_advantages_by_hand():
    # A termination, then a time limit whose final observation is worth 8, then the rollout's end.
    rewards, values = column(1.0, 2, 3, 4, 5), column(1.0, 2, 1, 2, 1)
    next_values = column(2.0, 99, 2, 8, 4)
    terminal, cuts = column(0, 1, 0, 0, 0) == 1, column(0, 1, 0, 1, 1) == 1
    facts = (rewards, values, next_values, terminal, cuts)
    # The errors are 1, 0, 3, 6 and 6.
    np.testing.assert_allclose(advantages(*facts, 0.5, 0.5), column(1, 0, 4.5, 6, 6))
    np.testing.assert_allclose(advantages(*facts, 0.5, 1.0) + values, column(2, 2, 7, 8, 7))


def filled(env, size=100, steps=7, alpha=0.0, **kwargs):
    job, snapshot = job_and_snapshot(env, envs=2, steps=steps, kwargs=kwargs)
    replay, worker = Replay(size, 2, job.architecture, alpha, CPU), Worker(job)

    def collect():
        return TensorSegment.of(worker.collect(snapshot))

    replay.add(collect())
    return replay, collect


def three_step(replay, rows, shaping=None):
    drawn = replay.transitions(2 * torch.tensor(rows), 3, 0.5, shaping or Shaping())
    return (
        drawn.rewards.tolist(),
        drawn.discounts.tolist(),
        drawn.next_observations["observation"].numpy()[:, 0].tolist(),
    )


def test_n_step_targets_stop_at_a_termination_and_at_the_newest_step():
    replay, collect = filled("probe_envs:Countdown-v0")
    rows = [0, 2, 3, 4, 5, 6]
    expected = [1.75, 1.75, 1.5, 1, 1.5, 1], [0.125, 0, 0, 0, 0.25, 0.5], [3, 5, 5, 5, 2, 2]
    assert three_step(replay, rows) == expected
    replay.add(collect())
    assert three_step(replay, [6]) == ([1.75], [0.125], [4])


def test_n_step_targets_bootstrap_at_a_time_limit_unless_it_counts_as_a_fall():
    replay, _ = filled("probe_envs:Countdown-v0", max_episode_steps=4)
    assert three_step(replay, [2]) == ([1.5], [0.25], [4])
    assert three_step(replay, [2], Shaping(timeout_reward=-20)) == ([-9], [0], [4])


def test_no_n_step_target_spans_a_fault():
    replay, collect = filled("probe_envs:Countdown-v0")
    replay.add(dataclasses.replace(collect(), continued=[False, True]))
    assert three_step(replay, [6]) == ([1], [0.5], [2])


@pytest.mark.parametrize("new_size", [6, 20, 50])
def test_a_full_ring_keeps_the_newest_and_restores_into_any_size(new_size):
    replay, collect = filled("extra_envs:Numbered-v0", size=20, alpha=0.6)
    for _ in range(3):
        replay.add(collect())
    restored, _ = filled("extra_envs:Numbered-v0", size=new_size, steps=1, alpha=0.6)
    restored.restore(replay.save())
    drawn = restored.transitions(torch.arange(len(restored)), 3, 1.0, Shaping())
    kept = min(new_size, 20)
    assert sorted(set(drawn.observations["observation"].numpy()[:, 0])) == list(
        range(27 - kept // 2, 27)
    )
    np.testing.assert_array_equal(
        drawn.next_observations["observation"].numpy(),
        np.minimum(drawn.observations["observation"].numpy() + 3, 27),
    )
    assert restored.priorities.tree.total == kept


@pytest.mark.parametrize("seed", range(5))
def test_the_sum_tree_inverts_the_cumulative_sum(seed):
    random = np.random.default_rng(seed)
    size = int(random.integers(1, 300))
    values, tree = random.random(size) * (random.random(size) < 0.8), SumTree(size, CPU)
    tree.set(torch.arange(size), torch.tensor(values))
    masses = random.random(500) * float(tree.total)
    np.testing.assert_array_equal(
        tree.find(torch.tensor(masses)), np.searchsorted(values.cumsum(), masses, "right")
    )
    assert values[tree.find(tree.total[None]).item()] > 0


def test_priorities_and_importance_weights_by_hand():
    priorities = Priorities(8, alpha=0.5, device=CPU)
    priorities.update(torch.tensor([0, 1, 1, 2]), torch.tensor([1.0, 9.0, -4.0, 16.0]))
    priorities.admit(torch.tensor([3]), torch.tensor([True]))
    np.testing.assert_allclose(priorities.tree.get(torch.arange(5)), [1, 2, 4, 4, 0], atol=1e-5)
    indices, weights = priorities.sample(np.random.default_rng(0), (1, 40_000), beta=0.5)
    np.testing.assert_allclose(
        np.bincount(indices[0]) / 40_000, np.array([1, 2, 4, 4]) / 11, atol=0.01
    )
    np.testing.assert_allclose(weights, np.array([1, 0.5**0.5, 0.5, 0.5])[indices], atol=1e-5)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_records_of_an_odd_size_become_tensors_and_return(count):
    space = gym.spaces.Dict(
        camera=gym.spaces.Box(0, 255, (9, 9, 3), "uint8"), v=gym.spaces.Box(0, 1)
    )
    layout = Observations(space)
    given = layout.encode([space.sample() for _ in range(count)])
    assert records.to_numpy(records.from_numpy(given), layout).tobytes() == given.tobytes()
    assert len(records.empty(layout, (count,), CPU)["v"]) == count
