"""One open copy of an environment. Training, evaluation, `play` and `check` all step this."""

import functools
from typing import NamedTuple, Self

import gymnasium as gym
import numpy as np

from lit_dppo.envs import old_api
from lit_dppo.envs.spaces.masks import MaskReader
from lit_dppo.envs.state.simulations import DivergenceWatch
from lit_dppo.envs.vector.view import VectorView
from lit_dppo.errors import UsageError, describe, tell


class Outcome(NamedTuple):
    """What `step` gave, with the reward as a float and the two flags as booleans."""

    observation: object
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, object]


class EnvCopy:
    """An environment whose results are checked, and whose MuJoCo simulation is watched."""

    def __init__(self, env: gym.Env, name: str) -> None:
        self.env = env
        self.name = name
        self.latest: tuple[object, object] = (None, None)  # the observation and the info
        self._watch = DivergenceWatch(env)
        self._view = env if isinstance(env, VectorView) else None  # it watches its own copy
        self._has_stepped = False

    @functools.cached_property
    def masks(self) -> MaskReader:
        """Finds this copy's action masks."""
        return MaskReader(self.env, self.name)

    def mask(self) -> np.ndarray:
        """Which choices the next action may take."""
        return self.masks.read(*self.latest)

    def try_step(self, action: object) -> Outcome | None:
        """Step with a random action, which is first changed to one that any mask allows."""
        return self.step(self.masks.allowed(action, *self.latest))

    def reset(self, seed: int | None = None) -> object:
        """Begin an episode, and give its first observation."""
        try:
            result = self.env.reset(seed=seed)
        except (TypeError, ValueError) as error:
            if not self._has_stepped and old_api.broke_reset(self.env, seed):
                raise old_api.refusal(self.name) from error
            raise
        if old_api.is_old_reset(result):
            raise old_api.refusal(self.name)
        self._watch.begin_episode()
        observation, info = result
        self.latest = observation, info
        return observation

    def step(self, action: object) -> Outcome | None:
        """None if MuJoCo's simulation has diverged, which makes the step meaningless."""
        result = None
        try:
            result = self.env.step(action)
            observation, reward, terminated, truncated, info = result
        except Exception as error:
            if self._watch.explains(error):
                return None
            # A wrapper fails to unpack an old result with a ValueError, in the very first step.
            may_be_inside = isinstance(error, ValueError) and not self._has_stepped
            if old_api.is_old_step(result) or (
                may_be_inside and old_api.broke_step(self.env, action)
            ):
                raise old_api.refusal(self.name) from error
            raise
        self._has_stepped = True
        if self._watch.has_diverged() or (self._view and self._view.has_diverged):
            return None
        self.latest = observation, info
        reward = reward if isinstance(reward, float) else self._one_number(reward)
        return Outcome(observation, reward, bool(terminated), bool(truncated), info)

    def watch_anew(self) -> None:
        """Call this after a restore, which may have replaced the simulation."""
        self._watch.begin_episode()

    def close(self, warn: bool = True) -> None:
        """A failure to close is only a warning, because the work is done."""
        try:
            self.env.close()
        except (Exception, SystemExit) as error:
            if warn:
                tell(f"Warning: {self.name}'s close() raised {describe(error)}.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close(warn=False)

    def _one_number(self, reward: object) -> float:
        try:
            return float(reward.item() if hasattr(reward, "item") else np.asarray(reward).item())
        except (TypeError, ValueError, RuntimeError):
            problem = f"gave the reward {reward!r:.80}, which is not one number"
            raise UsageError(f"{self.name} {problem}") from None
