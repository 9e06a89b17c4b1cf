"""Reaches the copies inside Gymnasium's `SyncVectorEnv` and `AsyncVectorEnv`, and guards them."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from lit_dppo.envs.state.simulations import DivergenceWatch
from lit_dppo.envs.vector.info import apart_from_masks
from lit_dppo.envs.wrappers import all_layers
from lit_dppo.errors import EnvError

_Result = TypeVar("_Result")
_APPLY = "_lit_dppo_apply"  # on a copy in another process: calls a function with that copy


@contextlib.contextmanager
def reachable_copies() -> Iterator[None]:
    """An `AsyncVectorEnv` that is built meanwhile works with `in_each_copy`.

    Its `call` only calls a copy's own methods, so each copy is given one as it is built.
    """
    construct = AsyncVectorEnv.__init__

    @functools.wraps(construct)
    def with_reachable_copies(
        self: AsyncVectorEnv, env_fns: Sequence[Callable[[], gym.Env]], *args: Any, **kwargs: Any
    ) -> None:
        makers = [functools.partial(_make_reachable, make) for make in env_fns]
        construct(self, makers, *args, **kwargs)

    AsyncVectorEnv.__init__ = with_reachable_copies  # type: ignore[method-assign]
    try:
        yield
    finally:
        AsyncVectorEnv.__init__ = construct  # type: ignore[method-assign]


def _make_reachable(make: Callable[[], gym.Env]) -> gym.Env:
    env = make()
    setattr(env, _APPLY, functools.partial(_apply, env))
    return env


def _apply(env: gym.Env, function: Callable[[gym.Env], _Result]) -> _Result:
    return function(env)


def in_each_copy(
    batch: SyncVectorEnv | AsyncVectorEnv, function: Callable[[gym.Env], _Result]
) -> list[_Result]:
    """What the function gives for each copy. It runs in the copy's own process."""
    if isinstance(batch, SyncVectorEnv):
        return [function(each) for each in batch.envs]
    if not all(batch.call("has_wrapper_attr", _APPLY)):
        raise EnvError(
            "the wrappers inside an AsyncVectorEnv that was built beforehand cannot be checked. "
            "Build it inside the function that you name as the environment."
        )
    return list(batch.call(_APPLY, function))


class BatchWatch:
    """Guards a vector environment's copies, and finds those in which MuJoCo diverges."""

    def __init__(self, env: VectorEnv, name: str) -> None:
        self._env = env
        self._name = name
        self._guarded: list[SyncVectorEnv | AsyncVectorEnv] = []

    def begin(self) -> None:
        """Call this before the first reset, and after a restore, which replaces the copies."""
        found = all_layers(self._env)
        self._guarded = [each for each in found if isinstance(each, SyncVectorEnv | AsyncVectorEnv)]
        for batch in self._guarded:
            in_each_copy(batch, _guard)

    def diverged(self, ended: np.ndarray) -> np.ndarray:
        """Which copies diverged in the step just taken. Each of those has ended its episode."""
        flags = np.zeros(len(ended), bool)
        for batch in self._guarded if ended.any() else ():
            own = in_each_copy(batch, _take_divergence)
            if batch is self._env.unwrapped:
                flags[:] = own
            elif any(own):
                raise unstable_batch_error(self._name)
        return flags


def unstable_batch_error(name: str) -> EnvError:
    """For a vector environment of the user's own, in which no single episode can be ended."""
    return EnvError(
        f"the simulation of {name} went unstable, and MuJoCo reset it. Only a SyncVectorEnv or an "
        "AsyncVectorEnv can be made to end that one episode. Use one of those, or make the "
        "simulation stable, with a shorter timestep or more damping."
    )


class _GuardedStep:
    """Takes the place of a copy's `step`. A wrapper would hide the copy from the user's code."""

    def __init__(self, env: gym.Env) -> None:
        self.watch = DivergenceWatch(env)
        self.has_diverged = False
        self._step = env.step
        self._reset = env.reset
        self._observation = None

    def reset(self, *args: Any, **kwargs: Any) -> tuple:
        """Takes the place of its `reset`."""
        self._observation, info = self._reset(*args, **kwargs)
        self.watch.begin_episode()
        return self._observation, apart_from_masks(info)

    def __call__(self, action: object) -> tuple:
        try:
            observation, reward, terminated, truncated, info = self._step(action)
        except Exception as error:
            if not self.watch.explains(error):
                raise
            return self._end_as_diverged()
        if self.watch.has_diverged():
            return self._end_as_diverged()
        info = apart_from_masks(info)
        if terminated or truncated:  # a reset in the same step may reuse the arrays
            observation = copy.deepcopy(observation)
            info = _with_own_arrays(info)
        self._observation = observation
        return observation, reward, terminated, truncated, info

    def _end_as_diverged(self) -> tuple:
        """A time limit makes the batch reset this copy, in whichever way it does that."""
        self.has_diverged = True
        return self._observation, 0.0, False, True, {}


def _guard(env: Any) -> None:
    if isinstance(env.step, _GuardedStep):
        env.step.watch.begin_episode()  # its counters were restored as copies
        return
    guard = _GuardedStep(env)
    env.step = guard
    env.reset = guard.reset


def _take_divergence(env: Any) -> bool:
    has_diverged = env.step.has_diverged
    env.step.has_diverged = False
    return has_diverged


def _with_own_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_own_arrays(part) for key, part in value.items()}
    return value.copy() if isinstance(value, np.ndarray) else value
