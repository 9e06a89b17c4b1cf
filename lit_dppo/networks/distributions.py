"""Action distributions, as modules that interpret the actor's outputs.

Continuous actions are in the network's units, where the bounds are -1 and 1. Log-probabilities
and entropies are summed over action dimensions. Noise comes from NumPy generators, one per row,
so that no environment's actions depend on which others share its worker.
"""

import abc
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lit_dppo.networks.architecture import (
    BETA_LIMIT,
    LOG_STD_MIDDLE,
    LOG_STD_REACH,
    MIN_VARIANCE,
    Architecture,
)
from lit_dppo.networks.precision import widest_float

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)

Generators = Sequence[np.random.Generator]


class Distribution(nn.Module, abc.ABC):
    """Turns the actor's `outputs`, `input_size` to a row, into actions and their probabilities."""

    def __init__(self, architecture: Architecture, outputs_per_action: int = 1) -> None:
        super().__init__()
        self.input_size: int = outputs_per_action * len(architecture.actions.continuous_columns)

    @abc.abstractmethod
    def mean(self, outputs: Tensor) -> Tensor:
        """The action taken when acting deterministically."""

    @abc.abstractmethod
    def sample(self, outputs: Tensor, generators: Generators) -> Tensor:
        """A random action for each row, from that row's NumPy generator. It runs on the CPU."""

    @abc.abstractmethod
    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """The log-probability of each row's action."""

    def draw(self, outputs: Tensor) -> Tensor:
        """A sample from torch's own generator, on the device. Only continuous actions have it."""
        raise NotImplementedError(f"{type(self).__name__} cannot be sampled on the device")

    def entropy(self, outputs: Tensor) -> Tensor:
        """Each row's entropy. Only the on-policy algorithms' distributions have it."""
        raise NotImplementedError(f"{type(self).__name__} has no formula for its entropy")


class Gaussian(Distribution):
    """A Gaussian with a learned standard deviation that does not depend on the state."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.log_std = nn.Parameter(
            torch.full((self.input_size,), float(architecture.log_std_init))
        )

    def mean(self, outputs: Tensor) -> Tensor:
        """The outputs themselves."""
        return outputs

    def sample(self, outputs: Tensor, generators: Generators) -> Tensor:
        """The mean plus Gaussian noise. It is not clipped to the bounds."""
        return _normal_sample(outputs, self.log_std, generators)

    def draw(self, outputs: Tensor) -> Tensor:
        """The mean plus noise from torch's generator."""
        return outputs + self.log_std.exp() * torch.randn_like(outputs)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """The log-density of the unclipped actions."""
        return _normal_log_prob(actions - outputs, self.log_std)

    def entropy(self, outputs: Tensor) -> Tensor:
        """The same number in every row."""
        return _normal_entropy(self.log_std).expand(outputs.shape[:-1])


class BoundedGaussian(Distribution):
    """A tanh mean, and a variance that depends on the state and keeps entropy above zero."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, outputs_per_action=2)

    def _log_std(self, outputs: Tensor) -> Tensor:
        spread = functional.softsign(outputs.chunk(2, dim=-1)[1])
        return 0.5 * torch.log(0.5 + 0.5 * spread + MIN_VARIANCE)

    def mean(self, outputs: Tensor) -> Tensor:
        """The tanh of the first half of the outputs."""
        return outputs.chunk(2, dim=-1)[0].tanh()

    def sample(self, outputs: Tensor, generators: Generators) -> Tensor:
        """The mean plus Gaussian noise. It is not clipped to the bounds."""
        return _normal_sample(self.mean(outputs), self._log_std(outputs), generators)

    def draw(self, outputs: Tensor) -> Tensor:
        """The mean plus noise from torch's generator."""
        log_std = self._log_std(outputs)
        return self.mean(outputs) + log_std.exp() * torch.randn_like(log_std)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """The log-density of the unclipped actions."""
        return _normal_log_prob(actions - self.mean(outputs), self._log_std(outputs))

    def entropy(self, outputs: Tensor) -> Tensor:
        """Never below zero, because the variance has a floor."""
        return _normal_entropy(self._log_std(outputs))


