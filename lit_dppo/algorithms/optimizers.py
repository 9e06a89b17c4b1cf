"""The optimisers that `model.optimizer` names, and gradient clipping."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from lit_dppo.algorithms import lean_adam
from lit_dppo.algorithms.soap import Soap


def make_optimizer(name: str, groups: list[dict[str, Any]]) -> Optimizer:
    if name == "rmsprop":
        return torch.optim.RMSprop(groups, eps=1e-5, foreach=True)
    if name == "soap":
        return Soap(groups, betas=(0.9, 0.99), eps=1e-5, fused=True)
    adam = lean_adam.Adam if lean_adam.is_available() else torch.optim.Adam
    return adam(groups, eps=1e-5, amsgrad=name == "amsgrad", fused=True)


def clip_gradients(parameters: list[Tensor], max_norm: float) -> None:
    if lean_adam.is_available():
        lean_adam.clip_gradients(parameters, max_norm)
    else:
        torch.nn.utils.clip_grad_norm_(parameters, max_norm)
