"""Recognises the old Gym API, by a method's signature or by the shape of what it returns."""

import contextlib
import inspect
import numbers
from collections.abc import Callable

import gymnasium as gym
import numpy as np

from lit_dppo.envs.wrappers import layers
from lit_dppo.errors import UsageError


def refusal(name: str) -> UsageError:
    """The error for an environment that follows it, with what to do."""
    return UsageError(
        f"{name} follows the old Gym API, and Gymnasium's is needed: reset(seed=, options=) "
        "returns (observation, info), and step returns five values. Update it, or wrap it with "
        "Shimmy's GymV21CompatibilityV0."
    )


def is_old_class(cls: object) -> bool:
    """Whether it derives from the `Env` of the old `gym` package."""
    return isinstance(cls, type) and any(base.__module__ == "gym.core" for base in cls.__mro__)


def is_old_reset(result: object) -> bool:
    """Whether `reset` has returned a bare observation, and not `(observation, info)`."""
    if not (isinstance(result, tuple | list) and len(result) == 2):
        return True
    return isinstance(result[1], numbers.Number | np.ndarray)


def is_old_step(result: object) -> bool:
    """Whether `step` has returned four values."""
    return isinstance(result, tuple | list) and len(result) == 4


def broke_reset(env: gym.Env, seed: int | None) -> bool:
    """After `env.reset` has raised: whether the old API is why."""
    outermost, *inner = layers(env)
    # Gymnasium's wrappers always pass `options` on.
    if not _accepts(outermost.reset, "seed"):
        return True
    if not all(_accepts(layer.reset, "seed", "options") for layer in inner):
        return True
    for layer in inner:
        with contextlib.suppress(Exception):
            return is_old_reset(layer.reset(seed=seed))
    return False


def broke_step(env: gym.Env, action: object) -> bool:
    """After `env.step` has raised: whether a wrapper was handed four values.

    The step is tried again on each inner layer. The first that returns shows what its wrapper got.
    """
    for layer in layers(env)[1:]:
        with contextlib.suppress(Exception):
            return is_old_step(layer.step(action))
    return False


def _accepts(method: Callable[..., object], *keywords: str) -> bool:
    try:
        inspect.signature(method).bind(**dict.fromkeys(keywords))
    except TypeError:
        return False
    except ValueError:  # a compiled method may have no signature
        pass
    return True
