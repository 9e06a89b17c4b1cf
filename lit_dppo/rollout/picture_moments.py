"""Gives all the pixels of a picture's channel one mean and one variance.

Observation normalisation then keeps the picture's shapes, which statistics per pixel would distort.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spaces.pictures import side_axes
from lit_dppo.rollout.filter import Moments


def pooled_by_channel(observed: Sequence[Moments], layout: Observations) -> list[Moments]:
    """A rollout's moments, for the filter. Those that are pooled stay so when they are merged."""
    if not layout.filtered_pictures:
        return list(observed)
    whole = observed[0].merged(observed[1:])
    mean = whole.mean.copy()
    squares = whole.squares.copy()
    for group in layout.filtered_pictures:
        entries = layout.entries_of(group).reshape(group.shape)
        sides = side_axes(group.shape)
        shared = mean[entries].mean(sides, keepdims=True)
        around_shared = squares[entries] + whole.count * np.square(mean[entries] - shared)
        mean[entries] = shared
        squares[entries] = around_shared.mean(sides, keepdims=True)
    return [dataclasses.replace(whole, mean=mean, squares=squares)]
