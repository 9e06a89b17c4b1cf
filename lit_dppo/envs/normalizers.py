"""Bypasses Gymnasium's wrappers that normalise with running statistics of their own.

Each copy would learn its own, which neither evaluation nor the policy file would have. A wrapper
outside one was written for normalised values. It is dropped if it is a pure limit, kept if it means
the same for raw values, and otherwise refused.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from gymnasium.wrappers import vector

from lit_dppo.envs import wrapper_trials as trials
from lit_dppo.envs.vector.copies import in_each_copy
from lit_dppo.envs.wrapper_trials import Signal, Wrapper
from lit_dppo.envs.wrappers import held_envs, layers, listed_envs
from lit_dppo.errors import EnvError

_OBSERVATION_NORMALIZERS = wrappers.NormalizeObservation, vector.NormalizeObservation
_REWARD_NORMALIZERS = wrappers.NormalizeReward, vector.NormalizeReward
_NORMALIZER_NAMES = {"observation": "NormalizeObservation", "reward": "NormalizeReward"}


class Rules(NamedTuple):
    """How a stored policy's environment was built. A new run has the defaults."""

    keep_observations: bool = False  # NormalizeObservation stays
    unchecked: bool = False  # nothing is refused, and whatever saturates is dropped
    keep_rewards: bool = False  # NormalizeReward stays


@dataclasses.dataclass
class Bypass:
    """The names of the wrappers that were bypassed, or that now get raw values."""

    normalizers: list[str] = dataclasses.field(default_factory=list)
    limiters: list[str] = dataclasses.field(default_factory=list)  # pure limits outside those
    exposed: list[str] = dataclasses.field(default_factory=list)  # a user's other wrappers there
    refusals: list[str] = dataclasses.field(default_factory=list)
    keeps_observations: bool = False
    # The signals that have become raw, and whether each is known to have done so in every copy.
    raw: dict[Signal, bool] = dataclasses.field(default_factory=dict)

    def describe(self) -> str | None:
        """The notice for the user, if there is anything to say."""
        if self.keeps_observations:
            return (
                "Warning: this policy has learnt through NormalizeObservation, whose statistics it "
                "does not hold. Its scores are unreliable, so train it anew."
            )
        if self.refusals:
            problem = "this policy has learnt through wrappers that a new run refuses"
            return f"Warning: {problem}, so train it anew. {self.refusals[0]}"
        if not self.normalizers:
            return None
        line = f"Bypassing {_listed(self.normalizers)}"
        if self.limiters:
            line += f" and the limit in {_listed(self.limiters)}"
        line += ": lit_dppo normalises by itself, and the policy takes raw observations."
        if self.exposed:
            line += f" Warning: {_listed(self.exposed)} must now cope with raw values."
        return line


def bypass_normalizers(env: object, rules: Rules) -> Bypass:
    """Make them pass values through. One with frozen statistics is a fixed transform, and stays."""
    return _bypass(env, rules, set())


def _bypass(env: object, rules: Rules, seen: set[int]) -> Bypass:
    """From the inside out, so that each layer is judged by what reaches it."""
    stack: list[Any] = [layer for layer in layers(env) if id(layer) not in seen]
    if not stack:
        return Bypass()
    seen.update(map(id, stack))
    bypass = _bypass_inside(stack[-1], rules, seen)
    for layer in reversed(stack):
        if bypass.raw and not trials.is_gymnasiums(type(layer)):
            bypass.exposed.append(type(layer).__name__)
        _switch_off(layer, rules, bypass)
        if isinstance(layer, Wrapper):
            for signal in list(bypass.raw):
                _adapt(layer, signal, rules, bypass)
    bypass.exposed = [name for name in bypass.exposed if name not in bypass.limiters]
    return bypass


