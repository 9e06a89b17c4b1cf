"""The last step of observation normalisation, in torch. `Filter.__call__` is the same in NumPy."""

import torch
from torch import Tensor

from lit_dppo.rollout.filter import LARGEST_OUTLIER


def limited(standard: Tensor, limit: Tensor, compresses: bool) -> Tensor:
    """Standardised observations, which beyond `limit` are clipped, or else grow as a logarithm.

    It uses only Min, Max, Add, Sub and Log, which small ONNX runtimes have.
    """
    inside = torch.minimum(torch.maximum(standard, -limit), limit)
    if not compresses:
        return inside
    beyond = standard - inside
    one = beyond.new_ones(())
    largest = beyond.new_full((), LARGEST_OUTLIER)
    above = torch.minimum(torch.maximum(one + beyond, one), largest)
    below = torch.minimum(torch.maximum(one - beyond, one), largest)
    return inside + above.log() - below.log()
