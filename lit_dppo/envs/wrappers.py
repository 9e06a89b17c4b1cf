"""Reads a stack of wrappers, and bypasses those that normalise with statistics of their own.

Each copy would learn its own, which neither evaluation nor the policy file would have.
"""

from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers


def layers(env: gym.Env) -> list[Any]:
    """The wrappers from the outside in, and last the environment itself."""
    return [env, *layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def episode_limit(env: gym.Env) -> int | None:
    timers = [layer for layer in layers(env) if isinstance(layer, wrappers.TimeLimit)]
    return min((timer._max_episode_steps for timer in timers), default=None)


def bypass_normalizers(env: gym.Env, keep_observations: bool = False) -> list[str]:
    """Gives their names. One whose statistics are frozen is a fixed transform, and stays."""
    stack, names = _with_inner_envs(env, []), []
    for position, layer in enumerate(stack):
        is_observations = isinstance(layer, wrappers.NormalizeObservation)
        is_normalizer = is_observations or isinstance(layer, wrappers.NormalizeReward)
        if not (is_normalizer and layer.update_running_mean):
            continue
        names.append(type(layer).__name__)
        if not (is_observations and keep_observations):
            statistics = layer.obs_rms if is_observations else layer.return_rms
            statistics.mean, statistics.var = 0 * statistics.mean, np.ones_like(statistics.var)
            layer.update_running_mean, layer.epsilon = False, 0.0
            kind = wrappers.TransformObservation if is_observations else wrappers.TransformReward
            names += [_unclip(outer) for outer in stack[:position] if _is_clip(outer, kind)]
    return list(dict.fromkeys(names))


def describe_bypass(names: Sequence[str], keep_observations: bool) -> str | None:
    if keep_observations and any("Observation" in name for name in names):
        return (
            "Warning: this policy has learnt through NormalizeObservation, whose statistics it "
            "does not hold. Its scores are unreliable, so train it anew."
        )
    if not names:
        return None
    return (
        f"Bypassing {', '.join(names)}: lit_dppo normalises by itself. The policy takes raw "
        "observations, and scores are in the task's own units."
    )


def _with_inner_envs(env: gym.Env, found: list[Any]) -> list[Any]:
    """The layers, and those of any environment that the innermost holds as an attribute."""
    found += layers(env)
    for inner in list(vars(found[-1]).values()):
        if isinstance(inner, gym.Env) and not any(inner is layer for layer in found):
            _with_inner_envs(inner, found)
    return found


def _is_clip(layer: Any, transform: type) -> bool:
    """A clip after a normaliser is meant for normalised values, and would ruin raw ones."""
    if not isinstance(layer, transform):
        return False
    function: Callable[[Any], Any] = vars(layer)["func"]
    is_reward = transform is wrappers.TransformReward
    ones = 1.0 if is_reward else np.ones(vars(layer)["env"].observation_space.shape or ())
    try:
        return all(
            np.array_equal(function(sign * 0.25 * ones), sign * 0.25 * ones)
            and np.array_equal(function(sign * 1e6 * ones), function(sign * 1e7 * ones))
            for sign in (-1, 1)
        )
    except Exception:  # the function is the user's, and expects other values
        return False


def _unclip(layer: Any) -> str:
    layer.func = _unchanged
    return "the clip after it"


def _unchanged(value: Any) -> Any:
    return value
