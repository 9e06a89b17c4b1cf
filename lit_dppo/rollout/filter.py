"""Observation normalisation, or "the filter": a running mean and variance.

Both classes are immutable, so a Snapshot can share them.
"""

import dataclasses
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from lit_dppo.envs.mirror import Reflection
from lit_dppo.envs.spaces.observations import Observations

# Outliers are compressed in stages: beyond each level, only that share of the excess is kept. It is
# roughly a logarithm, in operators that every runtime has.
COMPRESSION = ((5.0, 0.2), (15.0, 0.03), (25.0, 0.003), (35.0, 0.001))
_COMPRESSED_LIMIT = 100.0  # reached at billions of standard deviations
_FLOAT64_PRECISION = 1e-12  # what is left of it after the sums that make the moments


@dataclasses.dataclass(frozen=True)
class Moments:
    """A count, a mean and a sum of squared deviations, all float64."""

    count: float
    mean: np.ndarray
    squares: np.ndarray

    @classmethod
    def empty(cls, size: int) -> "Moments":
        """Of no samples yet."""
        return cls(0.0, np.zeros(size), np.zeros(size))

    @classmethod
    def of(cls, samples: np.ndarray) -> "Moments":
        """Of an array with a row for each sample."""
        samples = samples.astype(np.float64, order="C")
        mean = samples.sum(axis=0) / len(samples)
        return cls(float(len(samples)), mean, np.square(samples - mean).sum(axis=0))

    @classmethod
    def of_each(cls, samples: np.ndarray, valid: np.ndarray) -> list["Moments"]:
        """One for each environment, from the valid steps of (time, environment, size)."""
        samples = samples.swapaxes(0, 1).astype(np.float64, order="C")
        if not valid.all():  # the rounding of a masked sum would depend on the padding
            parts = [own[steps] for own, steps in zip(samples, valid.T, strict=True)]
            return [cls.of(part) if len(part) else cls.empty(part.shape[1]) for part in parts]
        means = samples.sum(axis=1) / len(valid)
        squares = np.square(samples - means[:, None]).sum(axis=1)
        return [cls(float(len(valid)), *pair) for pair in zip(means, squares, strict=True)]

    @property
    def variance(self) -> np.ndarray:
        """The population variance, or 1 before any sample."""
        return self.squares / self.count if self.count else np.ones_like(self.squares)

    def merged(self, others: Sequence["Moments"]) -> "Moments":
        """The moments of all the samples together (Chan et al., 1979)."""
        parts = [self, *others]
        counts = np.array([[part.count] for part in parts])
        if not counts.any():
            return self
        means = np.array([part.mean for part in parts])
        start = means[counts.argmax()]  # so that a constant's mean never drifts by rounding
        mean = start + (counts * (means - start)).sum(axis=0) / counts.sum()
        squares = np.array([part.squares for part in parts]) + counts * np.square(means - mean)
        return Moments(float(counts.sum()), mean, squares.sum(axis=0))

    def adopting(self, other: "Moments", entries: np.ndarray) -> "Moments":
        """With the other's mean and variance in those entries."""
        squares = np.where(entries, other.variance * self.count, self.squares)
        return Moments(self.count, np.where(entries, other.mean, self.mean), squares)

    def symmetric(self, reflection: Reflection) -> "Moments":
        """As if half of each sample's weight were its mirror image's."""
        order = reflection.order
        images = Moments(self.count, self.mean[order] * reflection.signs, self.squares[order])
        return self.merged([images]).capped(self.count)

    def capped(self, count: float) -> "Moments":
        """The same mean and variance with less weight, so that later samples count for more."""
        if self.count <= count:
            return self
        return Moments(float(count), self.mean, self.squares * (count / self.count))

    def to_plain(self) -> dict[str, Any]:
        """As numbers and lists, for a checkpoint."""
        return {"count": self.count, "mean": self.mean.tolist(), "squares": self.squares.tolist()}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Moments":
        """The inverse of `to_plain`."""
        return cls(plain["count"], np.array(plain["mean"]), np.array(plain["squares"]))


@dataclasses.dataclass(frozen=True)
class Filter:
    """Standardises observations, and limits outliers. Applying it never updates it.

    Attributes:
        min_variance: A floor. Without one, an entry that has never varied always reads 0.
        clip: A hard limit. Without one, large values are compressed, and keep their order.
        precision: For each entry, the share of its size that may be only rounding.
    """

    moments: Moments
    min_variance: float | None = None
    clip: float | None = None
    frozen: bool = False
    precision: Sequence[float] | float = _FLOAT64_PRECISION

    @classmethod
    def unseen(
        cls, layout: Observations, min_variance: float | None, clip: float | None
    ) -> "Filter":
        """For those observations, before any sample."""
        precision = np.zeros(layout.size)
        for group in layout.groups:
            if np.issubdtype(group.dtype, np.floating):
                precision[group.columns] = np.finfo(group.dtype).eps
        precision = np.maximum(precision[layout.vector_columns], _FLOAT64_PRECISION)
        return cls(Moments.empty(len(precision)), min_variance, clip, precision=precision.tolist())

    @cached_property
    def scale(self) -> np.ndarray:
        """One over the standard deviation, or 0 for an entry that is constant."""
        if self.min_variance is not None:
            return 1 / np.sqrt(np.maximum(self.moments.variance, self.min_variance))
        deviation = np.sqrt(self.moments.variance)
        varies = deviation > np.multiply(self.precision, np.abs(self.moments.mean))
        return np.divide(1, deviation, out=np.zeros_like(deviation), where=varies)

    @property
    def compresses(self) -> bool:
        """Whether outliers go through `COMPRESSION` before they meet `limit`."""
        return self.clip is None

    @property
    def limit(self) -> float:
        """The largest size of a result."""
        return self.clip or _COMPRESSED_LIMIT

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        standard = (observations - self.moments.mean) * self.scale
        largest = np.abs(standard).max(initial=0)
        for level, share in COMPRESSION if self.compresses else ():
            if largest <= level:
                return standard.astype(np.float32)
            inside = _clipped(standard, level)
            standard = inside + share * (standard - inside)
        return _clipped(standard, self.limit).astype(np.float32)

    def per_column(self, layout: Observations) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, scale and limit of each of a network's inputs. Pictures are only scaled."""
        mean = np.zeros(layout.size)
        scale = np.ones(layout.size)
        clip = np.ones(layout.size, np.float32)
        mean[layout.vector_columns] = self.moments.mean
        scale[layout.vector_columns] = self.scale
        clip[layout.vector_columns] = self.limit
        for group in layout.scaled_pictures:
            scale[group.columns] = group.picture_scale
            clip[group.columns] = 255
        return mean, scale, clip

    def updated(self, deltas: Sequence[Moments]) -> "Filter":
        """A new filter that has also seen those samples, unless this one is frozen."""
        if self.frozen:
            return self
        return dataclasses.replace(self, moments=self.moments.merged(deltas))

    def to_plain(self) -> dict[str, Any]:
        """As numbers and lists, for a checkpoint."""
        return self.moments.to_plain() | {name: getattr(self, name) for name in _OPTIONS}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Filter":
        """The inverse of `to_plain`."""
        options = {name: value for name, value in plain.items() if name in _OPTIONS}
        return cls(Moments.from_plain(plain), **options)


_OPTIONS = ("min_variance", "clip", "frozen", "precision")


def _clipped(values: np.ndarray, limit: float) -> np.ndarray:
    return np.minimum(np.maximum(values, -limit), limit)  # quicker than `np.clip` on few values
