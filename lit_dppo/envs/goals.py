"""Goal environments: those that can say what any goal would have paid, with `compute_reward`."""

import contextlib
import copy
import functools
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, VectorRewardWrapper

from lit_dppo.envs.spaces.nested import have_same_bounds
from lit_dppo.envs.wrappers import all_layers, layers
from lit_dppo.errors import UsageError, describe

ACHIEVED = "achieved_goal"
DESIRED = "desired_goal"

# Takes achieved and desired goals, and gives a number for each row. Those of a tensor simulator
# work on tensors, and all others on arrays.
Judge = Callable[[Any, Any], Any]


class Goals:
    """An environment's own functions of goals. They are still called once it is closed.

    Attributes:
        takes_tensors: Whether it is a tensor simulator.
    """

    def __init__(self, stack: list[Any], space: spaces.Dict, takes_tensors: bool) -> None:
        """The last of `stack` has `compute_reward`, and the others lie around it."""
        *self._outer, self._owner = stack
        self._space = space
        self.takes_tensors = takes_tensors

    @functools.cached_property
    def obstacle(self) -> str | None:
        """Why they cannot judge stored goals, if they cannot."""
        goal = self._space[DESIRED]
        if goal.shape is None or goal.shape != self._space[ACHIEVED].shape:
            return f"{ACHIEVED} and {DESIRED} are not arrays of one shape"
        own = getattr(self._owner, "observation_space", None)
        if isinstance(self._owner, gym.Env) and isinstance(own, spaces.Dict):
            for key in (ACHIEVED, DESIRED):
                if key in own.spaces and not have_same_bounds(own[key], self._space[key]):
                    return f"a wrapper changes {key} after compute_reward has seen it"
        try:
            _ = self._reward_judge, self.terminations
        except UsageError as error:
            return str(error)
        return None

    def rewards(self, achieved: Any, desired: Any) -> Any:
        """Those of `compute_reward`, through any reward wrappers around it."""
        rewards = self._reward_judge(achieved, desired)
        for layer in reversed(self._outer):
            if isinstance(layer, gym.RewardWrapper):
                values, places = np.unique(rewards, return_inverse=True)
                rewards = np.array([layer.reward(value) for value in values], float)[places]
            elif isinstance(layer, VectorRewardWrapper):
                rewards = layer.rewards(rewards)
        return rewards

    @functools.cached_property
    def terminations(self) -> Judge | None:
        """`compute_terminated`, which not every goal environment has."""
        has_one = callable(getattr(self._owner, "compute_terminated", None))
        return self._judge("compute_terminated") if has_one else None

    @functools.cached_property
    def _reward_judge(self) -> Judge:
        return self._judge("compute_reward")

    def _judge(self, name: str) -> Judge:
        """By Gymnasium-Robotics' convention it takes a batch, but many take only one goal."""
        function = getattr(self._owner, name)
        if self.takes_tensors:
            return lambda achieved, desired: function(achieved, desired, {})

        def batched(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
            infos = np.full(len(achieved), {}, object)
            return np.array(function(achieved, desired, infos), float).reshape(len(achieved))

        def one_by_one(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
            results = [function(*pair, {}) for pair in zip(achieved, desired, strict=True)]
            return np.array(results, float).reshape(len(achieved))

        together = None
        with warnings.catch_warnings(action="ignore"):
            with contextlib.suppress(Exception):
                together = batched(*self._trial_goals())
            try:
                apart = one_by_one(*self._trial_goals())
            except Exception as error:
                if together is None:
                    raise UsageError(
                        f"{name}, given only goals and an empty info, raises {describe(error)}"
                    ) from error
                return batched
        agree = together is not None and np.allclose(together, apart, equal_nan=True)
        return batched if agree else one_by_one

    def _trial_goals(self) -> tuple[np.ndarray, np.ndarray]:
        """Every other pair is equal. There are more rows than any axis of a goal has entries."""
        space = copy.deepcopy(self._space[DESIRED])
        space.seed(0)
        achieved = np.array([space.sample() for _ in range(max(space.shape or (1,)) + 4)])
        desired = np.roll(achieved, 1, axis=0)
        desired[::2] = achieved[::2]
        return achieved, desired


def find_goals(env: gym.Env, takes_tensors: bool) -> Goals | None:
    """Those of an environment that observes both goals and has `compute_reward`."""
    space = env.observation_space
    if not (isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= space.keys()):
        return None
    stack: list[Any] = all_layers(env)
    if isinstance(stack[-1], AsyncVectorEnv):  # its copies are in other processes
        with contextlib.closing(stack[-1].env_fns[0]()) as single:
            stack += layers(single)
    for depth, layer in enumerate(stack, 1):
        if callable(getattr(layer, "compute_reward", None)):
            return Goals(stack[:depth], space, takes_tensors)
    return None
