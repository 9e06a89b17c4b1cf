"""How far PPO's updates move the policy: the KL divergence, and the share of clipped ratios."""

import torch
from torch import Tensor

from lit_dppo.algorithms import losses
from lit_dppo.data.on_policy import Batch


class Movement:
    """Keeps each minibatch's ratios, since one pass over all is quicker than a pass over each."""

    def __init__(self) -> None:
        self._ratios: list[Tensor] = []
        self._weights: list[Tensor] = []

    def add(self, log_probs: Tensor, batch: Batch) -> None:
        """Takes the current log-probabilities of the batch's actions."""
        ratios = (log_probs - batch.log_probs).exp_()
        if batch.start_ratios is not None:
            ratios /= batch.start_ratios
        self._ratios.append(ratios.flatten())
        self._weights.append(batch.weights.flatten())

    def latest_kl(self) -> Tensor:
        """Of the latest minibatch."""
        return (losses.approximate_kl(self._ratios[-1]) * self._weights[-1]).sum()

    def summary(self, clip_range: float) -> dict[str, Tensor]:
        """The means over the minibatches."""
        if not self._ratios:
            return {}
        ratios = torch.cat(self._ratios)
        weights = torch.cat(self._weights) / len(self._weights)
        is_clipped = (ratios - 1).abs() > clip_range
        return {
            "kl": (losses.approximate_kl(ratios) * weights).sum(),
            "clip_fraction": (is_clipped * weights).sum(),
        }
