"""NumPy twins of `networks/distributions.py`, which draw the actions in the workers."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from lit_dppo.networks.architecture import (
    BETA_LIMIT,
    LOG_STD_MIDDLE,
    LOG_STD_REACH,
    MIN_VARIANCE,
    Architecture,
)

Generators = Sequence[np.random.Generator]
_lgamma = np.vectorize(math.lgamma, otypes=[float])


class Distribution:
    def __init__(self, architecture: Architecture, weights: Mapping[str, np.ndarray]) -> None:
        self.size, self.choices = architecture.actions.size, architecture.actions.choices
        self.weights = weights

    def draw_ahead(self, generators: Generators, steps: int) -> None:
        """A promise that `sample` is called so many times, with this very list."""

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def sample(self, outputs: np.ndarray, generators: Generators) -> np.ndarray:
        raise NotImplementedError

    def log_prob(self, outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class Gaussian(Distribution):
    _noise: Iterator[np.ndarray]
    _drawn_from: Generators | None = None

    def draw_ahead(self, generators: Generators, steps: int) -> None:
        self._drawn_from = generators
        shape = (steps, self.size)  # the same numbers as step by step, in one call each
        self._noise = iter(np.stack([random.standard_normal(shape) for random in generators], 1))

    def log_std(self, outputs: np.ndarray) -> np.ndarray:
        return self.weights["distribution.log_std"]

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def sample(self, outputs: np.ndarray, generators: Generators) -> np.ndarray:
        is_drawn = generators is self._drawn_from
        noise = next(self._noise) if is_drawn else _normal(generators, self.size)
        return self.mean(outputs) + np.exp(self.log_std(outputs)) * noise

    def log_prob(self, outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        log_std = self.log_std(outputs)
        squares = np.square((actions - self.mean(outputs)) * np.exp(-log_std))
        return (-0.5 * squares - log_std - 0.5 * math.log(2 * math.pi)).sum(axis=-1)


class BoundedGaussian(Gaussian):
    def log_std(self, outputs: np.ndarray) -> np.ndarray:
        spread = _halves(outputs)[1]
        return 0.5 * np.log(0.5 + 0.5 * spread / (1 + np.abs(spread)) + MIN_VARIANCE)

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        return np.tanh(_halves(outputs)[0])


class Beta(Distribution):
    def _shapes(self, outputs: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, outputs.astype(float)) + 1

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        alpha, beta = _halves(self._shapes(outputs))
        return (alpha - beta) / (alpha + beta)

    def sample(self, outputs: np.ndarray, generators: Generators) -> np.ndarray:
        # One gamma call per environment is twice as fast as `Generator.beta` on arrays.
        rows = zip(generators, self._shapes(outputs), strict=True)
        above, below = _halves(np.array([random.standard_gamma(row) for random, row in rows]))
        return ((above - below) / (above + below)).clip(-BETA_LIMIT, BETA_LIMIT)

    def log_prob(self, outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        alpha, beta = _halves(self._shapes(outputs))
        above, below = (1 + actions.astype(float)) / 2, (1 - actions.astype(float)) / 2
        normalizer = _lgamma(alpha) + _lgamma(beta) - _lgamma(alpha + beta) + math.log(2)
        return ((alpha - 1) * np.log(above) + (beta - 1) * np.log(below) - normalizer).sum(axis=-1)


class Categorical(Distribution):
    def _split(self, outputs: np.ndarray) -> list[np.ndarray]:
        return np.split(outputs, np.cumsum(self.choices[:-1], dtype=int), axis=-1)

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        return np.stack([logits.argmax(axis=-1) for logits in self._split(outputs)], axis=-1)

    def sample(self, outputs: np.ndarray, generators: Generators) -> np.ndarray:
        gumbel = np.array([random.gumbel(size=outputs.shape[1]) for random in generators])
        return self.mean(outputs + gumbel)

    def log_prob(self, outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        parts = [
            part - np.logaddexp.reduce(part, -1, keepdims=True) for part in self._split(outputs)
        ]
        chosen = actions.astype(int) + np.cumsum([0, *self.choices[:-1]])
        return np.take_along_axis(np.concatenate(parts, axis=-1), chosen, axis=-1).sum(axis=-1)


class Deterministic(Distribution):
    def mean(self, outputs: np.ndarray) -> np.ndarray:
        return np.tanh(outputs)

    def sample(self, outputs: np.ndarray, generators: Generators) -> np.ndarray:
        return self.mean(outputs)

    def log_prob(self, outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.zeros(actions.shape[:-1])


class SquashedGaussian(Deterministic):
    def mean(self, outputs: np.ndarray) -> np.ndarray:
        return np.tanh(_halves(outputs)[0])

    def sample(self, outputs: np.ndarray, generators: Generators) -> np.ndarray:
        means, spread = _halves(outputs)
        deviations = np.exp(LOG_STD_MIDDLE + LOG_STD_REACH * np.tanh(spread))
        return np.tanh(means + deviations * _normal(generators, self.size))


def _normal(generators: Generators, size: int) -> np.ndarray:
    return np.array([random.standard_normal(size) for random in generators])


def _halves(outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    middle = outputs.shape[-1] // 2
    return outputs[..., :middle], outputs[..., middle:]


DISTRIBUTIONS: dict[str, type[Distribution]] = {
    "gaussian": Gaussian,
    "bounded_gaussian": BoundedGaussian,
    "beta": Beta,
    "categorical": Categorical,
    "deterministic": Deterministic,
    "squashed_gaussian": SquashedGaussian,
}
