"""Proximal policy optimisation (Schulman et al. 2017)."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from lit_dppo.algorithms import losses
from lit_dppo.algorithms.movement import Movement
from lit_dppo.algorithms.novelty import Novelty
from lit_dppo.algorithms.on_policy import OnPolicyAgent
from lit_dppo.config.long_runs import LONG_RUN_MINIBATCH, LONG_RUN_STEPS, LONG_RUN_VALUE_LAMBDA
from lit_dppo.config.plan import DEFAULT_FINAL_GAMMA, DEFAULT_GAMMA, DEFAULT_KL, DEFAULT_LR, Plan
from lit_dppo.data.buffer import Rollout
from lit_dppo.data.on_policy import Batch, minibatch_count, shuffled
from lit_dppo.settings import (
    AUTO,
    FLAG,
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    Setting,
    number,
    takes_settings,
    whole,
)

_HORIZON_STEPS = 1_000_000  # a critic needs about so many to learn a long horizon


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
            "The most samples in one update, over all ranks. Null is the whole rollout. With "
            f"continuous actions, a run of {LONG_RUN_STEPS:,} steps or more has "
            f"{LONG_RUN_MINIBATCH:,}, unless you set `data.rollout_steps`.",
        )
        clip_range = Setting(POSITIVE, 0.2, "How far a ratio may move before it stops counting.")
        target_kl = Setting(
            POSITIVE.or_null(), None, "The actor's updates in an iteration end above this KL."
        )
        adaptive_kl = Setting(
            POSITIVE.or_null().or_auto(),
            AUTO,
            "Adapt the learning rates to keep each iteration's mean KL near this. "
            f"`auto` is {DEFAULT_KL} with continuous actions. It is null without any, or if you "
            "set `lr`, `critic_lr`, `target_kl` or a constant schedule.",
        )
        max_lr_factor = Setting(
            number("a number of at least 1", lambda value: value >= 1),
            2.0,
            "`adaptive_kl` raises the learning rates to at most this many times their schedule.",
        )
        lr = Setting(NOT_NEGATIVE.or_auto(), AUTO, f"The learning rate. `auto` is {DEFAULT_LR}.")
        gamma = OnPolicyAgent.Settings.gamma.with_auto(f"`auto` is {DEFAULT_GAMMA}, at first.")
        final_gamma = Setting(
            number("a number from 0 to below 1", lambda value: 0 <= value < 1).or_null().or_auto(),
            AUTO,
            "If set, the discount moves evenly from `gamma` to this over the run. A run of under "
            f"{_HORIZON_STEPS:,} steps goes only that share of the way. `auto` is "
            f"{DEFAULT_FINAL_GAMMA} with continuous actions. It is null without any, or if you set "
            "`gamma`.",
        )
        novelty_weight = Setting(
            NOT_NEGATIVE,
            3.0,
            "The size of a bonus for unusual observations, in the rewards' standard deviations. "
            "It is paid only while rewards say nothing about the state, up to the run's middle.",
        )
        log_std_init = OnPolicyAgent.Settings.log_std_init.with_auto(
            "`auto` is -0.5, and falls to -1 as the environment's `dt` rises from 0.02 to 0.05 s."
        )
        gae_lambda = Setting(
            FRACTION.or_auto(),
            AUTO,
            "GAE's lambda. `auto` is 0.88 with continuous actions, and 0.95 without. With 1 and "
            "whole episodes, returns are Monte Carlo.",
        )
        value_lambda = Setting(
            FRACTION.or_null(),
            None,
            "The lambda of the critic's targets, if it differs. With continuous actions, a run of "
            f"{LONG_RUN_STEPS:,} steps or more has {LONG_RUN_VALUE_LAMBDA}, unless you set "
            "`gae_lambda` or the discount is fixed.",
        )
        entropy_weight = Setting(
            NOT_NEGATIVE.or_auto(),
            AUTO,
            "The weight of the entropy bonus. `auto` is 0.024 over the number of continuous "
            "actions, and 0.01 without any.",
        )
        entropy_decay = Setting(
            FLAG,
            False,
            "That weight falls to zero over the run, slowly at first. With continuous actions, a "
            f"run of {LONG_RUN_STEPS:,} steps or more has it, unless you set `entropy_weight`.",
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

    default_num_envs = 32
    default_rollout_steps = 32
    adapts_rollouts = True
    staggers_episodes = True
    settings: Settings

    def __init__(self, **settings: object) -> None:
        super().__init__(**settings)
        self._novelty = Novelty()
        self._begin_updates()

    def _begin_updates(self) -> None:
        self._fraction_done = 0.0  # before this rollout
        self._epoch = 0
        self._past_target_kl = False
        self._movement = Movement()
        self._unmonitored: Batch | None = None  # the minibatch under way, until its KL is known

    def minibatches(self, rollout: Rollout) -> Iterator[Batch]:
        """Several shuffled passes over the rollout, which end early above `target_kl`."""
        settings = self.settings
        self._begin_updates()
        self._fraction_done = rollout.fraction_done
        samples = self._samples(self._with_novelty(rollout))
        for batch in shuffled(samples, rollout, self._passes, settings.minibatch_size):
            self._epoch = batch.epoch
            self._unmonitored = batch
            yield batch
            # A critic with its own count of epochs carries on alone.
            if self._past_target_kl and settings.value_epochs is None:
                return

    def _with_novelty(self, rollout: Rollout) -> Rollout:
        """Demonstrations or a teacher show the way instead."""
        weight = self.settings.novelty_weight
        if not weight or self._imitation:
            return rollout
        bonus = self._novelty.bonus(rollout, self.architecture)
        if bonus is None:
            return rollout
        bonus = weight * bonus
        self.record(novelty_bonus=rollout.segment.valid_rows(bonus).abs().mean())
        extra = bonus if rollout.extra_rewards is None else bonus + rollout.extra_rewards
        return dataclasses.replace(rollout, extra_rewards=extra)

    def _current_gamma(self) -> float:
        first = self.settings.gamma
        final = self.settings.final_gamma
        if final is None:
            return first
        share = min(self._fraction_done, self.run.progress.env_steps / _HORIZON_STEPS)
        gamma = first + share * (final - first)
        self.record(gamma=torch.tensor(gamma))
        return gamma

    def _current_entropy_weight(self) -> float:
        weight = self.settings.entropy_weight
        return weight * (1 - self._fraction_done**2) if self.settings.entropy_decay else weight

    def learner_state(self) -> dict[str, Any]:
        """With how long the rewards have had no signal."""
        return super().learner_state() | {"novelty": dataclasses.asdict(self._novelty)}

    def load_learner_state(self, state: dict[str, Any]) -> None:
        """Take what `learner_state` gave."""
        super().load_learner_state(state)
        self._novelty = Novelty(**state["novelty"])

    def policy_loss(self, log_probs: Tensor, batch: Batch) -> Tensor:
        """The clipped objective."""
        ratios = (log_probs - batch.log_probs).exp()
        centres = 1.0 if batch.start_ratios is None else batch.start_ratios
        clip_range = self.settings.clip_range
        return batch.mean(losses.clipped_policy_loss(ratios, batch.advantages, clip_range, centres))

    def frozen_groups(self) -> Sequence[str]:
        """The actor or the critic, once it has had its epochs."""
        settings = self.settings
        frozen = list(super().frozen_groups())
        if self._past_target_kl or self._epoch >= settings.epochs:
            frozen.append("actor")
        if self._epoch >= (settings.value_epochs or settings.epochs):
            frozen.append("critic")
        return frozen

    def minibatches_per_iteration(self, samples: int) -> int:
        """Unless `target_kl` ends the iteration early."""
        return self._passes * minibatch_count(samples, self.settings.minibatch_size)

    @property
    def _passes(self) -> int:
        return max(self.settings.epochs, self.settings.value_epochs or 0)

    # KL control. It is apart from the loss, so that it outlasts any override.

    def follow(self, plan: Plan) -> None:
        """Also notes whether `adaptive_kl` is the user's choice."""
        super().follow(plan)
        self._begin_updates()  # cloning comes before the first rollout's
        self._novelty = Novelty()
        self._adaptive_kl_is_default = "model.adaptive_kl" in plan.automatic
        self._planned_lr = self.settings.lr

    def before_update(self) -> None:
        """Measures the KL if an overridden `loss` has not, and compares it with `target_kl`."""
        super().before_update()
        if batch := self._unmonitored:
            with torch.no_grad():
                outputs, _ = self.network(batch.observations, batch.state, batch.starts)
                log_probs = self.network.actor.distribution.log_prob(outputs, batch.actions)
            self._monitor(log_probs, batch)
        target = self.settings.target_kl
        # The mean over ranks decides, so all of them stop at the same update.
        if target is not None and self.run.ranks.mean(self._movement.latest_kl()) > target:
            self._past_target_kl = True

    def _monitor(self, log_probs: Tensor, batch: Batch) -> None:
        if batch is not self._unmonitored:  # a user's own, such as a mirrored copy
            return
        self._unmonitored = None
        self._movement.add(log_probs, batch)

    def take_recorded(self) -> dict[str, float]:
        """With the iteration's KL and its share of clipped ratios."""
        self.record(**self._movement.summary(self.settings.clip_range))
        return super().take_recorded()

    def adapt(self, metrics: dict[str, float]) -> None:
        """Raises the learning rates while the KL is below `adaptive_kl`, and else lowers them."""
        settings = self.settings
        if self._adaptive_kl_is_default and settings.lr != self._planned_lr:
            settings.adaptive_kl = None  # the user has set a rate since, as a Tuner does
        if settings.adaptive_kl is None:
            self.lr_factor = 1.0
        elif "kl" in metrics and not self._only_imitates:
            change = 1.2 if metrics["kl"] < settings.adaptive_kl else 1 / 1.2
            self.lr_factor = min(settings.max_lr_factor, max(0.05, self.lr_factor * change))