class Beta(Distribution):
    """The Beta policy of Chou et al. (2017), stretched from (0, 1) to (-1, 1)."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, outputs_per_action=2)

    def _shapes(self, outputs: Tensor) -> tuple[Tensor, ...]:
        return (functional.softplus(outputs) + 1).chunk(2, dim=-1)

    def _on_unit_interval(self, outputs: Tensor) -> torch.distributions.Beta:
        alpha, beta = self._shapes(outputs)
        return torch.distributions.Beta(alpha, beta, validate_args=False)

    def mean(self, outputs: Tensor) -> Tensor:
        """The mean, between -1 and 1."""
        alpha, beta = self._shapes(outputs)
        return (alpha - beta) / (alpha + beta)

    def sample(self, outputs: Tensor, generators: Generators) -> Tensor:
        """A ratio of gamma draws, kept just inside the bounds."""
        shapes = torch.cat(self._shapes(outputs.double()), -1).numpy()
        rows = zip(generators, shapes, strict=True)
        draws = np.array([random.standard_gamma(row) for random, row in rows])
        above, below = torch.from_numpy(draws).chunk(2, dim=-1)
        return ((above - below) / (above + below)).clamp(-BETA_LIMIT, BETA_LIMIT)

    def draw(self, outputs: Tensor) -> Tensor:
        """A sample from torch's generator, kept just inside the bounds."""
        unit = self._on_unit_interval(outputs).sample()
        return (2 * unit - 1).clamp(-BETA_LIMIT, BETA_LIMIT)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """The log-density on (-1, 1), which is half as high as on (0, 1)."""
        wide = widest_float(outputs.device)  # the terms are large and nearly cancel
        unit = (1 + actions.to(wide)) / 2
        log_densities = self._on_unit_interval(outputs.to(wide)).log_prob(unit)
        return (log_densities - math.log(2)).sum(-1).float()

    def entropy(self, outputs: Tensor) -> Tensor:
        """The entropy on (-1, 1): log 2 more for each action than on (0, 1)."""
        return (self._on_unit_interval(outputs).entropy() + math.log(2)).sum(-1)


class Categorical(Distribution):
    """One independent choice per action dimension. The outputs are logits."""

    _firsts: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.choices = architecture.actions.choices
        self.input_size = sum(self.choices)
        firsts = torch.tensor([0, *self.choices[:-1]]).cumsum(0)
        self.register_buffer("_firsts", firsts, persistent=False)

    def _log_probs(self, outputs: Tensor) -> Tensor:
        return torch.cat([part.log_softmax(-1) for part in outputs.split(self.choices, -1)], -1)

    def mean(self, outputs: Tensor) -> Tensor:
        """The likeliest choice in each dimension."""
        return torch.stack([part.argmax(-1) for part in outputs.split(self.choices, -1)], -1)

    def sample(self, outputs: Tensor, generators: Generators) -> Tensor:
        """The likeliest choice once Gumbel noise is added to the logits."""
        gumbel = np.array([random.gumbel(size=self.input_size) for random in generators])
        return self.mean(outputs + torch.from_numpy(gumbel))

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """The sum of the chosen options' log-probabilities."""
        return self._log_probs(outputs).gather(-1, actions.long() + self._firsts).sum(-1)

    def entropy(self, outputs: Tensor) -> Tensor:
        """The sum of each dimension's entropy."""
        log_probs = self._log_probs(outputs)
        return -(log_probs.exp() * log_probs).sum(-1)


class Deterministic(Distribution):
    """The actor of DDPG and TD3. Its exploration noise is added in the workers."""

    def mean(self, outputs: Tensor) -> Tensor:
        """The tanh of the outputs."""
        return outputs.tanh()

    def sample(self, outputs: Tensor, generators: Generators) -> Tensor:
        """The mean, with no noise."""
        return self.mean(outputs)

    def draw(self, outputs: Tensor) -> Tensor:
        """The mean, with no noise."""
        return self.mean(outputs)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """Zeros, since a replay buffer keeps no log-probabilities."""
        return outputs.new_zeros(outputs.shape[:-1])


