"""Batched simulators whose right answers are known: vector environments and tensor simulators."""

import os

import gymnasium as gym
import numpy as np
import probe_envs  # noqa: F401
import report_envs  # noqa: F401
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

MODES = [mode.value for mode in AutoresetMode]


def vectorized(num_envs, id, mode="NextStep", kind="sync", normalize=False, **kwargs):
    env = gym.make_vec(id, num_envs, kind, {"autoreset_mode": mode}, **kwargs)
    return gym.wrappers.vector.NormalizeReward(env) if normalize else env


def fixed_size():
    return gym.make_vec("Aim-v0", 3)


class Counting(VectorEnv):
    """It reuses its arrays, and takes no reset mask. Copy i ends at step 2 + i % 3.

    It observes the step and pays 1, but pays 1000 in a step that only resets.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    single_observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float32)
    single_action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, num_envs):
        self.num_envs, self.lengths = num_envs, 2 + np.arange(num_envs) % 3
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.steps = np.zeros((num_envs, 1), np.float32)

    def reset(self, *, seed=None, options=None):
        assert not options
        self.steps[:] = 0
        return self.steps, {}

    def step(self, actions):
        resets = self.steps[:, 0] == self.lengths
        self.steps += 1
        self.steps[resets] = 0
        ended, rewards = self.steps[:, 0] == self.lengths, np.where(resets, 1000.0, 1.0)
        return self.steps, rewards, ended, np.zeros_like(ended), {"paid": rewards}


class NoFinals(Counting):
    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}


def note(line):
    """Lets a test see what happened in other processes."""
    with open("notes.txt", "a") as file:
        file.write(f"{os.getpid()} {line}\n")
