"""NumPy versions of `networks/distributions.py`, which draw the actions in the workers."""

import abc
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


class Distribution(abc.ABC):
    """Turns the actor's `outputs` into actions. `weights` is the actor's `state_dict`."""

    def __init__(self, architecture: Architecture, weights: Mapping[str, np.ndarray]) -> None:
        self.size = architecture.actions.size
        self.choices = architecture.actions.choices
        self.weights = weights

    def draw_ahead(self, generators: Generators, steps: int) -> None:  # noqa: B027
        """May draw the noise now. `sample` must then get this very list exactly `steps` times."""

    @abc.abstractmethod
    def mean(self, outputs: np.ndarray) -> np.ndarray:
        """The action taken when acting deterministically."""

    @abc.abstractmethod
    def sample(self, outputs: np.ndarray, generators: Generators) -> np.ndarray:
        """A random action for each row, from that row's generator."""

    @abc.abstractmethod
    def log_prob(self, outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The log-probability of each row's action."""


class Gaussian(Distribution):
    """A Gaussian with a learned standard deviation that does not depend on the state."""

    _noise: Iterator[np.ndarray]
    _drawn_from: Generators | None = None

    def draw_ahead(self, generators: Generators, steps: int) -> None:
        """Draw the same numbers as step by step, in one call for each generator."""
        self._drawn_from = generators
        shape = (steps, self.size)
        self._noise = iter(np.stack([random.standard_normal(shape) for random in generators], 1))

    def log_std(self, outputs: np.ndarray) -> np.ndarray:
        """The learned log standard deviation of each action."""
        return self.weights["distribution.log_std"]

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        """The outputs themselves."""
        return outputs

    def sample(self, outputs: np.ndarray, generators: Generators) -> np.ndarray:
        """The mean plus Gaussian noise. It is not clipped to the bounds."""
        is_drawn = generators is self._drawn_from
        noise = next(self._noise) if is_drawn else _normal(generators, self.size)
        return self.mean(outputs) + np.exp(self.log_std(outputs)) * noise

    def log_prob(self, outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The log-density of the unclipped actions."""
        log_std = self.log_std(outputs)
        squares = np.square((actions - self.mean(outputs)) * np.exp(-log_std))
        return (-0.5 * squares - log_std - 0.5 * math.log(2 * math.pi)).sum(axis=-1)


class BoundedGaussian(Gaussian):
    """A tanh mean, and a variance that depends on the state and keeps entropy above zero."""

    def log_std(self, outputs: np.ndarray) -> np.ndarray:
        """The log standard deviations, from the second half of the outputs."""
        spread = _halves(outputs)[1]
        return 0.5 * np.log(0.5 + 0.5 * spread / (1 + np.abs(spread)) + MIN_VARIANCE)

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        """The tanh of the first half of the outputs."""
        return np.tanh(_halves(outputs)[0])


class Beta(Distribution):
    """The Beta policy of Chou et al. (2017), stretched from (0, 1) to (-1, 1)."""

    def _shapes(self, outputs: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, outputs.astype(float)) + 1

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        """The mean, between -1 and 1."""
        alpha, beta = _halves(self._shapes(outputs))
        return (alpha - beta) / (alpha + beta)

    def sample(self, outputs: np.ndarray, generators: Generators) -> np.ndarray:
        """A ratio of gamma draws, kept just inside the bounds."""
        # One gamma call per environment is twice as fast as `Generator.beta` on arrays.
        rows = zip(generators, self._shapes(outputs), strict=True)
        above, below = _halves(np.array([random.standard_gamma(row) for random, row in rows]))
        return ((above - below) / (above + below)).clip(-BETA_LIMIT, BETA_LIMIT)

    def log_prob(self, outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The log-density on (-1, 1), which is half as high as on (0, 1)."""
        alpha, beta = _halves(self._shapes(outputs))
        above = (1 + actions.astype(float)) / 2
        below = (1 - actions.astype(float)) / 2
        normalizer = _lgamma(alpha) + _lgamma(beta) - _lgamma(alpha + beta) + math.log(2)
        return ((alpha - 1) * np.log(above) + (beta - 1) * np.log(below) - normalizer).sum(axis=-1)


class Categorical(Distribution):
    """One independent choice per action dimension. The outputs are logits."""

    def _split(self, outputs: np.ndarray) -> list[np.ndarray]:
        return np.split(outputs, np.cumsum(self.choices[:-1], dtype=int), axis=-1)

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        """The likeliest choice in each dimension."""
        return np.stack([logits.argmax(axis=-1) for logits in self._split(outputs)], axis=-1)

    def sample(self, outputs: np.ndarray, generators: Generators) -> np.ndarray:
        """The likeliest choice once Gumbel noise is added to the logits."""
        gumbel = np.array([random.gumbel(size=outputs.shape[1]) for random in generators])
        return self.mean(outputs + gumbel)

    def log_prob(self, outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The sum of the chosen options' log-probabilities."""
        parts = [
            part - np.logaddexp.reduce(part, -1, keepdims=True) for part in self._split(outputs)
        ]
        chosen = actions.astype(int) + np.cumsum([0, *self.choices[:-1]])
        return np.take_along_axis(np.concatenate(parts, axis=-1), chosen, axis=-1).sum(axis=-1)


class Deterministic(Distribution):
    """The actor of DDPG and TD3. Its exploration noise is added in the workers."""

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        """The tanh of the outputs."""
        return np.tanh(outputs)

    def sample(self, outputs: np.ndarray, generators: Generators) -> np.ndarray:
        """The mean, with no noise."""
        return self.mean(outputs)

    def log_prob(self, outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Zeros, since a replay buffer keeps no log-probabilities."""
        return np.zeros(actions.shape[:-1])


class SquashedGaussian(Deterministic):
    """SAC's actor: the tanh of a Gaussian whose deviation depends on the state."""

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        """The tanh of the Gaussian's mean."""
        return np.tanh(_halves(outputs)[0])

    def sample(self, outputs: np.ndarray, generators: Generators) -> np.ndarray:
        """The tanh of a sample from the Gaussian."""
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
