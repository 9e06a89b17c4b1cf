"""Tells the kinds of simulator apart by what a builder takes, and by what it gives back."""

import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from lit_dppo.envs.wrappers import is_task, layers
from lit_dppo.errors import UsageError

_HARMLESS = gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker


def is_tensor_simulator(thing: Any) -> bool:
    """Whether an object or a class has the methods of rsl_rl's `VecEnv`."""
    own = thing if isinstance(thing, type) else type(thing)
    return all(callable(getattr(own, name, None)) for name in ("get_observations", "step"))


def is_batched(thing: Any) -> bool:
    if isinstance(thing, VectorEnv):
        return True
    return is_tensor_simulator(thing) and all(
        hasattr(thing, n) for n in ("num_envs", "num_actions")
    )


def may_build_a_batch(builder: Any) -> bool:
    """Whether to call it with `num_envs`. Names may come from a checkpoint, so this is strict."""
    if isinstance(builder, type):
        is_plain = issubclass(builder, gym.Env) and "num_envs" not in _parameters(builder)
        return issubclass(builder, VectorEnv) or (is_tensor_simulator(builder) and not is_plain)
    return callable(builder) and "num_envs" in _parameters(builder)


def takes_any_keyword(builder: Any) -> bool:
    kinds = [parameter.kind for parameter in _parameters(builder).values()]
    return inspect.Parameter.VAR_KEYWORD in kinds


def build(builder: Callable[..., Any], kwargs: dict[str, Any], count: int, name: str) -> Any:
    """An ordinary environment, or a batch of `count`."""
    if may_build_a_batch(builder) and "num_envs" not in kwargs:
        built = builder(num_envs=count, **kwargs)
        default = getattr(_parameters(builder).get("num_envs"), "default", inspect.Parameter.empty)
        if not is_batched(built) and default not in (inspect.Parameter.empty, count):
            close(built)  # the name means something else to it
            built = builder(**kwargs)
    else:
        is_open = takes_any_keyword(builder) and "num_envs" not in kwargs
        try:
            built = builder(**kwargs)
        except TypeError as error:
            if not (is_open and "num_envs" in str(error)):
                raise
            built = builder(num_envs=count, **kwargs)
        if is_batched(built) and built.num_envs != count and is_open:
            close(built)
            built = builder(num_envs=count, **kwargs)
    if is_batched(built) and ("num_envs" in kwargs or built.num_envs != count):
        close(built)
        raise UsageError(
            f"{name} gave a batch of {built.num_envs} where {count} were wanted. It must take the "
            "number as `num_envs`, which comes from data.num_envs and not from its kwargs."
        )
    return built


def can_step_as_a_task(env: gym.Env) -> bool:
    """Whether it is a MujocoTask with nothing around it that a batch would pass over."""
    *outer, core = layers(env)
    return is_task(core) and core._can_batch and all(type(layer) in _HARMLESS for layer in outer)


def close(simulator: Any) -> None:
    """rsl_rl's interface has no `close`, though most simulators do."""
    getattr(simulator, "close", lambda: None)()


def _parameters(builder: Any) -> Any:
    try:
        return inspect.signature(builder).parameters
    except (TypeError, ValueError):  # some built-in callables have none
        return {}
