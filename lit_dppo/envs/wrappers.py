"""Reads a stack of wrappers, and bypasses those that normalise with statistics of their own.

Each copy would learn its own, which neither evaluation nor the policy file would have.
"""

import copy
import sys
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.wrappers import vector

_OBSERVATION_NORMALIZERS = wrappers.NormalizeObservation, vector.NormalizeObservation
_REWARD_NORMALIZERS = wrappers.NormalizeReward, vector.NormalizeReward


def layers(env: Any) -> list[Any]:
    """The wrappers from the outside in, and last the environment itself."""
    is_wrapper = isinstance(env, gym.Wrapper | gym.vector.VectorWrapper)
    return [env, *layers(env.env)] if is_wrapper else [env]


def all_layers(env: Any, found: list[Any] | None = None) -> list[Any]:
    """The layers, and those of the environments that the innermost holds as attributes."""
    found = [] if found is None else found
    found += layers(env)
    core = found[-1]
    if isinstance(core, gym.vector.SyncVectorEnv):
        for inner in core.envs:
            found += all_layers(inner)
    if isinstance(core, BatchView) and not any(core.batch is layer for layer in found):
        all_layers(core.batch, found)
    for inner in list(getattr(core, "__dict__", {}).values()):
        is_env = isinstance(inner, gym.Env | gym.vector.VectorEnv)
        if is_env and not any(inner is layer for layer in found):
            all_layers(inner, found)
    return found


def episode_limit(env: Any) -> int | None:
    *outer, core = layers(env)
    limits = [layer._max_episode_steps for layer in outer if isinstance(layer, wrappers.TimeLimit)]
    if is_task(core) or isinstance(core, BatchView):
        limits.append(core.max_episode_steps)
    return min(filter(None, limits), default=None)


def is_task(env: Any) -> bool:
    """Whether it is a MujocoTask, whose module is not imported unless there is one."""
    module = sys.modules.get("lit_dppo.tasks.task")
    return module is not None and isinstance(env, module.MujocoTask)


class BatchView(gym.Env):
    """A batched simulator with one row, as an ordinary environment."""

    max_episode_steps: int | None
    batch: Any


class Bypass(NamedTuple):
    """The names of the wrappers that it concerns."""

    normalizers: tuple[str, ...] = ()
    limiters: tuple[str, ...] = ()  # clips and squashes outside those, which are bypassed too
    exposed: tuple[str, ...] = ()  # a user's other wrappers outside them
    keeps_observations: bool = False

    def describe(self) -> str | None:
        if self.keeps_observations:
            return (
                "Warning: this policy has learnt through NormalizeObservation, whose statistics it "
                "does not hold. Its scores are unreliable, so train it anew."
            )
        if not self.normalizers:
            return None
        line = f"Bypassing {', '.join(self.normalizers)}"
        if self.limiters:
            line += f" and the limit in {', '.join(self.limiters)}"
        line += ": lit_dppo normalises by itself, and the policy takes raw observations."
        if self.exposed:
            line += f" Warning: {', '.join(self.exposed)} must now cope with raw values."
        return line


def bypass_normalizers(env: Any, keep_observations: bool = False) -> Bypass:
    """One whose statistics are frozen is a fixed transform, and stays."""
    stack, normalizers, limiters, outside, kept = all_layers(env), [], [], [], False
    for position, layer in enumerate(stack):
        is_observations = isinstance(layer, _OBSERVATION_NORMALIZERS)
        is_normalizer = is_observations or isinstance(layer, _REWARD_NORMALIZERS)
        if not (is_normalizer and layer.update_running_mean):
            continue
        if is_observations and keep_observations:
            kept = True
            continue
        statistics = layer.obs_rms if is_observations else layer.return_rms
        statistics.mean, statistics.var = 0 * statistics.mean, np.ones_like(statistics.var)
        layer.update_running_mean, layer.epsilon = False, 0.0
        normalizers.append(layer)
        outside += stack[:position]
        method = "observation" if is_observations else "reward"
        for limiter in [outer for outer in stack[:position] if _saturates(outer, method)]:
            setattr(limiter, method, _unchanged)
            limiters.append(limiter)
    own = [layer for layer in outside if not type(layer).__module__.startswith("gymnasium.")]
    exposed = [layer for layer in own if layer not in limiters]
    return Bypass(_names(normalizers), _names(limiters), _names(exposed), kept)


def _names(stack: list[Any]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(type(layer).__name__ for layer in stack))


def _saturates(layer: Any, method: str) -> bool:
    """A clip or a squash after a normaliser is meant for normalised values, and ruins raw ones."""
    if not isinstance(layer, gym.RewardWrapper if method == "reward" else gym.ObservationWrapper):
        return False
    large = 1e6 if method == "reward" else np.full(layer.env.observation_space.shape or (), 1e6)
    try:
        trial = copy.deepcopy(layer, {id(layer.env): layer.env})  # it may have state of its own
        pairs = [[getattr(trial, method)(k * large) for k in (s, 10 * s)] for s in (-1, 1)]
        return any(np.shape(a) == np.shape(large) and np.array_equal(a, b) for a, b in pairs)
    except Exception:  # the code is the user's, and expects other values
        return False


def _unchanged(value: Any) -> Any:
    return value
