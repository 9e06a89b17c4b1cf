"""Summaries of scores, with percentile bootstrap intervals (Agarwal et al. 2021)."""

from collections.abc import Callable, Sequence

import numpy as np

_RESAMPLES = 2000


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean of the middle half, along the last axis."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(axis=-1)


def mean(scores: np.ndarray) -> np.ndarray:
    """The mean along the last axis."""
    return scores.mean(axis=-1)


def bootstrap(
    scores: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray] = mean
) -> tuple[np.ndarray, np.ndarray]:
    """The 95% interval of a statistic of the last axis. The same scores give the same answer."""
    count = scores.shape[-1]
    picks = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
    low, high = np.percentile(statistic(scores[..., picks]), [2.5, 97.5], axis=-1)
    return low, high


def mean_interval(scores: Sequence[float]) -> tuple[float, float, tuple[float, float]]:
    """The mean, the standard deviation, and the mean's 95% interval."""
    array = np.array(scores, float)
    low, high = bootstrap(array)
    return float(array.mean()), float(array.std()), (float(low), float(high))
