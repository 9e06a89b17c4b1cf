"""A simulator that costs nothing, with HalfCheetah's sizes. What is timed is the trainer."""

from typing import Any

import gymnasium as gym
import numpy as np

_EPISODE_STEPS = 1000


class Free(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (17,))
    action_space = gym.spaces.Box(-1, 1, (6,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, ...]:
        super().reset(seed=seed)
        self.rows = self.np_random.standard_normal((_EPISODE_STEPS + 1, 17), np.float32)
        self.steps = 0
        return self.rows[0], {}

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        reward = self.rows.item(self.steps, 0) * action.item(0)
        self.steps += 1
        return self.rows[self.steps], reward, False, self.steps == _EPISODE_STEPS, {}
