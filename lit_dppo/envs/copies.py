"""One open copy of an environment. Training, evaluation, `play` and `check` all step this."""

import functools
import numbers
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np

from lit_dppo.envs.spaces.masks import MaskReader
from lit_dppo.envs.state.simulations import DivergenceWatch
from lit_dppo.errors import UsageError, describe, tell

OLD_API = (
    "follows the old Gym API, and Gymnasium's is needed: reset(seed=, options=) returns "
    "(observation, info), and step returns five values. Update it, or wrap it with Shimmy's "
    "GymV21CompatibilityV0."
)
_SIGNS_OF_OLD_API = (
    "reset() got an unexpected keyword argument 'seed'",
    "reset() got an unexpected keyword argument 'options'",
    "values to unpack (expected 2",  # a wrapper has unpacked an old `reset`'s observation
    "not enough values to unpack (expected 5, got 4)",
)


class Outcome(NamedTuple):
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: Any


class EnvCopy:
    def __init__(self, env: gym.Env, name: str) -> None:
        self.env, self.name = env, name
        self._watch = DivergenceWatch(env)
        self.latest: tuple[Any, Any] = None, None  # the observation and the info

    @functools.cached_property
    def masks(self) -> MaskReader:
        return MaskReader(self.env, self.name)

    def mask(self) -> np.ndarray:
        """Of the next action."""
        return self.masks.read(*self.latest)

    def try_step(self, action: Any) -> Outcome | None:
        """For a random action, which is first changed to one that any mask allows."""
        return self.step(self.masks.allowed(action, *self.latest))

    def reset(self, seed: int | None = None) -> Any:
        """The first observation."""
        try:
            result: Any = self.env.reset(seed=seed)
        except (TypeError, ValueError) as error:
            self._refuse_old_api(error)
            raise
        is_pair = isinstance(result, tuple | list) and len(result) == 2
        if not is_pair or isinstance(result[1], numbers.Number | np.ndarray):
            raise UsageError(f"{self.name} {OLD_API}")
        self._watch.begin_episode()
        self.latest = result[0], result[1]
        return result[0]

    def step(self, action: Any) -> Outcome | None:
        """None if MuJoCo's simulation has diverged, which makes the step meaningless."""
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
        except Exception as error:
            kind = f"{type(error).__module__}.{type(error).__name__}"
            if kind == "dm_control.rl.control.PhysicsError" or self._watch.has_diverged():
                return None  # dm_control raises where MuJoCo itself only counts
            self._refuse_old_api(error)
            raise
        if self._watch.has_diverged():
            return None
        self.latest = observation, info
        reward = reward if isinstance(reward, float) else self._one_number(reward)
        return Outcome(observation, reward, bool(terminated), bool(truncated), info)

    def watch_anew(self) -> None:
        """After a restore, which may have brought another simulation."""
        self._watch.begin_episode()

    def close(self, warn: bool = True) -> None:
        """A simulator that fails to close has done its work all the same."""
        try:
            self.env.close()
        except (Exception, SystemExit) as error:
            if warn:
                tell(f"Warning: {self.name}'s close() raised {describe(error)}.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close(warn=False)

    def _one_number(self, reward: Any) -> float:
        try:
            return float(reward.item() if hasattr(reward, "item") else np.asarray(reward).item())
        except (TypeError, ValueError, RuntimeError):
            problem = f"gave the reward {reward!r:.80}, which is not one number"
            raise UsageError(f"{self.name} {problem}") from None

    def _refuse_old_api(self, error: Exception) -> None:
        frame = error.__traceback__
        while frame and frame.tb_next:
            frame = frame.tb_next
        module = frame.tb_frame.f_globals.get("__name__", "") if frame else ""
        is_callers = module.startswith("gymnasium.") or module == __name__  # not the user's own bug
        if is_callers and any(sign in str(error) for sign in _SIGNS_OF_OLD_API):
            raise UsageError(f"{self.name} {OLD_API}") from error
