"""Soft actor-critic (Haarnoja et al. 2018), with a learnt temperature."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from lit_dppo.algorithms import losses
from lit_dppo.algorithms.off_policy import ActorQCritics, OffPolicyAgent
from lit_dppo.config.plan import N_STEP_SECONDS, Plan
from lit_dppo.data.buffer import Rollout
from lit_dppo.data.off_policy import ReplayBatch
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.errors import SettingError
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.distributions import SquashedGaussian
from lit_dppo.rollout.messages import Snapshot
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

_ENTROPY_PER_ACTION = math.log(0.15 * math.sqrt(2 * math.pi * math.e))
_TYPICAL_VALUE = 3  # in the critics' units, of a usual reward in every step


class SoftActorCritics(ActorQCritics):
    """An actor, twin critics with target networks, and the temperature.

    The critics predict `value / value_scale`, and the temperature is in their units.
    """

    value_scale: Tensor
    reward_size: Tensor  # the root mean square in this run
    matrices: dict[str, list[Tensor]]  # the weights that decay, by parameter group

    def __init__(self, architecture: Architecture, temperature: float) -> None:
        super().__init__(architecture, critics=2)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(temperature)))
        self.register_buffer("value_scale", torch.ones(()))
        self.register_buffer("reward_size", torch.zeros(()))

    def list_weights(self) -> None:
        """Also those that decay. An encoder is left out, as it may have been trained before."""
        super().list_weights()
        self.matrices = {"actor": [], "critic": []}
        for name in ("actor", "critic"):
            for path, weight in self.get_submodule(name).named_parameters():
                if weight.ndim == 2 and weight.requires_grad and ".encoder." not in path:
                    self.matrices[name].append(weight.detach())

    def unscaled(self, values: Tensor) -> Tensor:
        """Undoes `value_scale`."""
        return values * self.value_scale


@takes_settings()
class SAC(OffPolicyAgent):
    """A tanh-squashed Gaussian actor that maximises twin Q critics and its own entropy."""

    class Settings(OffPolicyAgent.Settings):
        temperature_init = Setting(
            POSITIVE, 0.01, "The entropy's first weight, in the critics' units.", fixed=True
        )
        temperature_lr = Setting(
            NOT_NEGATIVE,
            3e-3,
            "The learning rate of its logarithm, unless the optimiser is yours. 0 fixes it.",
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
            f"{N_STEP_SECONDS} seconds, by the environment's `dt`. It is 2 where there is none.",
        )
        pessimism = Setting(
            NOT_NEGATIVE,
            0.3,
            "Targets take the smaller of the twin critics' values. Once an episode has terminated, "
            "they also take off this share of the twins' gap.",
        )
        weight_decay = Setting(
            NOT_NEGATIVE,
            0.1,
            "Each update shrinks the weight matrices by this times the learning rate. It spares "
            "an encoder's. With an optimiser of your own it is 0: give the decay to that.",
        )
        balance_inputs = Setting(
            FLAG,
            True,
            "The critics scale actions up and observations down, where these outnumber them.",
            fixed=True,
        )
        minibatch_size = OffPolicyAgent.Settings.minibatch_size.with_default(128)
        hidden_sizes = OffPolicyAgent.Settings.hidden_sizes.with_default((128, 128))
        layer_norm = OffPolicyAgent.Settings.layer_norm.with_default(True)
        optimizer = OffPolicyAgent.Settings.optimizer.with_default("one_sided_soap")
        actor_delay = OffPolicyAgent.Settings.actor_delay.with_default(3)
        tau = OffPolicyAgent.Settings.tau.with_default(0.03)

    staggers_episodes = True
    settings: Settings
    network: SoftActorCritics
    _has_terminated = False  # any episode of this run. Where none can fail, caution only slows it
    _sampled: tuple[ReplayBatch, Tensor] | None = None  # `actor_loss`'s batch and log-probabilities

    def loss(self, batch: ReplayBatch) -> Tensor:
        """The critics' loss, and on the actor's turns its loss and the temperature's."""
        loss = super().loss(batch)
        if not self._is_actors_turn:
            return loss
        log_temperature = self.network.log_temperature
        with torch.no_grad():
            log_probs = self._log_probs_of(batch)
            self.record(entropy=-batch.mean(log_probs), temperature=log_temperature.exp())
        tuning = losses.temperature_loss(log_temperature, log_probs, self._target_entropy)
        return loss + batch.mean(tuning) * bool(self.settings.temperature_lr)

    def _log_probs_of(self, batch: ReplayBatch) -> Tensor:
        """Those that `actor_loss` has worked out, unless an override has taken its place."""
        sampled = self._sampled
        self._sampled = None
        if sampled and sampled[0] is batch:
            return sampled[1]
        return self.sample_actions(batch.observations, batch.noise)[1]

    def actor_loss(self, batch: ReplayBatch) -> Tensor:
        """Minus the smaller Q value of sampled actions, and minus the weighted entropy."""
        network = self.network
        actions, log_probs = self.sample_actions(batch.observations, batch.noise)
        self._sampled = batch, log_probs.detach()
        with network.frozen_critics():  # for an overridden `loss` too
            values = [critic(batch.observations, actions) for critic in network.critic]
        temperature = network.log_temperature.detach().exp()
        return batch.mean(losses.soft_actor_loss(values, log_probs, temperature))

    def _targets(self, batch: ReplayBatch) -> Tensor:
        network = self.network
        actions, log_probs = self.sample_actions(batch.next_observations, batch.noise)
        values = [critic(batch.next_observations, actions) for critic in network.target_critic]
        if self._has_terminated:
            values = [losses.pessimistic_value(values, self.settings.pessimism)]
        targets = losses.q_targets(batch.rewards / network.value_scale, batch.discounts, values)
        # Counted from the target entropy, or a bonus below zero would pay for ending the episode.
        bonus = network.log_temperature.exp() * (-log_probs - self._target_entropy)
        return targets + batch.discounts * bonus

    def sample_actions(self, observations: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Reparameterised actions and their log-probabilities, for `noise` such as the batch's."""
        actor = self.network.actor
        features, _ = actor.features(observations)
        distribution = cast(SquashedGaussian, actor.distribution)  # or a subclass's own like it
        return distribution.reparameterized(actor.outputs(features, None), noise)

    def minibatches(self, rollout: Rollout) -> Iterator[ReplayBatch]:
        """Also notes the first episode that terminates, on any rank."""
        self._has_terminated = self._has_terminated or bool(rollout.reward_summary.terminal.count)
        return super().minibatches(rollout)

    def with_exploration(self, snapshot: Snapshot) -> Snapshot:
        """Short episodes wait for that too."""
        snapshot = super().with_exploration(snapshot)
        return dataclasses.replace(snapshot, short_episodes=self._has_terminated)

    def follow(self, plan: Plan) -> None:
        """Also forgets an earlier run's episodes."""
        super().follow(plan)
        self._has_terminated = False

    def learner_state(self) -> dict[str, Any]:
        """With whether an episode has terminated."""
        return super().learner_state() | {"has_terminated": self._has_terminated}

    def load_learner_state(self, state: dict[str, Any]) -> None:
        """Take what `learner_state` gave."""
        super().load_learner_state(state)
        self._has_terminated = state["has_terminated"]

    def leave_to_own_optimizer(self) -> None:
        """Weight decay is then that optimiser's business."""
        if self.settings.weight_decay not in (0, self.Settings.defaults()["weight_decay"]):
            problem = "needs the built-in optimiser. Give the decay to yours, and set this to 0."
            raise SettingError("model.weight_decay", problem)
        self.settings.weight_decay = 0.0

    def before_update(self) -> None:
        """Decays the weights. Under a layer norm, growing ones would learn ever more slowly."""
        super().before_update()
        if not (self.default_optimizer and self.settings.weight_decay):
            return
        for group in self.default_optimizer.param_groups:
            matrices = self.network.matrices.get(group.get("name", ""))
            if matrices and group["name"] not in self.frozen_groups():
                torch._foreach_mul_(matrices, 1 - group["lr"] * self.settings.weight_decay)

    def _update_units(self, rollout: Rollout) -> None:
        """Centres the rewards, and rescales the critics' outputs to their size."""
        size = self._centered_reward_size(rollout, float(self.network.reward_size))
        if not self.settings.normalize_values:
            return
        horizon = 1 / max(1 - self.settings.gamma, 1e-3)
        self.network.reward_size.fill_(size)
        self.network.value_scale.fill_(max(size * horizon / _TYPICAL_VALUE, 1e-20))

    @property
    def _target_entropy(self) -> float:
        given = self.settings.target_entropy
        return _ENTROPY_PER_ACTION * self.architecture.actions.size if given is None else given

    def parameter_groups(self) -> dict[str, list[nn.Parameter]]:
        """The temperature is a group of its own."""
        groups = super().parameter_groups()
        temperature = self.network.log_temperature
        groups["critic"] = [p for p in groups["critic"] if p is not temperature]
        return groups | {"temperature": [temperature]}

    def learning_rates(self) -> dict[str, float]:
        """With the temperature's."""
        return super().learning_rates() | {"temperature": self.settings.temperature_lr}

    def frozen_groups(self) -> Sequence[str]:
        """The actor and the temperature, between the actor's turns."""
        return () if self._is_actors_turn else ("actor", "temperature")

    def actor_shape(self, facts: EnvFacts) -> dict[str, object]:
        """The actor is a squashed Gaussian."""
        return super().actor_shape(facts) | {"distribution": "squashed_gaussian"}

    def make_network(self, architecture: Architecture) -> SoftActorCritics:
        """Always with twin critics."""
        return SoftActorCritics(architecture, self.settings.temperature_init)
