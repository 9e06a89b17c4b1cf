"""The last step of observation normalisation, in torch. `Filter.__call__` is the same in NumPy."""

import torch
from torch import Tensor

from lit_dppo.rollout.filter import COMPRESSION

# Tensors, because `clamp` would export as an operator that small runtimes lack.
_STAGES = [(torch.tensor(-level), torch.tensor(level), share) for level, share in COMPRESSION]


def limited(standard: Tensor, floor: Tensor, ceiling: Tensor, compresses: bool) -> Tensor:
    """Standardised observations, with their outliers compressed if asked, and then clipped."""
    for low, high, share in _STAGES if compresses else ():
        inside = torch.minimum(torch.maximum(standard, low), high)
        standard = inside + share * (standard - inside)
    return torch.minimum(torch.maximum(standard, floor), ceiling)