def _bypass_inside(core: object, rules: Rules, seen: set[int]) -> Bypass:
    """In a vector environment's copies, or in the environments that another holds."""
    distant = Rules(True, True, True) if rules.unchecked else rules
    if isinstance(core, AsyncVectorEnv):
        parts = in_each_copy(core, functools.partial(bypass_normalizers, rules=distant))
    elif isinstance(core, SyncVectorEnv):
        parts = [_bypass(copy, rules, seen) for copy in core.envs]
    else:
        parts = [_bypass(inner, rules, seen) for inner in held_envs(core)]
        parts += [_bypass(inner, distant, seen) for inner in listed_envs(core)]
    passes_on = isinstance(core, SyncVectorEnv | AsyncVectorEnv)  # a holder may do anything
    whole = Bypass()
    for part in parts:
        whole.normalizers += part.normalizers
        whole.limiters += part.limiters
        whole.exposed += part.exposed
        whole.refusals += part.refusals
        whole.keeps_observations |= part.keeps_observations
        for signal in part.raw:
            whole.raw[signal] = passes_on and all(each.raw.get(signal) for each in parts)
    return whole


def _switch_off(layer: object, rules: Rules, bypass: Bypass) -> None:
    if isinstance(layer, _OBSERVATION_NORMALIZERS) and layer.update_running_mean:
        if rules.keep_observations:
            bypass.keeps_observations = True
            return
        statistics = layer.obs_rms
        bypass.raw["observation"] = True
    elif isinstance(layer, _REWARD_NORMALIZERS) and layer.update_running_mean:
        if rules.keep_rewards:
            return
        statistics = layer.return_rms
        bypass.raw["reward"] = True
    else:
        return
    statistics.mean = 0 * statistics.mean
    statistics.var = np.ones_like(statistics.var)
    layer.update_running_mean = False
    layer.epsilon = 0.0
    bypass.normalizers.append(type(layer).__name__)


def _adapt(layer: Wrapper, signal: Signal, rules: Rules, bypass: Bypass) -> None:
    """Drops, keeps or refuses a wrapper that now gets that signal raw."""
    name = type(layer).__name__
    method = trials.transform_name(layer, signal)
    is_limit = bool(method and bypass.raw[signal] and trials.is_pure_limit(layer, signal, method))
    if method and is_limit and not rules.unchecked:
        setattr(layer, method, _WithoutLimit(getattr(layer, method), name, signal))
        bypass.limiters.append(name)
    has_transform = bool(method) and not is_limit
    has_own_step = not trials.is_gymnasiums(type(layer).step)
    if has_transform or (has_own_step and not (is_limit and rules.unchecked)):
        if signal == "reward" and not rules.unchecked and trials.replaces_rewards(layer):
            del bypass.raw[signal]  # what lies outside it never saw normalised ones
        elif not trials.ignores_units(layer, signal):
            bypass.refusals.append(_refusal(name, signal))
    is_single = method == signal
    if rules.unchecked and is_single and trials.saturates(layer, signal, signal):
        setattr(layer, signal, _unchanged)
        bypass.limiters.append(name)


def _refusal(name: str, signal: Signal) -> str:
    normalizer = _NORMALIZER_NAMES[signal]
    return (
        f"{name} works on {signal}s from {normalizer}, which lit_dppo bypasses because it "
        f"normalises by itself. It is not known to be a pure limit after that, nor to mean the "
        f"same for raw {signal}s. Remove {normalizer}, and give {name} its numbers in raw units."
    )


class _WithoutLimit:
    """Passes values through. The wrapper still sees a tiny copy, in case it starts to do more."""

    def __init__(self, transform: Callable[[Any], Any], name: str, signal: Signal) -> None:
        self._transform = transform
        self._name = name
        self._signal = signal

    def __call__(self, value: Any) -> Any:
        taken = self._transform(value * trials.TINY)
        if self._signal == "reward":
            value = value * (taken != 0)  # a bound of 0 is the same in any units
        given = value * trials.TINY
        if np.any(abs(taken - given) > trials.TOLERANCE * abs(given) + 1e-37):
            raise EnvError(_refusal(self._name, self._signal))
        return value


def _unchanged(value: object) -> object:
    return value


def _listed(names: list[str]) -> str:
    return ", ".join(dict.fromkeys(names))
