"""Tells an environment how far the run has come, where it has a `set_progress`."""

import functools
from collections.abc import Callable

from gymnasium.vector import AsyncVectorEnv

from lit_dppo.envs.wrappers import all_layers, is_task


def progress_hooks(env: object) -> list[Callable[[float], object]]:
    """Every layer's `set_progress`, from the inside out, so that a wrapper has the last word."""
    hooks: list[Callable[[float], object]] = []
    for layer in reversed(all_layers(env)):
        if callable(hook := getattr(layer, "set_progress", None)):
            hooks.append(layer._set_progress if is_task(layer) else hook)
        elif isinstance(layer, AsyncVectorEnv) and all(
            layer.call("has_wrapper_attr", "set_progress")
        ):
            hooks.append(functools.partial(layer.call, "set_progress"))
    return hooks


def set_progress(env: object, fraction: float) -> None:
    """Tell every layer the share of the budget that is spent."""
    for hook in progress_hooks(env):
        hook(fraction)
