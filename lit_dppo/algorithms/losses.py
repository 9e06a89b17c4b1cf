"""The losses, as pure functions of tensors. Each gives one value per sample."""

import torch
from torch import Tensor


def clipped_policy_loss(
    ratios: Tensor, advantages: Tensor, clip_range: float, centres: Tensor | float = 1.0
) -> Tensor:
    """PPO's clipped objective, negated (Schulman et al. 2017, equation 7).

    When an older policy acted, `centres` are the ratios before the update, so that the trust
    region lies around the policy being improved (Hilton et al. 2022).
    """
    # The clip only ever caps the gain, which takes half the operations to differentiate.
    most_gain = centres * advantages.add(advantages.abs(), alpha=clip_range)
    return -(ratios * advantages).clamp(max=most_gain)


def policy_gradient_loss(log_probs: Tensor, advantages: Tensor) -> Tensor:
    """The advantage actor-critic's objective, negated (Mnih et al. 2016, section 4)."""
    return -log_probs * advantages


def value_loss(
    values: Tensor, returns: Tensor, old_values: Tensor, clip_range: float | None
) -> Tensor:
    """Half the squared error. With a clip, moving further than that from before gains nothing."""
    squares = (values - returns).square()
    if clip_range is not None:
        clipped = old_values + (values - old_values).clamp(-clip_range, clip_range)
        squares = torch.maximum(squares, (clipped - returns).square())
    return 0.5 * squares


def bounds_loss(means: Tensor) -> Tensor:
    """Beyond the bounds all samples clip to one action, and nothing else brings a mean back."""
    return torch.nn.functional.softshrink(means, 1.0).square().sum(-1)


def approximate_kl(ratios: Tensor) -> Tensor:
    """An unbiased, non-negative estimate of KL(old, new) from ratios of new to old."""
    return ratios - 1 - ratios.clamp(min=1e-30).log()


def q_targets(rewards: Tensor, discounts: Tensor, next_values: list[Tensor]) -> Tensor:
    """With two critics, the smaller value (Fujimoto et al. 2018, equation 10)."""
    return rewards + discounts * torch.stack(next_values).amin(dim=0)


def pessimistic_value(values: list[Tensor], pessimism: float) -> Tensor:
    """The smallest of the critics' values, less a share of its gap to the largest."""
    smallest, largest = torch.stack(values).aminmax(dim=0)
    return smallest.sub(largest - smallest, alpha=pessimism)


def q_loss(values: Tensor, targets: Tensor) -> Tensor:
    """The squared TD error, summed over the critics. `values` has a row for each critic."""
    return (values - targets).square().sum(dim=0)


def deterministic_actor_loss(values: Tensor) -> Tensor:
    """DDPG's and TD3's objective, negated. `values` are Q values of the actor's own actions."""
    return -values


def soft_actor_loss(values: list[Tensor], log_probs: Tensor, temperature: Tensor) -> Tensor:
    """SAC's objective, negated, with the smaller Q value (Haarnoja et al. 2018)."""
    return temperature * log_probs - torch.minimum(*values)


def temperature_loss(log_temperature: Tensor, log_probs: Tensor, target_entropy: float) -> Tensor:
    """Raises SAC's temperature while the entropy is below its target."""
    return log_temperature * (-log_probs - target_entropy)
