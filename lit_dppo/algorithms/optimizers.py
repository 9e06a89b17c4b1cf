"""The optimisers that `model.optimizer` names, and gradient clipping."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from lit_dppo.algorithms.soap import OneSidedSoap, Soap

_NEGLIGIBLE_MOMENTUM = 1e-30


def make_optimizer(name: str, groups: list[dict[str, Any]]) -> Optimizer:
    """`groups` are torch's parameter groups, each with its rate."""
    if name == "rmsprop":
        return torch.optim.RMSprop(groups, eps=1e-5, foreach=True)
    if soap := {"soap": Soap, "one_sided_soap": OneSidedSoap}.get(name):
        return soap(groups, betas=(0.9, 0.99), eps=1e-5, fused=True)
    adam = torch.optim.Adam(groups, eps=1e-5, amsgrad=name == "amsgrad", fused=True)
    # So that a GradScaler unscales the gradients before we clip them.
    adam._step_supports_amp_scaling = False
    return adam


def clip_gradients(parameters: Iterable[Tensor], limit: float) -> None:
    """As `clip_grad_norm_`, without its overhead, which shows on small networks."""
    gradients = [gradient for p in parameters if (gradient := p.grad) is not None]
    if not gradients:
        return
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
    if norm.is_cpu and norm.item() <= limit:  # a GPU would have to be waited for
        return
    torch._foreach_mul_(gradients, (limit / (norm + 1e-6)).clamp(max=1))


def zero_tiny_momenta(optimizer: Optimizer) -> None:
    """A dead unit's momentum decays into denormal numbers, which Intel processors are slow with."""
    for state in optimizer.state.values():
        momentum = state.get("exp_avg")
        if momentum is not None and momentum.is_cpu:
            momentum.masked_fill_(momentum.abs() < _NEGLIGIBLE_MOMENTUM, 0)
