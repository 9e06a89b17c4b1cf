"""The optimisers that `model.optimizer` names."""

from typing import Any

import torch
from torch.optim import Optimizer

from lit_dppo.algorithms.soap import Soap

_NEGLIGIBLE_MOMENTUM = 1e-30


def make_optimizer(name: str, groups: list[dict[str, Any]]) -> Optimizer:
    """`groups` are torch's parameter groups, each with its rate."""
    if name == "rmsprop":
        return torch.optim.RMSprop(groups, eps=1e-5, foreach=True)
    if name == "soap":
        return Soap(groups, betas=(0.9, 0.99), eps=1e-5, fused=True)
    adam = torch.optim.Adam(groups, eps=1e-5, amsgrad=name == "amsgrad", fused=True)
    # So that a GradScaler unscales the gradients before we clip them.
    adam._step_supports_amp_scaling = False
    return adam


def zero_tiny_momenta(optimizer: Optimizer) -> None:
    """A dead unit's momentum decays into denormal numbers, which Intel processors are slow with."""
    for state in optimizer.state.values():
        momentum = state.get("exp_avg")
        if momentum is not None and momentum.is_cpu:
            momentum.masked_fill_(momentum.abs() < _NEGLIGIBLE_MOMENTUM, 0)
