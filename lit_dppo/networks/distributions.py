"""Action distributions, as modules that interpret the actor's outputs.

Continuous actions are in the network's units, where the bounds are -1 and 1. Log-probabilities
and entropies are summed over action dimensions. Noise comes from NumPy generators, one per row,
so that no environment's actions depend on which others share its worker.
"""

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


class Distribution(nn.Module):
    def __init__(self, architecture: Architecture, outputs_per_action: int = 1) -> None:
        super().__init__()
        self.input_size = outputs_per_action * len(architecture.actions.continuous_columns)

    def mean(self, outputs: Tensor) -> Tensor:
        """The action taken when acting deterministically."""
        raise NotImplementedError

    def sample(self, outputs: Tensor, generators: Generators) -> Tensor:
        raise NotImplementedError

    def draw(self, outputs: Tensor) -> Tensor:
        """A sample from torch's own generator, which stays on the device."""
        raise NotImplementedError

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        raise NotImplementedError

    def entropy(self, outputs: Tensor) -> Tensor:
        raise NotImplementedError


class Gaussian(Distribution):
    """With a learned standard deviation that does not depend on the state."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.log_std = nn.Parameter(torch.full((self.input_size,), architecture.log_std_init * 1.0))

    def mean(self, outputs: Tensor) -> Tensor:
        return outputs

    def sample(self, outputs: Tensor, generators: Generators) -> Tensor:
        return _normal_sample(outputs, self.log_std, generators)

    def draw(self, outputs: Tensor) -> Tensor:
        return outputs + self.log_std.exp() * torch.randn_like(outputs)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return _normal_log_prob(actions - outputs, self.log_std)

    def entropy(self, outputs: Tensor) -> Tensor:
        return _normal_entropy(self.log_std).expand(outputs.shape[:-1])


class BoundedGaussian(Distribution):
    """A tanh mean, and a variance that depends on the state and keeps entropy above zero."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, outputs_per_action=2)

    def _log_std(self, outputs: Tensor) -> Tensor:
        spread = functional.softsign(outputs.chunk(2, dim=-1)[1])
        return 0.5 * torch.log(0.5 + 0.5 * spread + MIN_VARIANCE)

    def mean(self, outputs: Tensor) -> Tensor:
        return outputs.chunk(2, dim=-1)[0].tanh()

    def sample(self, outputs: Tensor, generators: Generators) -> Tensor:
        return _normal_sample(self.mean(outputs), self._log_std(outputs), generators)

    def draw(self, outputs: Tensor) -> Tensor:
        log_std = self._log_std(outputs)
        return self.mean(outputs) + log_std.exp() * torch.randn_like(log_std)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return _normal_log_prob(actions - self.mean(outputs), self._log_std(outputs))

    def entropy(self, outputs: Tensor) -> Tensor:
        return _normal_entropy(self._log_std(outputs))


class Beta(Distribution):
    """Chou et al. (2017), stretched from (0, 1) to (-1, 1)."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, outputs_per_action=2)

    def _shapes(self, outputs: Tensor) -> tuple[Tensor, ...]:
        return (functional.softplus(outputs) + 1).chunk(2, dim=-1)

    def mean(self, outputs: Tensor) -> Tensor:
        alpha, beta = self._shapes(outputs)
        return (alpha - beta) / (alpha + beta)

    def sample(self, outputs: Tensor, generators: Generators) -> Tensor:
        rows = zip(generators, torch.cat(self._shapes(outputs.double()), -1).numpy(), strict=True)
        draws = np.array([random.standard_gamma(row) for random, row in rows])
        above, below = torch.from_numpy(draws).chunk(2, dim=-1)
        return ((above - below) / (above + below)).clamp(-BETA_LIMIT, BETA_LIMIT)

    def draw(self, outputs: Tensor) -> Tensor:
        alpha, beta = self._shapes(outputs)
        unit = torch.distributions.Beta(alpha, beta, validate_args=False).sample()
        return (2 * unit - 1).clamp(-BETA_LIMIT, BETA_LIMIT)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        wide = widest_float(outputs.device)  # the terms are large and nearly cancel
        alpha, beta = self._shapes(outputs.to(wide))
        above, below = (1 + actions.to(wide)) / 2, (1 - actions.to(wide)) / 2
        density = (alpha - 1) * above.log() + (beta - 1) * below.log()
        return (density - _log_beta_function(alpha, beta) - math.log(2)).sum(-1).float()

    def entropy(self, outputs: Tensor) -> Tensor:
        alpha, beta = self._shapes(outputs)
        spread = (alpha + beta - 2) * (alpha + beta).digamma()
        spread = spread - (alpha - 1) * alpha.digamma() - (beta - 1) * beta.digamma()
        return (_log_beta_function(alpha, beta) + spread + math.log(2)).sum(-1)


class Categorical(Distribution):
    """One independent choice per action dimension."""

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
        return torch.stack([part.argmax(-1) for part in outputs.split(self.choices, -1)], -1)

    def sample(self, outputs: Tensor, generators: Generators) -> Tensor:
        gumbel = np.array([random.gumbel(size=self.input_size) for random in generators])
        return self.mean(outputs + torch.from_numpy(gumbel))

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return self._log_probs(outputs).gather(-1, actions.long() + self._firsts).sum(-1)

    def entropy(self, outputs: Tensor) -> Tensor:
        log_probs = self._log_probs(outputs)
        return -(log_probs.exp() * log_probs).sum(-1)


class Deterministic(Distribution):
    """DDPG's actor. Its exploration noise is added in the workers."""

    def mean(self, outputs: Tensor) -> Tensor:
        return outputs.tanh()

    def sample(self, outputs: Tensor, generators: Generators) -> Tensor:
        return self.mean(outputs)

    def draw(self, outputs: Tensor) -> Tensor:
        return self.mean(outputs)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        return outputs.new_zeros(outputs.shape[:-1])  # replay keeps none


