"""Advantages and returns. Arrays have the shape (time, environment)."""

import numpy as np


def advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    next_values: np.ndarray,
    terminal: np.ndarray,
    cuts: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """Generalised advantage estimates (Schulman et al. 2016, equation 16).

    Nothing is bootstrapped after a `terminal` step, and no sum runs past a cut. With a lambda
    of 1, advantages plus values are Monte Carlo returns, bootstrapped where they were cut.
    """
    errors = rewards + gamma * next_values * ~terminal - values
    decay = gamma * gae_lambda * ~cuts
    for step in reversed(range(len(errors) - 1)):
        errors[step] += decay[step] * errors[step + 1]
    return errors
