"""Tells the kinds of simulator apart by what a builder takes, and by what it gives back."""

import inspect
from collections.abc import Callable, Mapping
from typing import Protocol, TypeGuard

import gymnasium as gym
from gymnasium.vector import VectorEnv

from lit_dppo.envs.wrappers import is_task, layers
from lit_dppo.errors import UsageError, describe

_HARMLESS = gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker


class Batch(Protocol):
    """A `VectorEnv` or a tensor simulator."""

    num_envs: int


def is_tensor_simulator(thing: object) -> bool:
    """Whether an object or a class has the methods of rsl_rl's `VecEnv`."""
    own = thing if isinstance(thing, type) else type(thing)
    return all(callable(getattr(own, name, None)) for name in ("get_observations", "step"))


def is_batched(thing: object) -> TypeGuard[Batch]:
    """Whether a built simulator steps several copies at once."""
    if isinstance(thing, VectorEnv):
        return True
    sizes = ("num_envs", "num_actions")
    return is_tensor_simulator(thing) and all(hasattr(thing, size) for size in sizes)


def may_build_a_batch(builder: object) -> bool:
    """Whether to call it with `num_envs`. A checkpoint may name these, so this is strict."""
    if isinstance(builder, type):
        is_plain = issubclass(builder, gym.Env) and not takes(builder, "num_envs")
        return issubclass(builder, VectorEnv) or (is_tensor_simulator(builder) and not is_plain)
    return takes(builder, "num_envs")


def takes(builder: object, argument: str | None) -> bool:
    """Whether a class or a function has an argument of that name."""
    return argument in _parameters(builder)


def needs_a_device(builder: object) -> bool:
    """Whether it builds a batch, and has an argument `device` with no default."""
    parameter = _parameters(builder).get("device")
    return bool(parameter and parameter.default is parameter.empty) and may_build_a_batch(builder)


def takes_any_keyword(builder: object) -> bool:
    """Whether it has `**kwargs`."""
    kinds = [parameter.kind for parameter in _parameters(builder).values()]
    return inspect.Parameter.VAR_KEYWORD in kinds


def build(
    builder: Callable[..., object], kwargs: Mapping[str, object], count: int, name: str
) -> object:
    """An ordinary environment, or a batch of `count`."""
    if "num_envs" in kwargs:
        built = builder(**kwargs)
    elif may_build_a_batch(builder):
        built = _build_with_count(builder, kwargs, count)
    elif takes_any_keyword(builder):
        built = _build_open_ended(builder, kwargs, count, name)
    else:
        built = builder(**kwargs)
    if is_batched(built) and ("num_envs" in kwargs or built.num_envs != count):
        close(built)
        raise UsageError(
            f"{name} gave a batch of {built.num_envs} where {count} were wanted. It must take the "
            "number as `num_envs`, which comes from data.num_envs and not from its kwargs."
        )
    return built


def can_step_as_a_task(env: gym.Env) -> bool:
    """Whether it is a MujocoTask with nothing around it that a batch would skip."""
    *outer, core = layers(env)
    return is_task(core) and core._can_batch and all(type(layer) in _HARMLESS for layer in outer)


def close(simulator: object) -> None:
    """Close it if it can be: rsl_rl's interface has no `close`, though most simulators do."""
    if hasattr(simulator, "close"):
        simulator.close()


def _build_with_count(
    builder: Callable[..., object], kwargs: Mapping[str, object], count: int
) -> object:
    built = builder(num_envs=count, **kwargs)
    parameter = _parameters(builder).get("num_envs")
    if is_batched(built) or not parameter or parameter.default in (parameter.empty, count):
        return built
    close(built)  # one environment came back, so `num_envs` means something else to it
    return builder(**kwargs)


def _build_open_ended(
    builder: Callable[..., object], kwargs: Mapping[str, object], count: int, name: str
) -> object:
    """`**kwargs` does not show whether it wants `num_envs`, so it is first called without."""
    try:
        built = builder(**kwargs)
    except (TypeError, KeyError) as without:  # the two ways in which a keyword is missed
        try:
            return builder(num_envs=count, **kwargs)
        except (TypeError, KeyError) as error:
            raise UsageError(
                f"cannot build {name}: {describe(without)}. Called as a batch, with "
                f"num_envs={count}: {describe(error)}"
            ) from without
    if is_batched(built) and built.num_envs != count:
        close(built)
        return builder(num_envs=count, **kwargs)
    return built


def _parameters(builder: object) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(builder).parameters if callable(builder) else {}
    except (TypeError, ValueError):  # some built-in callables have none
        return {}
