"""Laws that hold for random nested observation spaces and random action bounds."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import train

import lit_dppo
from lit_dppo.deploy.export import StandalonePolicy, export
from lit_dppo.deploy.model import LoadedModel
from lit_dppo.deploy.raw_inputs import RawInputs


def random_space(random, depth=0):
    def shape():
        return tuple(random.integers(1, 4, random.integers(3)).tolist())

    kind = random.integers(2) if depth == 0 else random.integers(2 * (depth > 2), 6)
    if kind < 2:
        parts = [random_space(random, depth + 1) for _ in range(random.integers(2, 4))]
        return (
            spaces.Tuple(parts)
            if kind and depth
            else spaces.Dict(list(zip("qbz", parts, strict=False)))
        )
    return [
        spaces.Box(-5, 5, shape(), [np.float32, np.float64, np.int16][random.integers(3)]),
        spaces.Discrete(random.integers(2, 5), start=random.integers(-3, 3)),
        spaces.MultiDiscrete([2, 3], start=random.integers(-3, 3, 2)),
        spaces.MultiBinary(list(shape()) or 2),
    ][kind - 2]


def random_actions(random):
    size = random.integers(1, 5)
    low = random.normal(size=size) * 10.0 ** random.integers(-1, 3, size)
    high = low + random.exponential(size=size) * random.integers(3, size=size)
    low[random.random(size) < 0.3], high[random.random(size) < 0.3] = -np.inf, np.inf
    return spaces.Box(np.float32(low), np.float32(high))


def reversed_keys(space):
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, reversed_keys(space[key])) for key in reversed(space.spaces)])
    return spaces.Tuple(map(reversed_keys, space)) if isinstance(space, spaces.Tuple) else space


def reversed_entries(value):
    if isinstance(value, dict):
        return {key: reversed_entries(value[key]) for key in reversed(value)}
    return tuple(map(reversed_entries, value)) if isinstance(value, tuple) else value


class Drawn(gym.Env):
    """Pays the sum of a valid action, so a score shows any change in what the policy read."""

    def __init__(self, seed, reverse=False):
        random = np.random.default_rng(seed)
        self.source, self.action_space = random_space(random), random_actions(random)
        self.observation_space = reversed_keys(self.source) if reverse else self.source
        self.reverse = reverse

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.source.seed(seed)
        observation = self.source.sample()
        return reversed_entries(observation) if self.reverse else observation, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.reset()[0], action.sum(), True, False, {}


@pytest.mark.parametrize(
    "seed",
    [
        *range(1, 4),
        *(pytest.param(seed, marks=pytest.mark.slow) for seed in (0, 4, 5, 6, 7)),
        *(pytest.param(seed, marks=pytest.mark.long) for seed in range(8, 16)),
    ],
)
def test_actions_are_valid_key_order_never_matters_and_the_export_agrees(seed, tmp_path):
    options = {"data": {"num_envs": 2, "rollout_steps": 16}, "model": {"output_gain": 1.0}}
    run = train(Drawn, 64, env_kwargs={"seed": seed}, **options)
    assert lit_dppo.evaluate(run, env_kwargs={"reverse": True}) == lit_dppo.evaluate(run)

    policy, model = lit_dppo.load(run), LoadedModel.read(run)
    inputs = RawInputs(model.architecture)
    standalone = StandalonePolicy(model, inputs, torch.float64)
    if seed % 4 == 0:
        export(model, tmp_path / "policy.pt2")
        standalone = torch.export.load(tmp_path / "policy.pt2").module()
    policy.observation_space.seed(seed)
    drawn = [policy.observation_space.sample() for _ in range(10)]
    exported = standalone(torch.tensor(np.array([inputs.encode(each) for each in drawn])))
    for observation, action in zip(drawn, exported.detach().numpy(), strict=True):
        assert policy.action_space.contains(action)
        assert policy.action_space.contains(policy.act(observation, deterministic=False))
        np.testing.assert_allclose(action, policy.act(reversed_entries(observation)), 1e-5, 1e-5)
