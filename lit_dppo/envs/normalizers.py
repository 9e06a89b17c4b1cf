"""Bypasses Gymnasium's wrappers that normalise with running statistics of their own.

Each copy would learn its own, which neither evaluation nor the policy file would have.
"""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.wrappers import vector

from lit_dppo.envs.wrappers import all_layers

_OBSERVATION_NORMALIZERS = wrappers.NormalizeObservation, vector.NormalizeObservation
_REWARD_NORMALIZERS = wrappers.NormalizeReward, vector.NormalizeReward


class Bypass(NamedTuple):
    """The names of the wrappers that were bypassed, or that now get raw values."""

    normalizers: tuple[str, ...] = ()
    limiters: tuple[str, ...] = ()  # clips and squashes outside those, which are bypassed too
    exposed: tuple[str, ...] = ()  # a user's other wrappers outside them
    keeps_observations: bool = False

    def describe(self) -> str | None:
        """The notice for the user, if there is anything to say."""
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


def bypass_normalizers(env: object, keep_observations: bool = False) -> Bypass:
    """Make them pass values through. One with frozen statistics is a fixed transform, and stays."""
    stack = all_layers(env)
    normalizers: list[object] = []
    limiters: list[object] = []
    outside: list[object] = []
    kept = False
    for position, layer in enumerate(stack):
        if isinstance(layer, _OBSERVATION_NORMALIZERS) and layer.update_running_mean:
            if keep_observations:
                kept = True
                continue
            statistics = layer.obs_rms
            method = "observation"
        elif isinstance(layer, _REWARD_NORMALIZERS) and layer.update_running_mean:
            statistics = layer.return_rms
            method = "reward"
        else:
            continue
        statistics.mean = 0 * statistics.mean
        statistics.var = np.ones_like(statistics.var)
        layer.update_running_mean = False
        layer.epsilon = 0.0
        normalizers.append(layer)
        for outer in stack[:position]:
            outside.append(outer)
            if _saturates(outer, method):
                setattr(outer, method, _unchanged)
                limiters.append(outer)
    own = [layer for layer in outside if not type(layer).__module__.startswith("gymnasium.")]
    exposed = [layer for layer in own if layer not in limiters]
    return Bypass(_names(normalizers), _names(limiters), _names(exposed), kept)


def _names(stack: Sequence[object]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(type(layer).__name__ for layer in stack))


def _saturates(layer: object, method: str) -> bool:
    """A clip or a squash after a normaliser is meant for normalised values, and ruins raw ones."""
    large: float | np.ndarray
    if method == "reward" and isinstance(layer, gym.RewardWrapper):
        large = 1e6
    elif method == "observation" and isinstance(layer, gym.ObservationWrapper):
        large = np.full(layer.env.observation_space.shape or (), 1e6)
    else:
        return False
    try:
        trial = copy.deepcopy(layer, {id(layer.env): layer.env})  # it may have state of its own
        transform = getattr(trial, method)
        pairs = [(transform(sign * large), transform(10 * sign * large)) for sign in (-1, 1)]
        return any(np.shape(a) == np.shape(large) and np.array_equal(a, b) for a, b in pairs)
    except Exception:  # the code is the user's, and expects other values
        return False


def _unchanged(value: object) -> object:
    return value
