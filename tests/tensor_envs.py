"""Subclasses of rsl_rl's `VecEnv`."""

import torch
from batched_envs import note
from rsl_rl.env import VecEnv
from tensordict import TensorDict


class Aim(VecEnv):
    """Answer a target for ten steps. Only the critic sees the `bonus` that each step adds.

    Like most simulators, it has no `reset`, gives no final observations, and reuses its tensors.
    """

    num_actions, max_episode_length, device, cfg = 1, 10, "cpu", {}

    def __init__(self, num_envs, bonus=0.0, noted=False):
        self.num_envs, self.bonus, self.noted = num_envs, bonus, noted
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long)
        self.hidden = torch.rand(num_envs, 2) * 2 - 1
        if noted:
            note(f"open {num_envs} {self.hidden[0, 0]}")

    def get_observations(self):
        return TensorDict({"policy": self.hidden[:, :1], "critic": self.hidden}, [self.num_envs])

    def rewards(self, actions):
        return self.bonus * self.hidden[:, 1] - (actions[:, 0] - self.hidden[:, 0]).abs()

    def step(self, actions):
        assert actions.shape == (self.num_envs, 1) and actions.dtype == torch.float32
        rewards = self.rewards(actions)
        self.episode_length_buf += 1
        dones = self.episode_length_buf >= self.max_episode_length
        self.episode_length_buf[dones] = 0
        self.hidden[:] = torch.where(
            dones[:, None], torch.rand_like(self.hidden) * 2 - 1, self.hidden
        )
        extras = {"time_outs": dones, "log": {"/reward": rewards, "Constant/three": 3}}
        return self.get_observations(), rewards, dones.long(), extras

    def close(self):
        if self.noted:
            note("close")


class Saved(Aim):
    def state_dict(self):
        return {"hidden": self.hidden, "steps": self.episode_length_buf}

    def load_state_dict(self, state):
        self.hidden[:], self.episode_length_buf[:] = state["hidden"], state["steps"]


class Filmed(Aim):
    """Keeps its float pictures in groups of their own, as mjlab does."""

    def get_observations(self):
        frames = 3000 * torch.rand(self.num_envs, 1, 8, 8)
        return super().get_observations().update({"camera": frames, "critic_depth": frames})


class Level(Aim):
    level = 0.0

    def set_progress(self, fraction):
        self.level = fraction

    def rewards(self, actions):
        return torch.full((self.num_envs,), self.level + self.bonus)


class Broken(Aim):
    def rewards(self, actions):
        return torch.where(self.episode_length_buf == 3, torch.nan, 0.0)


class Probe(VecEnv):
    """The probes of `probe_envs`, by name."""

    num_actions, device, cfg = 1, "cpu", {}

    def __init__(self, num_envs, name, finals=True):
        self.num_envs, self.name, self.finals = num_envs, name, finals
        self.max_episode_length = 4 if name == "ReusedArray" else 5
        self.episode_length_buf = torch.zeros(num_envs, dtype=torch.long)

    def reset(self):
        self.episode_length_buf[:] = 0

    def get_observations(self):
        largest = {"Endless": 0, "ReusedArray": 1, "Countdown": 5}[self.name]
        seen = self.episode_length_buf.clamp(max=largest).float()[:, None]
        return TensorDict({"policy": seen}, [self.num_envs])

    def step(self, actions):
        self.episode_length_buf += 1
        rewards = (self.episode_length_buf > (self.name == "ReusedArray")).float()
        dones = self.episode_length_buf >= self.max_episode_length
        extras = {"time_outs": dones & (self.name != "Countdown")}
        extras |= {"final_obs": self.get_observations()} if self.finals else {}
        self.episode_length_buf[dones] = 0
        return self.get_observations(), rewards, dones, extras


class Older:
    """The interface before rsl_rl 3, and no subclass."""

    def __init__(self, num_envs):
        self.inner, self.num_envs, self.num_actions = Aim(num_envs), num_envs, 1

    def get_observations(self):
        groups = self.inner.get_observations()
        return groups["policy"], {"observations": {"critic": groups["critic"]}}

    def step(self, actions):
        _, rewards, dones, extras = self.inner.step(actions)
        policy, others = self.get_observations()
        return policy, rewards, dones, extras | others
