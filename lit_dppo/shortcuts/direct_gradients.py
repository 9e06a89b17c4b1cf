"""PPO's usual loss together with its gradients, worked out without autograd.

With small networks on a CPU, autograd's bookkeeping costs more than the arithmetic. This twin of
`OnPolicyAgent.loss` covers dense networks with Gaussian actions.
A run compares the two before it relies on this one.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_dppo.networks.actor import seeded
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.comparison import probe_inputs
from lit_dppo.shortcuts import backpropagation
from lit_dppo.shortcuts.backpropagation import Pass, Weights

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


def covers(architecture: Architecture, settings: Any) -> bool:
    """Whether it knows the stock networks that these describe."""
    is_usual = architecture.distribution == "gaussian" and not architecture.has_mixed_actions
    return is_usual and not settings.shared_trunk and backpropagation.covers(architecture, settings)


def takes(settings: Any, batch: Any) -> bool:
    return backpropagation.takes(batch.observations) and settings.value_clip is None


def agrees_with_autograd(agent: Any, batch_class: Any) -> bool:
    """Compares the two on a made-up batch, in which some ratios are clipped on each side."""
    network, rows = agent.network, 64
    observations, _ = probe_inputs(agent.architecture, rows)
    with seeded(0), torch.no_grad():
        network.actor.distribution.log_std.fill_(-0.5)  # a tiny one would magnify rounding
        means, _ = network(observations)
        actions = means + torch.randn_like(means)
        log_probs = network.actor.distribution.log_prob(means, actions) + 0.3 * torch.randn(rows)
        batch = batch_class(
            observations, actions, log_probs, *torch.randn(3, rows), torch.rand(rows)
        )
    return backpropagation.agree(
        lambda: loss(network, agent.architecture, agent.settings, batch)[0],
        agent.loss(batch),
        network,
    )


@np.errstate(all="ignore")  # a diverging run is reported once, after the iteration
def loss(
    network: Any, architecture: Architecture, settings: Any, batch: Any
) -> tuple[Tensor, dict[str, Tensor]]:
    """A loss whose `backward` hands over the gradients, and the figures to record."""
    log_std, observations = network.actor.distribution.log_std, batch.observations.numpy()
    with torch.no_grad():
        actor = Pass(Weights(network.actor, architecture.activation), observations)
        actor_loss, for_means, for_log_std, figures = _judge_actions(
            actor.outputs, log_std.numpy(), batch, settings, architecture.actions.bounded
        )
        pairs = [(log_std, for_log_std), *actor.gradients(for_means)]

        critic = Pass(Weights(network.critic, architecture.activation), observations)
        errors = critic.outputs[:, 0] - batch.returns.numpy()
        weighted = errors * batch.weights.numpy()
        figures["value_loss"] = 0.5 * (weighted * errors).sum()
        pairs += critic.gradients(settings.value_weight * weighted[:, None])

    total = actor_loss + settings.value_weight * figures["value_loss"]
    return backpropagation.as_loss(total, pairs, figures)


def _judge_actions(
    means: np.ndarray, log_std: np.ndarray, batch: Any, settings: Any, bounded: bool
) -> tuple[float, np.ndarray, np.ndarray, dict[str, float]]:
    """The actor's loss, its gradients for the means and the log std, and its figures."""
    clip_range = settings.clip_range
    weights, advantages = batch.weights.numpy(), batch.advantages.numpy()
    precision = np.exp(-log_std)
    deviations = (batch.actions.numpy() - means) * precision
    squares = np.square(deviations)
    normalizer = log_std.sum() + len(log_std) * _HALF_LOG_TWO_PI
    log_probs = -0.5 * np.einsum("ij->i", squares) - normalizer

    ratios = np.exp(log_probs - batch.log_probs.numpy())
    centres = 1.0 if batch.start_ratios is None else batch.start_ratios.numpy()
    moved = ratios / centres
    clipped = np.minimum(np.maximum(moved, 1 - clip_range), 1 + clip_range)
    is_clipped = clipped != moved
    gains, clipped_gains = ratios * advantages, centres * clipped * advantages
    counts = ~is_clipped | (gains < clipped_gains)
    share = weights.sum()
    figures = {
        "kl": (weights * (moved - 1 - np.log(np.maximum(moved, 1e-30)))).sum(),
        "clip_fraction": weights[is_clipped].sum(),
        "policy_loss": -(weights * np.minimum(gains, clipped_gains)).sum(),
        "entropy": share * (normalizer + 0.5 * len(log_std)),
    }
    loss = figures["policy_loss"] - settings.entropy_weight * figures["entropy"]

    for_log_probs = -weights * gains * counts
    for_means = for_log_probs[:, None] * deviations * precision
    for_log_std = np.einsum("i,ij->j", for_log_probs, squares - 1)
    for_log_std -= settings.entropy_weight * share
    if settings.bounds_weight and bounded:
        excess = means - np.minimum(np.maximum(means, -1), 1)
        weighted = settings.bounds_weight * weights[:, None] * excess
        loss += (weighted * excess).sum()
        for_means += 2 * weighted
    return loss, for_means, for_log_std, figures
