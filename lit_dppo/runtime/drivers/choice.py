"""Finds what the Fabric loop cannot honour, so that `run` can hand over to the Trainer."""

import dis
import functools
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any

from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.core.hooks import CheckpointHooks, DataHooks, ModelHooks

from lit_dppo.algorithms.agent import Agent
from lit_dppo.runtime.drivers.datamodule import RolloutData
from lit_dppo.runtime.run import RunCallback
from lit_dppo.settings import as_list

_FABRIC_KEYS = (
    *("accelerator", "devices", "num_nodes", "strategy", "precision", "logger", "callbacks"),
    *("default_root_dir", "enable_progress_bar"),
)
_MODULE_HOOKS = {
    name for hooks in (ModelHooks, DataHooks, CheckpointHooks) for name in vars(hooks)
} - {"configure_model", "__init__"} | {
    *("training_step", "validation_step", "backward", "optimizer_step", "optimizer_zero_grad"),
    *("configure_optimizers", "configure_callbacks", "configure_gradient_clipping"),
}
_CALLBACK_HOOKS = {name for name in vars(Callback) if name.startswith(("on_", "setup", "teardown"))}
# Attributes of a LightningModule that are missing or wrong without a Trainer.
_TRAINER_ONLY = {
    *("trainer", "log", "log_dict", "print", "optimizers", "lr_schedulers", "manual_backward"),
    *("global_rank", "local_rank", "all_gather", "clip_gradients"),
}


def needs_trainer(agent: Agent, data: RolloutData, settings: dict[str, Any]) -> str | None:
    """The first thing that does, by name."""
    return next(_causes(agent, data, settings), None)


def _causes(agent: Agent, data: RolloutData, settings: dict[str, Any]) -> Iterator[str]:
    yield from (f"trainer.{key}" for key in settings if key not in _FABRIC_KEYS)
    for callback in as_list(settings.get("callbacks")):
        name = type(callback).__name__
        if not isinstance(callback, RunCallback):
            yield name
        yield from (f"{name}.{hook}" for hook in _users_own(callback) if hook in _CALLBACK_HOOKS)
    if type(data) is not RolloutData:
        yield type(data).__name__
    if not agent.automatic_optimization:
        yield "Manual optimisation"
    for name, method in _users_own(agent).items():
        if name in _MODULE_HOOKS:
            yield f"{type(agent).__name__}.{name}"
        if code := getattr(inspect.unwrap(method), "__code__", None):
            yield from (f"self.{used}" for used in _used_on_self(code) if used in _TRAINER_ONLY)


def _users_own(thing: LightningModule | Callback) -> dict[str, Any]:
    """The methods that are neither ours nor a library's."""
    libraries = ("lit_dppo", "lightning", "torch", "builtins")
    classes = [c for c in type(thing).__mro__ if c.__module__.partition(".")[0] not in libraries]
    members = {k: v for owner in (*reversed(classes), thing) for k, v in vars(owner).items()}
    for name, member in members.items():
        if isinstance(member, property | functools.cached_property):
            members[name] = member.fget if isinstance(member, property) else member.func
    return {name: member for name, member in members.items() if callable(member)}


def _used_on_self(code: CodeType) -> Iterator[str]:
    for first, second in itertools.pairwise(dis.get_instructions(code)):
        # Python 3.13 loads two variables with one instruction.
        if as_list(first.argval)[-1:] == ["self"] and second.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield second.argval
        if isinstance(first.argval, CodeType):
            yield from _used_on_self(first.argval)
