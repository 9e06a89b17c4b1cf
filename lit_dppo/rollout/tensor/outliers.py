"""The last step of observation normalisation, in torch. `Filter.__call__` is the same in NumPy."""

import torch
from torch import Tensor

from lit_dppo.rollout.filter import LARGEST_OUTLIER


def limited(standard: Tensor, limit: Tensor, compresses: bool) -> Tensor:
    """Standardised observations, which beyond `limit` are clipped, or else grow as a logarithm.

    It keeps to operators that small ONNX runtimes have.
    """
    inside = torch.minimum(torch.maximum(standard, -limit), limit)
    if not compresses:
        return inside
    one = standard.new_ones(())
    size = torch.maximum(standard * (one / limit), standard * (-one / limit))
    size = torch.minimum(torch.maximum(size, one), one * LARGEST_OUTLIER)
    return inside * (one + size.log())
