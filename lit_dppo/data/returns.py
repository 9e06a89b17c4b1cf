"""Advantages and returns. Tensors have the shape (time, environment)."""

from torch import Tensor


def advantages(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminal: Tensor,
    cuts: Tensor,
    gamma: float,
    gae_lambda: float,
) -> Tensor:
    """Generalised advantage estimates (Schulman et al. 2016, equation 16).

    Nothing is bootstrapped after a `terminal` step, and no sum runs past a cut. With a lambda
    of 1, advantages plus values are Monte Carlo returns, bootstrapped where they were cut.
    """
    errors = rewards + gamma * next_values * ~terminal - values
    decay = gamma * gae_lambda * (~cuts).to(errors)
    rows = errors.unbind()
    for step, rate in reversed(list(enumerate(decay[:-1]))):
        rows[step].addcmul_(rate, rows[step + 1])
    return errors
