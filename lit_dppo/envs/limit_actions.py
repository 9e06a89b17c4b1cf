"""A wrapper for an environment whose action bounds are far wider than good actions."""

from typing import Any

import gymnasium as gym
import numpy as np

from lit_dppo.errors import UsageError
from lit_dppo.settings import POSITIVE


class LimitActions(gym.Wrapper):
    """Narrows the bounds of a Box of actions. The actions themselves keep their units.

    Args:
        env: The environment to wrap.
        limit: How far an action may be from zero, or from its nearer bound if zero is outside.
    """

    def __init__(self, env: gym.Env, limit: float) -> None:
        super().__init__(env)
        space = env.action_space
        if not isinstance(space, gym.spaces.Box):
            raise UsageError(f"LimitActions needs a Box of actions, not {space}")
        limit = POSITIVE.check("LimitActions.limit", limit)
        dtype: Any = space.dtype
        centre = np.clip(0, space.low, space.high)
        low = np.maximum(space.low, centre - limit).astype(dtype)
        high = np.minimum(space.high, centre + limit).astype(dtype)
        self.action_space = gym.spaces.Box(low, high, dtype=dtype)
