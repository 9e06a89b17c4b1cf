"""Proximal policy optimisation (Schulman et al. 2017)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lit_dppo.algorithms import direct, losses
from lit_dppo.algorithms.on_policy import OnPolicyAgent
from lit_dppo.data.collector import Collector
from lit_dppo.data.on_policy import Batch, OnPolicyDataset


class PPO(OnPolicyAgent):
    """PPO with a clipped objective.

    Args:
        epochs: Passes over each rollout.
        value_epochs: The critic's passes, if they differ.
        minibatch_size: The most samples in one update, over all ranks. Null means the rollout.
        clip_range: How far a ratio may move before it stops counting.
        target_kl: The actor's updates in an iteration end once its KL exceeds this.
        adaptive_kl: Steer the learning rates toward this mean KL per iteration.
    """

    def __init__(
        self,
        *,
        epochs: int = 5,
        value_epochs: int | None = None,
        minibatch_size: int | None = 512,
        clip_range: float = 0.2,
        target_kl: float | None = None,
        adaptive_kl: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._epoch = 0
        self._past_target_kl = False

    def loss(self, batch: Batch) -> Tensor:
        # A subclass may change any part of the loss, so it always gets autograd.
        is_stock = type(self) is PPO and "policy_loss" not in vars(self)
        if not (is_stock and direct.covers(self.network, self.settings, batch)):
            return super().loss(batch)
        loss, figures = direct.loss(self.network, self.architecture, self.settings, batch)
        self.record(**figures)
        self._epoch = batch.epoch
        self._watch_kl(figures["kl"])
        return loss

    def policy_loss(self, log_probs: Tensor, batch: Batch) -> Tensor:
        clip_range = self.settings.clip_range
        ratios = (log_probs - batch.log_probs).exp()
        centres = 1.0 if batch.start_ratios is None else batch.start_ratios
        with torch.no_grad():
            moved = ratios if batch.start_ratios is None else ratios / centres
            kl = batch.mean(losses.approximate_kl(moved))
            self.record(kl=kl, clip_fraction=batch.mean((moved - 1).abs() > clip_range))
        self._epoch = batch.epoch
        self._watch_kl(kl)
        return batch.mean(losses.clipped_policy_loss(ratios, batch.advantages, clip_range, centres))

    def make_dataset(self, collector: Collector) -> OnPolicyDataset:
        settings = self.settings
        epochs = max(settings.epochs, settings.value_epochs or 0)
        self._dataset = OnPolicyDataset(
            collector, settings, self.network, epochs, settings.minibatch_size
        )
        return self._dataset

    def resting_groups(self) -> Sequence[str]:
        actor_done = self._past_target_kl or self._epoch >= self.settings.epochs
        critic_done = self._epoch >= (self.settings.value_epochs or self.settings.epochs)
        return ["actor"] * actor_done + ["critic"] * critic_done

    def adapt(self, metrics: dict[str, float]) -> None:
        self._past_target_kl = False
        if self.settings.adaptive_kl is None:
            self.lr_factor = 1.0
        elif "kl" in metrics:
            change = 1.2 if metrics["kl"] < self.settings.adaptive_kl else 1 / 1.2
            self.lr_factor = min(5.0, max(0.05, self.lr_factor * change))

    def _watch_kl(self, kl: Tensor) -> None:
        """The mean over ranks decides, so all of them stop at the same update."""
        target = self.settings.target_kl
        if target is not None and self._dataset.collector.ranks.mean(kl) > target:
            self._past_target_kl = True
            # A critic with its own count of epochs carries on alone.
            self._dataset.stopped = self.settings.value_epochs is None
