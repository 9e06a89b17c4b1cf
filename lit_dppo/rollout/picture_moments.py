"""Gives all the pixels of a picture's channel one mean and one variance.

Observation normalisation then keeps the picture's shapes, which statistics per pixel would distort.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spaces.pictures import side_axes
from lit_dppo.rollout.filter import Moments

_FAINT = 0.01  # of the pooled standard deviation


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
        pooled = around_shared.mean(sides, keepdims=True)
        if not _would_be_lost(squares[entries], pooled, sides):
            mean[entries] = shared
            squares[entries] = pooled
    return [dataclasses.replace(whole, mean=mean, squares=squares)]


def _would_be_lost(squares: np.ndarray, pooled: np.ndarray, sides: tuple[int, int]) -> bool:
    """Whether most rows or columns vary far less than the whole, as in a table of mixed units."""
    for side in sides:
        lines = squares.mean(side, keepdims=True)
        shares = np.divide(lines, pooled, out=np.zeros_like(lines), where=pooled > 0)
        if shares.any() and np.median(shares[shares > 0]) < _FAINT**2:
            return True
    return False
