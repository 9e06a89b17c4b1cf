"""Proximal policy optimisation (Schulman et al. 2017)."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from lit_dppo.algorithms import losses
from lit_dppo.algorithms.on_policy import OnPolicyAgent
from lit_dppo.data.buffer import Rollout
from lit_dppo.data.on_policy import Batch, minibatch_count, shuffled
from lit_dppo.networks.architecture import Architecture
from lit_dppo.settings import (
    AUTO,
    FLAG,
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    Setting,
    takes_settings,
    whole,
)
from lit_dppo.shortcuts import direct_gradients

_LOSS_METHODS = ("training_step", "loss", "policy_loss", "backward")
_AUTO_LR, _AUTO_KL = 1.5e-3, 0.03
_UNCHOSEN_RATES = (AUTO, None, None, "linear")


@takes_settings()
class PPO(OnPolicyAgent):
    """Proximal policy optimisation, with a clipped objective."""

    class Settings(OnPolicyAgent.Settings):
        epochs = Setting(whole(1, 10_000), 3, "Passes over each rollout.")
        value_epochs = Setting(
            whole(1, 10_000).or_null(), None, "The critic's passes, if they differ."
        )
        minibatch_size = Setting(
            whole(1).or_null(),
            512,
            "The most samples in one update, over all ranks. Null is the whole rollout.",
        )
        clip_range = Setting(POSITIVE, 0.2, "How far a ratio may move before it stops counting.")
        target_kl = Setting(
            POSITIVE.or_null(), None, "The actor's updates in an iteration end above this KL."
        )
        adaptive_kl = Setting(
            POSITIVE.or_null().or_auto(),
            AUTO,
            "Steer the learning rates toward this mean KL per iteration. "
            f"`auto` is {_AUTO_KL} with continuous actions. It is null without any, or if you set "
            "`lr`, `critic_lr`, `target_kl` or a constant schedule.",
        )
        lr = Setting(NOT_NEGATIVE.or_auto(), AUTO, f"The learning rate. `auto` is {_AUTO_LR}.")
        gae_lambda = Setting(
            FRACTION.or_auto(),
            AUTO,
            "GAE's lambda. `auto` is 0.88 with continuous actions, and 0.95 without. With 1 and "
            "whole episodes, returns are Monte Carlo.",
        )
        entropy_weight = Setting(
            NOT_NEGATIVE.or_auto(),
            AUTO,
            "The weight of the entropy bonus. `auto` is 0.024 over the number of continuous "
            "actions, and 0.01 without any.",
        )
        layer_norm = Setting(
            FLAG.or_auto(),
            AUTO,
            "Normalise each dense layer's outputs before the activation. `auto` is true, unless "
            "that is `tanh`.",
            fixed=True,
        )
        hidden_sizes = OnPolicyAgent.Settings.hidden_sizes.with_default((128, 128))
        activation = OnPolicyAgent.Settings.activation.with_default("silu")
        optimizer = OnPolicyAgent.Settings.optimizer.with_default("soap")
        bounds_weight = OnPolicyAgent.Settings.bounds_weight.with_default(0.01)

    default_num_envs, default_rollout_steps = 32, 32
    _adapts_rollouts = True
    settings: Settings

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._epoch, self._past_target_kl = 0, False
        self._has_direct_gradients = False
        own = self.settings
        self._adaptive_kl_is_default = own.adaptive_kl == AUTO
        if (own.lr, own.critic_lr, own.target_kl, own.lr_schedule) != _UNCHOSEN_RATES:
            own.fill_auto(adaptive_kl=None)
        # An unbounded critic guesses wildly at rare states, and so teaches the actor to shun them.
        own.fill_auto(lr=_AUTO_LR, layer_norm=own.activation != "tanh")

    def build(self, architecture: Architecture, seed: int = 0) -> None:
        if size := len(architecture.actions.continuous_columns):
            self.settings.fill_auto(gae_lambda=0.88, entropy_weight=0.024 / size)  # it is a sum
            self.settings.fill_auto(adaptive_kl=_AUTO_KL)
        else:
            # A sure categorical policy has almost no KL, so the rate would rise until it broke.
            self.settings.fill_auto(gae_lambda=0.95, entropy_weight=0.01, adaptive_kl=None)
        super().build(architecture, seed)

    def _rollout_steps(self, num_envs: int) -> int:
        if self.default_rollout_steps != PPO.default_rollout_steps:
            return self.default_rollout_steps
        # A categorical policy that is updated often stops trying an action before it has paid.
        samples = 1024 if len(self.architecture.actions.continuous_columns) else 2048
        return max(self.default_rollout_steps, math.ceil(samples / num_envs))

    def minibatches(self, rollout: Rollout) -> Iterator[Batch]:
        settings = self.settings
        self._past_target_kl = False
        samples = self.buffer.samples(rollout, self.network, settings.gamma)
        for batch in shuffled(samples, rollout, self._passes, settings.minibatch_size):
            self._epoch = batch.epoch
            yield batch
            # A critic with its own count of epochs carries on alone.
            if self._past_target_kl and settings.value_epochs is None:
                return

    def policy_loss(self, log_probs: Tensor, batch: Batch) -> Tensor:
        clip_range = self.settings.clip_range
        ratios = (log_probs - batch.log_probs).exp()
        centres = 1.0 if batch.start_ratios is None else batch.start_ratios
        with torch.no_grad():
            moved = ratios if batch.start_ratios is None else ratios / centres
            kl = batch.mean(losses.approximate_kl(moved))
            self.record(kl=kl, clip_fraction=batch.mean((moved - 1).abs() > clip_range))
        self._watch_kl(kl)
        return batch.mean(losses.clipped_policy_loss(ratios, batch.advantages, clip_range, centres))

    def frozen_groups(self) -> Sequence[str]:
        actor_done = self._past_target_kl or self._epoch >= self.settings.epochs
        critic_done = self._epoch >= (self.settings.value_epochs or self.settings.epochs)
        return ["actor"] * actor_done + ["critic"] * critic_done

    def adapt(self, metrics: dict[str, float]) -> None:
        if self._adaptive_kl_is_default and self.settings.lr != _AUTO_LR:
            self.settings.adaptive_kl = None
        if self.settings.adaptive_kl is None:
            self.lr_factor = 1.0
        elif "kl" in metrics:
            change = 1.2 if metrics["kl"] < self.settings.adaptive_kl else 1 / 1.2
            self.lr_factor = min(5.0, max(0.05, self.lr_factor * change))

    def minibatches_per_iteration(self, samples: int) -> int:
        return self._passes * minibatch_count(samples, self.settings.minibatch_size)

    @property
    def _passes(self) -> int:
        return max(self.settings.epochs, self.settings.value_epochs or 0)

    def _watch_kl(self, kl: Tensor) -> None:
        """The mean over ranks decides, so all of them stop at the same update."""
        target = self.settings.target_kl
        if target is not None and self.run and self.run.ranks.mean(kl) > target:
            self._past_target_kl = True

    # The shortcut past autograd. The loss is `OnPolicyAgent.loss`, with `policy_loss` above.

    def loss(self, batch: Batch) -> Tensor:
        if not (self._has_direct_gradients and direct_gradients.takes(self.settings, batch)):
            return super().loss(batch)
        loss, figures = direct_gradients.loss(self.network, self.architecture, self.settings, batch)
        self.record(**figures)
        self._watch_kl(figures["kl"])
        return loss

    def choose_shortcuts(self, network_is_stock: bool) -> None:
        is_stock = network_is_stock and self._keeps_stock_methods(_LOSS_METHODS)
        self._has_direct_gradients = is_stock and self._direct_agrees

    @functools.cached_property
    def _direct_agrees(self) -> bool:
        if not direct_gradients.covers(self.architecture, self.settings):
            return False
        return direct_gradients.agrees_with_autograd(self._stock_twin(value_clip=None), Batch)
