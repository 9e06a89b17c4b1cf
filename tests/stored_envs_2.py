"""What the runs in fixtures/format_2_runs name. Never change this file: they depend on it."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from stored_envs import Puck, Switched
from torch import nn

import lit_dppo


class Camera(Puck):
    """A picture that follows the clock, so that no rounding can change a pixel, and a vector."""

    observation_space = Dict(
        camera=Box(0, 255, (4, 4, 2), np.uint8),
        state=Puck.observation_space,
    )

    def observe(self):
        stripes = np.arange(32).reshape(4, 4, 2) * self.lifetime + 23 * self.age
        return {"camera": (stripes % 256).astype(np.uint8), "state": super().observe()}


class Masked(Switched):
    """Each step forbids two of the four directions."""

    def action_masks(self):
        return np.roll([True, True, False, False], self.age)

    def force(self, action):
        assert self.action_masks()[action - 1]
        return super().force(action)


class Mixed(Puck):
    """Its action is a push, a gear, and a brake for each axis."""

    action_space = Dict(brakes=MultiBinary(2), gear=Discrete(3, start=1), push=Puck.action_space)

    def force(self, action):
        return super().force(action["push"]) * action["gear"] / 2 - action["brakes"] * self.velocity


def pucks(num_envs):
    """A `VectorEnv` with next-step autoreset."""
    return gym.vector.SyncVectorEnv([Puck] * num_envs)


class Points:
    """A tensor simulator. Points are pushed to the origin, in episodes of 9 to 12 steps."""

    num_actions = 2
    max_episode_length = 12
    device = "cpu"

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.lifetimes = 9 + torch.arange(num_envs) % 4
        self.seed(0)

    def seed(self, seed):
        self.generator = torch.Generator().manual_seed(seed)
        self.reset()

    def reset(self):
        self.ages = torch.zeros(self.num_envs, dtype=torch.long)
        self.positions = self.new_positions()

    def new_positions(self):
        return 4 * torch.rand(self.num_envs, 2, generator=self.generator) - 2

    def get_observations(self):
        left = (self.lifetimes - self.ages).float()[:, None]
        return {"policy": self.positions, "critic": torch.cat([self.positions, left], dim=1)}

    def step(self, actions):
        self.positions = self.positions + 0.2 * actions
        self.ages = self.ages + 1
        rewards = -self.positions.norm(dim=1)
        dones = self.ages == self.lifetimes
        extras = {"time_outs": dones, "final_obs": self.get_observations()}
        self.positions = torch.where(dones[:, None], self.new_positions(), self.positions)
        self.ages = torch.where(dones, 0, self.ages)
        return self.get_observations(), rewards, dones, extras

    def state_dict(self):
        return {"positions": self.positions, "ages": self.ages, "rng": self.generator.get_state()}

    def load_state_dict(self, state):
        self.positions = state["positions"]
        self.ages = state["ages"]
        self.generator.set_state(state["rng"])


class Residual(nn.Module):
    def __init__(self, inputs, width, share):
        super().__init__()
        self.share = share
        self.first = nn.Linear(inputs, width)
        self.block = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.SiLU())

    def forward(self, observations):
        features = self.first(observations)
        return features + self.share * self.block(features)


class ResidualPPO(lit_dppo.PPO):
    """Its own layers and loss, written as docs/extending.md showed. No weight holds `share`."""

    def __init__(self, share: float = 1.0, **kwargs):
        super().__init__(**kwargs)
        self.share = share

    def configure_model(self):
        actor = self.network.actor
        actor.trunk = Residual(self.architecture.observations.size, actor.feature_size, self.share)

    def loss(self, batch):
        means, _values = self.network(batch.observations, batch.state, batch.starts)
        effort = batch.mean(means.square().sum(-1))
        self.record(effort=effort)
        return super().loss(batch) + self.share * effort
