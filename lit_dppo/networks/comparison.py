"""Tells whether two modules are built alike, and whether two actors act alike."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from lit_dppo.networks.actor import seeded
from lit_dppo.networks.architecture import Architecture

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def structure(module: nn.Module) -> list[Any]:
    """All that decides what a module computes, but for its weights' values."""
    return [
        (
            name,
            type(part).__module__,
            type(part).__qualname__,
            [len(getattr(part, hooks)) for hooks in _HOOKS],
            {key: getattr(weight, "shape", None) for key, weight in part._parameters.items()},
            {k: _outline(v) for k, v in vars(part).items() if k[0] != "_" and k != "training"},
        )
        for name, part in module.named_modules()
    ]


def _outline(value: Any) -> Any:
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


def acts_alike(trained: nn.Module, rebuilt: nn.Module, architecture: Architecture) -> bool:
    """Whether `rebuilt`, given the weights of `trained`, gives the same actions."""
    try:
        rebuilt.load_state_dict(trained.state_dict())
    except RuntimeError:
        return False
    ours, theirs = (_probe(actor, architecture) for actor in (trained, rebuilt))
    return torch.allclose(ours, theirs, rtol=1e-2, atol=1e-3 * float(ours.abs().max()))


@torch.no_grad()
def _probe(actor: Any, architecture: Architecture) -> Tensor:
    device = next(actor.parameters()).device
    observations, state = (tensor.to(device) for tensor in probe_inputs(architecture))
    with evaluating(actor), seeded(0):
        return actor.head(actor.features(observations, state)[0]).cpu()


@contextlib.contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes:
            part.training = mode
