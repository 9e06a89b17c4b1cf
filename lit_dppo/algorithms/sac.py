"""Soft actor-critic (Haarnoja et al. 2018), with a learnt temperature."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_dppo.algorithms import losses
from lit_dppo.algorithms.off_policy import ActorQCritics, OffPolicyAgent, frozen
from lit_dppo.data.buffer import Rollout
from lit_dppo.data.off_policy import ReplayBatch
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.networks.architecture import Architecture
from lit_dppo.settings import (
    AUTO,
    FLAG,
    NOT_NEGATIVE,
    NUMBER,
    POSITIVE,
    Setting,
    takes_settings,
    whole,
)
from lit_dppo.shortcuts.replay_gradients import SoftShare

_ENTROPY_PER_ACTION = math.log(0.15 * math.sqrt(2 * math.pi * math.e))
_TYPICAL_VALUE = 3  # in the critics' units, of a usual reward in every step
_TARGET_SECONDS = 0.025  # in much less, an action changes the value by less than the critics err


class SoftActorCritics(ActorQCritics):
    """An actor, twin critics with slow copies, and the temperature.

    The critics predict `value / value_scale`, and the temperature is in their units.
    """

    value_scale: Tensor
    reward_size: Tensor  # the root mean square in this run

    def __init__(self, architecture: Architecture, temperature: float) -> None:
        super().__init__(architecture, critics=2)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(temperature)))
        self.register_buffer("value_scale", torch.ones(()))
        self.register_buffer("reward_size", torch.zeros(()))

    def copy_targets(self) -> None:
        self.target_critic = copy.deepcopy(self.critic).requires_grad_(False)

    def value(self, observations: Tensor, state: Tensor | None = None) -> Tensor:
        return super().value(observations) * self.value_scale


@takes_settings()
class SAC(OffPolicyAgent):
    """A tanh-squashed Gaussian actor that climbs twin Q critics and keeps its entropy up."""

    class Settings(OffPolicyAgent.Settings):
        temperature_init = Setting(
            POSITIVE, 0.01, "The entropy's first weight, in the critics' units.", fixed=True
        )
        temperature_lr = Setting(
            NOT_NEGATIVE,
            3e-3,
            "The rate of its logarithm, unless the optimiser is yours. 0 holds it.",
        )
        target_entropy = Setting(
            NUMBER.or_null(),
            None,
            "What the temperature steers the entropy to, where the bounds are -1 and 1. Null is "
            "that of a Gaussian with a deviation of 0.15 in each action.",
        )
        normalize_values = Setting(
            FLAG, True, "The critics' units follow the size of the rewards so far.", fixed=True
        )
        n_step = Setting(
            whole(1, 1000).or_auto(),
            AUTO,
            "Rewards summed before bootstrapping. `auto` is the 1 to 3 steps that come nearest to "
            f"{_TARGET_SECONDS} seconds, by the environment's `dt`. It is 2 where there is none.",
        )
        hidden_sizes = OffPolicyAgent.Settings.hidden_sizes.with_default((128, 128))
        activation = OffPolicyAgent.Settings.activation.with_default("silu")
        layer_norm = OffPolicyAgent.Settings.layer_norm.with_default(True)
        optimizer = OffPolicyAgent.Settings.optimizer.with_default("soap")
        actor_delay = OffPolicyAgent.Settings.actor_delay.with_default(2)
        tau = OffPolicyAgent.Settings.tau.with_default(0.02)

    settings: Settings
    _direct_share = SoftShare

    def minibatches(self, rollout: Rollout) -> Iterator[ReplayBatch]:
        self.network.value_scale.fill_(self._value_scale(rollout))
        return super().minibatches(rollout)

    def _value_scale(self, rollout: Rollout) -> float:
        if not self.settings.normalize_values:
            return 1.0
        (count, squares), steps = self.buffer.reward_squares(rollout), self.run.progress.env_steps
        squares += float(self.network.reward_size) ** 2 * (steps - count)
        self.network.reward_size.fill_(size := math.sqrt(squares / max(1, steps)))
        horizon = 1 / max(1 - self.settings.gamma, 1e-3)
        return max(size * horizon / _TYPICAL_VALUE, 1e-12)

    def _critic_loss(self, batch: ReplayBatch) -> Tensor:
        network = self.network
        with torch.no_grad():
            actions, log_probs = self._draw(batch.next_observations, batch.noise)
            # Counted from the target, or a bonus below zero would pay for ending the episode.
            bonus = network.log_temperature.exp() * (-log_probs - self._target_entropy)
            values = [critic(batch.next_observations, actions) for critic in network.target_critic]
            targets = losses.q_targets(batch.rewards / network.value_scale, batch.discounts, values)
            targets += batch.discounts * bonus
        loss, q = self._squared_errors(batch, targets)
        self.record(critic_loss=loss, q=q * network.value_scale)
        return loss

    def _actor_loss(self, batch: ReplayBatch) -> Tensor:
        """With the temperature's, which rises while the entropy is below its target."""
        network, observations = self.network, batch.observations
        actions, log_probs = self._draw(observations, batch.noise)
        with frozen(network.critic):
            values = [critic(observations, actions) for critic in network.critic]
        temperature, entropy = network.log_temperature.detach().exp(), -batch.mean(log_probs)
        actor_loss = -batch.mean(torch.minimum(*values)) - temperature * entropy
        self.record(actor_loss=actor_loss, entropy=entropy, temperature=temperature)

        surplus = batch.mean(-log_probs.detach() - self._target_entropy)
        return actor_loss + network.log_temperature * surplus * bool(self.settings.temperature_lr)

    @property
    def _target_entropy(self) -> float:
        given = self.settings.target_entropy
        return _ENTROPY_PER_ACTION * self.architecture.actions.size if given is None else given

    def _draw(self, observations: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        actor = self.network.actor
        features, _ = actor.features(observations)
        return actor.distribution.reparameterized(actor.outputs(features, None), noise)

    def parameter_groups(self) -> dict[str, list[Tensor]]:
        groups, temperature = super().parameter_groups(), self.network.log_temperature
        groups["critic"] = [p for p in groups["critic"] if p is not temperature]
        return groups | {"temperature": [temperature]}

    def learning_rates(self) -> dict[str, float]:
        return super().learning_rates() | {"temperature": self.settings.temperature_lr}

    def frozen_groups(self) -> Sequence[str]:
        return () if self._actors_turn else ("actor", "temperature")

    def describe(self, facts: EnvFacts, masked: bool = False) -> Architecture:
        steps = _TARGET_SECONDS / facts.step_seconds if facts.step_seconds else 2
        self.settings.fill_auto(n_step=max(1, round(min(3, steps))))
        return super().describe(facts, masked)

    def actor_shape(self, facts: EnvFacts) -> dict[str, Any]:
        return super().actor_shape(facts) | {"distribution": "squashed_gaussian"}

    def make_network(self, architecture: Architecture) -> SoftActorCritics:
        return SoftActorCritics(architecture, self.settings.temperature_init)
