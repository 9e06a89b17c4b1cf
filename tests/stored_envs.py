"""What the runs in fixtures/format_1_runs name. Never change this file: they depend on it.

The environments are deterministic given their seed, and their state is their attributes.
"""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from torch import nn


class Puck(gym.Env):
    """A noisy puck on a plane, to be pushed to the origin. Episodes last 9 to 30 steps."""

    observation_space = Box(-np.inf, np.inf, (4,), np.float32)
    action_space = Box(np.float32([-1, 0]), np.float32([1, 3]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.velocity = self.np_random.uniform(-1, 1, 2), np.zeros(2)
        self.age, self.lifetime = 0, int(self.np_random.integers(9, 31))
        return self.observe(), {}

    def step(self, action):
        noise = self.np_random.uniform(-0.1, 0.1, 2)
        self.velocity = 0.8 * self.velocity + 0.2 * self.force(action) + noise
        self.position = self.position + 0.2 * self.velocity
        self.age += 1
        reward, is_over = -float(np.abs(self.position).sum()), self.age == self.lifetime
        is_terminal = self.lifetime % 2 == 0
        return self.observe(), reward, is_over and is_terminal, is_over and not is_terminal, {}

    def force(self, action):
        return np.asarray(action, float) - [0, 1.5]

    def observe(self):
        return np.float32([*(10 + 3 * self.position), *self.velocity])


class Switched(Puck):
    """Pushed in one of four directions."""

    action_space = Discrete(4, start=1)

    def force(self, action):
        return np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])[action - 1]


class Nested(Puck):
    """Its discrete parts follow the clock, so that no rounding can flip them."""

    observation_space = Dict(
        body=Dict(
            gear=Discrete(3, start=-1),
            motion=Tuple([Box(-np.inf, np.inf, (2,), np.float32), MultiBinary(2)]),
        ),
        dials=MultiDiscrete([2, 4]),
        secret=Dict(left=Box(0, 30, (1,), np.float64), parity=Discrete(2)),
        where=Box(-np.inf, np.inf, (2,), np.float64),
    )

    def observe(self):
        lamps = np.int8([self.age % 2, self.age % 5 == 0])
        return {
            "body": {"gear": self.age % 3 - 1, "motion": (np.float32(self.velocity), lamps)},
            "dials": np.array([self.age // 2 % 2, self.lifetime % 4]),
            "secret": {"left": np.float64([self.lifetime - self.age]), "parity": self.lifetime % 2},
            "where": self.position.copy(),
        }


class Picture(Puck):
    """Shows stripes that follow the clock, so that no rounding can change a pixel."""

    observation_space = Box(0, 255, (5, 4, 3), np.uint8)

    def observe(self):
        stripes = np.arange(60).reshape(5, 4, 3) * self.lifetime + 23 * self.age
        return (stripes % 256).astype(np.uint8)


class Smoothed(gym.ActionWrapper):
    """A wrapper with a state of its own: each action is mixed with the one before."""

    def __init__(self, env, share=0.5):
        super().__init__(env)
        self.share, self.last = share, np.zeros(env.action_space.shape, np.float32)

    def action(self, action):
        self.last = np.float32(self.share * self.last + (1 - self.share) * action)
        return self.last


class Encoder(nn.Module):
    def __init__(self, size, width=8):
        super().__init__()
        self.layer = nn.Linear(size, width)
        self.register_buffer("phases", torch.rand(width))

    def forward(self, observations):
        return torch.sin(self.layer(observations) + self.phases)


gym.register("StoredPuck-v0", Puck, max_episode_steps=25)
