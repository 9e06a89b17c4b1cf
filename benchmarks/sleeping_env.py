"""Stands for a simulator on hardware of its own: it takes time, but none of ours."""

import time
from typing import Any

import gymnasium as gym
import numpy as np


class Sleeping(gym.Env):
    observation_space = gym.spaces.Box(-1, 1, (8,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        super().reset(seed=seed)
        return np.zeros(8, np.float32), {}

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        time.sleep(0.01)
        return self.np_random.uniform(-1, 1, 8).astype(np.float32), 0.0, False, False, {}