class SquashedGaussian(Deterministic):
    """SAC's actor: the tanh of a Gaussian whose deviation depends on the state."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, outputs_per_action=2)

    def _moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        means, spread = outputs.chunk(2, dim=-1)
        return means, LOG_STD_MIDDLE + LOG_STD_REACH * spread.tanh()

    def mean(self, outputs: Tensor) -> Tensor:
        """The tanh of the Gaussian's mean."""
        return outputs.chunk(2, dim=-1)[0].tanh()

    def sample(self, outputs: Tensor, generators: Generators) -> Tensor:
        """The tanh of a sample from the Gaussian."""
        return _normal_sample(*self._moments(outputs), generators).tanh()

    def draw(self, outputs: Tensor) -> Tensor:
        """The tanh of a Gaussian sample from torch's generator."""
        means, log_std = self._moments(outputs)
        return (means + log_std.exp() * torch.randn_like(means)).tanh()

    def reparameterized(self, outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The actions that standard normal noise gives, and their log-probabilities."""
        means, log_std = self._moments(outputs)
        drawn = torch.addcmul(means, log_std.exp(), noise)
        # log(1 - tanh(x)^2), in a form that stays finite where tanh rounds to 1.
        log_slopes = 2 * (math.log(2) - torch.logaddexp(drawn, -drawn))
        log_densities = -0.5 * noise.square() - _HALF_LOG_TWO_PI - log_std
        return drawn.tanh(), (log_densities - log_slopes).sum(-1)


class Mixed(Distribution):
    """Continuous and discrete actions, each on its own. The logits are the last inputs."""

    _columns: Tensor
    _places: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.continuous = DISTRIBUTIONS[architecture.distribution](architecture)
        self.discrete = Categorical(architecture)
        actions = architecture.actions
        self.input_size = self.continuous.input_size + self.discrete.input_size
        self.sizes = [len(actions.continuous_columns), len(actions.discrete_columns)]
        columns = torch.tensor(actions.continuous_columns + actions.discrete_columns)
        self.register_buffer("_columns", columns, persistent=False)
        self.register_buffer("_places", columns.argsort(), persistent=False)

    def _split(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The continuous distribution's inputs, and the logits."""
        first = self.continuous.input_size
        return outputs[..., :first], outputs[..., first:]

    def _joined(self, continuous: Tensor, discrete: Tensor) -> Tensor:
        both = torch.cat([continuous, discrete.to(continuous.dtype)], dim=-1)
        return both.index_select(-1, self._places)

    def mean(self, outputs: Tensor) -> Tensor:
        """Each part's deterministic action, in the action space's order."""
        inputs, logits = self._split(outputs)
        return self._joined(self.continuous.mean(inputs), self.discrete.mean(logits))

    def sample(self, outputs: Tensor, generators: Generators) -> Tensor:
        """A sample of each part, in the action space's order."""
        inputs, logits = self._split(outputs)
        continuous = self.continuous.sample(inputs, generators)
        discrete = self.discrete.sample(logits, generators)
        return self._joined(continuous, discrete)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        """The sum of both parts' log-probabilities."""
        inputs, logits = self._split(outputs)
        values, choices = actions.index_select(-1, self._columns).split(self.sizes, -1)
        return self.continuous.log_prob(inputs, values) + self.discrete.log_prob(logits, choices)

    def entropy(self, outputs: Tensor) -> Tensor:
        """The sum of both parts' entropies."""
        inputs, logits = self._split(outputs)
        return self.continuous.entropy(inputs) + self.discrete.entropy(logits)


def make_distribution(architecture: Architecture) -> Distribution:
    """The distribution that the architecture names, or `Mixed` around it."""
    if architecture.has_mixed_actions:
        return Mixed(architecture)
    return DISTRIBUTIONS[architecture.distribution](architecture)


def _normal_sample(means: Tensor, log_std: Tensor, generators: Generators) -> Tensor:
    noise = np.array([random.standard_normal(means.shape[-1]) for random in generators])
    return means + log_std.exp() * torch.from_numpy(noise)


def _normal_log_prob(deviations: Tensor, log_std: Tensor) -> Tensor:
    squares = (deviations * torch.exp(-log_std)).square().sum(-1)
    return -0.5 * squares - (log_std + _HALF_LOG_TWO_PI).sum(-1)


def _normal_entropy(log_std: Tensor) -> Tensor:
    return (log_std + (0.5 + _HALF_LOG_TWO_PI)).sum(-1)


DISTRIBUTIONS: dict[str, type[Distribution]] = {
    "gaussian": Gaussian,
    "bounded_gaussian": BoundedGaussian,
    "beta": Beta,
    "categorical": Categorical,
    "deterministic": Deterministic,
    "squashed_gaussian": SquashedGaussian,
}
