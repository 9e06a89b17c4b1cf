"""Means and variances of tensors. Only the results leave the device."""

import torch
from torch import Tensor

from lit_dppo.networks.precision import widest_float
from lit_dppo.rollout.filter import Moments


def moments_of(samples: Tensor) -> Moments:
    """Of a tensor with a row for each sample."""
    if not len(samples):
        return Moments.empty(samples.shape[1])
    mean, squares = mean_and_squares(samples).cpu().double().numpy()
    return Moments(float(len(samples)), mean, squares)


def mean_and_squares(samples: Tensor) -> Tensor:
    """Each column's mean and sum of squared deviations, as two rows on the device."""
    origin = samples[0].to(widest_float(samples.device))  # so that a constant's mean is exact
    deviations = samples - origin
    shift = deviations.mean(dim=0)
    return torch.stack([origin + shift, deviations.sub_(shift).square_().sum(dim=0)])
