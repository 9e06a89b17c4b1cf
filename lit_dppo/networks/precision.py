"""Where mixed precision must stop, and what a device can compute in."""

import contextlib
import functools

import torch
from torch import Tensor, nn

_NOTHING = contextlib.nullcontext()


def without_autocast(beside: Tensor) -> contextlib.AbstractContextManager[object]:
    """Turn mixed precision off on that tensor's device.

    Heads and the LSTM need this: bf16's three digits are too few for a ratio or a value's error.
    """
    kind = "cpu" if beside.is_cpu else beside.device.type
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else _NOTHING


def in_float32(head: nn.Module, features: Tensor) -> Tensor:
    """Apply `head` in float32, even under mixed precision."""
    with without_autocast(features):
        return head(features.float())


@functools.cache
def widest_float(device: torch.device) -> torch.dtype:
    """float64, or float32 on a device without it, such as Apple's MPS."""
    try:
        return torch.zeros(1, dtype=torch.float64, device=device).dtype
    except TypeError:
        return torch.float32
