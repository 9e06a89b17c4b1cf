"""Tells whether two modules are built alike, and whether two actors act alike."""

import contextlib
import functools
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from lit_dppo.networks.actor import Actor, seeded
from lit_dppo.networks.architecture import Architecture

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def structure(module: nn.Module) -> list[object]:
    """All that decides what a module computes, except its weights' values."""
    return [(name, _outline_of_module(part)) for name, part in module.named_modules()]


def _outline_of_module(module: nn.Module) -> object:
    """Its class, hooks, weights' shapes and public attributes, without its children."""
    hook_counts = [len(getattr(module, hooks)) for hooks in _HOOKS]
    shapes = {name: getattr(weight, "shape", None) for name, weight in module._parameters.items()}
    attributes = {
        name: _outline(value)
        for name, value in vars(module).items()
        if not name.startswith("_") and name != "training"
    }
    return type(module).__module__, type(module).__qualname__, hook_counts, shapes, attributes


def _outline(value: object) -> object:
    if isinstance(value, functools.partial):
        return _outline(value.func), _outline(value.args), _outline(list(value.keywords.items()))
    if isinstance(value, list | tuple):
        return [_outline(item) for item in value]
    if value is None or isinstance(value, int | float | str):
        return value
    return getattr(value, "__module__", None), getattr(value, "__name__", type(value).__name__)


def probe_inputs(architecture: Architecture, rows: int = 8) -> tuple[Tensor, Tensor]:
    """Observations as a network reads them, and recurrent states. They are always the same."""
    with seeded(0):
        observations = torch.randn(rows, architecture.observations.size)
        return observations, torch.randn(rows, architecture.state_size).tanh()


def acts_alike(trained: Actor, rebuilt: Actor, architecture: Architecture) -> bool:
    """Whether `rebuilt`, given the weights of `trained`, gives the same actions."""
    try:
        rebuilt.load_state_dict(trained.state_dict())
    except RuntimeError:
        return False
    ours = _probe(trained, architecture)
    theirs = _probe(rebuilt, architecture)
    return torch.allclose(ours, theirs, rtol=1e-2, atol=1e-3 * float(ours.abs().max()))


@torch.no_grad()
def _probe(actor: Actor, architecture: Architecture) -> Tensor:
    device = next(actor.parameters()).device
    observations, state = probe_inputs(architecture)
    with evaluating(actor), seeded(0):
        features, _ = actor.features(observations.to(device), state.to(device))
        return actor.head(features).cpu()


@contextlib.contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Put a module in evaluation mode, and give each part its own mode back afterwards."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes:
            part.training = mode
