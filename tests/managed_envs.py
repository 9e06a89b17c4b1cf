"""Tensor simulators that have the habits of mjlab and Isaac Lab."""

import os
import signal
from types import SimpleNamespace

import torch
from batched_envs import note


class Terrain:
    def __init__(self, count):
        self.terrain_levels = torch.zeros(count, dtype=torch.long)
        self.terrain_types = torch.arange(count) % 2
        self.terrain_origins = torch.arange(100 * 2 * 3.0).reshape(100, 2, 3)
        self.env_origins = self.terrain_origins[self.terrain_levels, self.terrain_types]

    def update_env_origins(self, ids, move_up, move_down):
        self.terrain_levels[ids] += 1 * move_up - 1 * move_down
        self.terrain_levels.clamp_(0, 99)
        self.env_origins[ids] = self.terrain_origins[self.terrain_levels, self.terrain_types][ids]


class Managed:
    """Answer a target. An episode that ends promotes its copy, and a reset demotes it."""

    num_actions = 1
    built = []

    def __init__(self, num_envs, limit=10, groups=("policy",), clip=None, render_mode=None):
        note(f"open {num_envs}")
        self.built.append(self)
        self.num_envs = num_envs
        self.max_episode_length = limit
        self.groups = groups
        self.render_mode = render_mode
        self.metadata = {"render_modes": [None, "rgb_array"]}
        self.scene = SimpleNamespace(terrain=Terrain(num_envs))
        self.common_step_counter = 0
        self.resets = 0
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long)
        self.targets = torch.zeros(num_envs, 1)
        self.actions = []
        if clip:  # mjlab's is no Gymnasium space
            self.action_space = SimpleNamespace(low=-clip, high=clip, shape=(num_envs, 1))

    def reset(self):
        self.resets += 1
        self._begin(torch.arange(self.num_envs), has_ended=False)

    def _begin(self, ids, has_ended):
        self.scene.terrain.update_env_origins(ids, has_ended, not has_ended)
        self.episode_length_buf[ids] = 0
        self.targets[ids] = torch.rand(len(ids), 1) * 2 - 1
        self.stands_at = self.scene.terrain.env_origins.clone()

    def get_observations(self):
        return dict.fromkeys(self.groups, self.targets)

    def step(self, actions):
        self.actions.append(actions)
        rewards = -(actions - self.targets).abs()[:, 0]
        self.common_step_counter += 1
        self.episode_length_buf += 1
        ended = self.episode_length_buf >= self.max_episode_length
        self._begin(ended.nonzero()[:, 0], has_ended=True)
        return self.get_observations(), rewards, ended, {"time_outs": ended}

    def render(self):
        return torch.full((16, 16, 3), self.common_step_counter, dtype=torch.uint8).numpy()

    def close(self):
        note("close")


class Declaring(Managed):
    obs_groups = {"actor": ("proprio", "policy"), "critic": ("perception",)}


class Signalled(Managed):
    """Its second instance gets a SIGTERM in its third step."""

    def step(self, actions):
        if self is not self.built[0] and self.common_step_counter == 2:
            os.kill(os.getpid(), signal.SIGTERM)
        return super().step(actions)


class Crashing(Managed):
    def step(self, actions):
        if self is self.built[0] and self.common_step_counter == 40:
            raise RuntimeError("a planted fault")
        return super().step(actions)


class CrashingApart(Managed):
    def step(self, actions):
        assert self is self.built[0], "a planted fault"
        return super().step(actions)


class Fated(Managed):
    """Each step pays the same and may be the last, whatever the actions."""

    def __init__(self, num_envs, wage):
        super().__init__(num_envs, limit=200)
        self.wage = wage

    def step(self, actions):
        self.episode_length_buf[torch.rand(self.num_envs) < 0.02] = 200
        observations, rewards, ended, _ = super().step(actions)
        return observations, torch.full_like(rewards, self.wage), ended, {}


def on_a_device(num_envs, device):
    note(f"device {device}")
    return Managed(num_envs)
