"""Where mixed precision must stop, and what a device can compute in."""

import contextlib
import functools
from typing import Any

import torch
from torch import Tensor, nn

_NOTHING = contextlib.nullcontext()


def without_autocast(beside: Tensor) -> contextlib.AbstractContextManager[Any]:
    """For heads and memory. bf16 has three digits, too few for a ratio or a value's error."""
    kind = "cpu" if beside.is_cpu else beside.device.type
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else _NOTHING


def in_float32(head: nn.Module, features: Tensor) -> Tensor:
    with without_autocast(features):
        return head(features.float())


@functools.cache
def widest_float(device: torch.device) -> torch.dtype:
    """Apple's MPS has no float64."""
    try:
        return torch.zeros(1, dtype=torch.float64, device=device).dtype
    except TypeError:
        return torch.float32