class SquashedGaussian(Deterministic):
    """SAC's actor: the tanh of a Gaussian whose deviation depends on the state."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture, outputs_per_action=2)

    def _moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        means, spread = outputs.chunk(2, dim=-1)
        return means, LOG_STD_MIDDLE + LOG_STD_REACH * spread.tanh()

    def mean(self, outputs: Tensor) -> Tensor:
        return outputs.chunk(2, dim=-1)[0].tanh()

    def sample(self, outputs: Tensor, generators: Generators) -> Tensor:
        return _normal_sample(*self._moments(outputs), generators).tanh()

    def draw(self, outputs: Tensor) -> Tensor:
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
        self.discrete, actions = Categorical(architecture), architecture.actions
        self.input_size = self.continuous.input_size + self.discrete.input_size
        self.sizes = [len(actions.continuous_columns), len(actions.discrete_columns)]
        columns = torch.tensor(actions.continuous_columns + actions.discrete_columns)
        self.register_buffer("_columns", columns, persistent=False)
        self.register_buffer("_places", columns.argsort(), persistent=False)

    def _parts(self, outputs: Tensor) -> list[tuple[Distribution, Tensor]]:
        first = self.continuous.input_size
        return [(self.continuous, outputs[..., :first]), (self.discrete, outputs[..., first:])]

    def _joined(self, continuous: Tensor, discrete: Tensor) -> Tensor:
        both = torch.cat([continuous, discrete.to(continuous.dtype)], dim=-1)
        return both.index_select(-1, self._places)

    def mean(self, outputs: Tensor) -> Tensor:
        return self._joined(*(part.mean(own) for part, own in self._parts(outputs)))

    def sample(self, outputs: Tensor, generators: Generators) -> Tensor:
        return self._joined(*(part.sample(own, generators) for part, own in self._parts(outputs)))

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        taken = actions.index_select(-1, self._columns).split(self.sizes, -1)
        pairs = zip(self._parts(outputs), taken, strict=True)
        return torch.add(*(part.log_prob(own, theirs) for (part, own), theirs in pairs))

    def entropy(self, outputs: Tensor) -> Tensor:
        return torch.add(*(part.entropy(own) for part, own in self._parts(outputs)))


def make_distribution(architecture: Architecture) -> Distribution:
    kind = Mixed if architecture.has_mixed_actions else DISTRIBUTIONS[architecture.distribution]
    return kind(architecture)


def _normal_sample(means: Tensor, log_std: Tensor, generators: Generators) -> Tensor:
    noise = np.array([random.standard_normal(means.shape[-1]) for random in generators])
    return means + log_std.exp() * torch.from_numpy(noise)


def _normal_log_prob(deviations: Tensor, log_std: Tensor) -> Tensor:
    squares = (deviations * torch.exp(-log_std)).square().sum(-1)
    return -0.5 * squares - (log_std + _HALF_LOG_TWO_PI).sum(-1)


def _normal_entropy(log_std: Tensor) -> Tensor:
    return (log_std + (0.5 + _HALF_LOG_TWO_PI)).sum(-1)


def _log_beta_function(alpha: Tensor, beta: Tensor) -> Tensor:
    return alpha.lgamma() + beta.lgamma() - (alpha + beta).lgamma()


DISTRIBUTIONS: dict[str, type[Distribution]] = {
    "gaussian": Gaussian,
    "bounded_gaussian": BoundedGaussian,
    "beta": Beta,
    "categorical": Categorical,
    "deterministic": Deterministic,
    "squashed_gaussian": SquashedGaussian,
}
