"""Tells an environment how far the run has come, where it has a `set_progress`."""

from collections.abc import Callable
from typing import Any

from gymnasium.vector import AsyncVectorEnv

from lit_dppo.envs.wrappers import all_layers, is_task


def progress_hooks(env: Any) -> list[Callable[[float], object]]:
    """Every layer's, from the inside out, so that a wrapper has the last word."""
    hooks = []
    for layer in reversed(all_layers(env)):
        if callable(hook := getattr(layer, "set_progress", None)):
            hooks.append(layer._set_progress if is_task(layer) else hook)
        elif isinstance(layer, AsyncVectorEnv) and all(
            layer.call("has_wrapper_attr", "set_progress")
        ):
            hooks.append(lambda fraction, layer=layer: layer.call("set_progress", fraction))
    return hooks


def set_progress(env: Any, fraction: float) -> None:
    for hook in progress_hooks(env):
        hook(fraction)
