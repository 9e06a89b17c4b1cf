"""What PPO and A2C have in common: everything but the policy's loss and the minibatches."""

from typing import Any

import torch
from torch import Tensor, nn

from lit_dppo.algorithms import losses
from lit_dppo.algorithms.agent import Agent
from lit_dppo.data.on_policy import AdvantageSettings, Batch, RolloutBuffer
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.errors import SettingError
from lit_dppo.networks.actor import Actor, Critic
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.layers import linear
from lit_dppo.networks.precision import in_float32
from lit_dppo.rollout.messages import Job
from lit_dppo.settings import FLAG, NOT_NEGATIVE, POSITIVE, Setting, number, one_of, whole


class ActorCritic(nn.Module):
    """The critic predicts `(value - value_mean) / value_std`."""

    value_mean: Tensor
    value_std: Tensor

    def __init__(self, architecture: Architecture, shared_trunk: bool) -> None:
        super().__init__()
        self.actor, self.shared_trunk = Actor(architecture), shared_trunk
        orthogonal = architecture.orthogonal_init
        gain = 1.0 if orthogonal else architecture.output_gain
        self.critic: nn.Module
        if shared_trunk:
            self.critic = linear(self.actor.feature_size, 1, orthogonal, gain)
        else:
            # It reads the actor's memory, so a policy has only one recurrent state to carry.
            self.critic = Critic(architecture, architecture.state_size // 2, gain)
        self.register_buffer("value_mean", torch.zeros(()))
        self.register_buffer("value_std", torch.ones(()))

    def forward(
        self, observations: Tensor, state: Tensor | None = None, starts: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The distribution's inputs and the scaled values.

        With `starts`, observations are sequences of shape (time, batch, size).
        """
        features, _ = self.actor.features(observations, state, starts)
        outputs = self.actor.outputs(features, self.actor.masks_in(observations))
        return outputs, self._scaled_value(observations, features)

    def value(
        self, observations: Tensor, state: Tensor | None = None, starts: Tensor | None = None
    ) -> Tensor:
        """Values in reward units."""
        needs_actor = self.shared_trunk or self.actor.memory is not None
        features = self.actor.features(observations, state, starts)[0] if needs_actor else None
        return self._scaled_value(observations, features) * self.value_std + self.value_mean

    def _scaled_value(self, observations: Tensor, features: Tensor | None) -> Tensor:
        if self.shared_trunk:
            assert features is not None
            return in_float32(self.critic, features).squeeze(-1)
        return self.critic(observations, None if self.actor.memory is None else features)


class OnPolicyAgent(Agent):
    """The on-policy algorithms' base. They have these settings as well."""

    class Settings(AdvantageSettings, Agent.Settings):
        distribution = Setting(
            one_of("gaussian", "bounded_gaussian", "beta"),
            "gaussian",
            "For Box actions. Discrete ones are categorical.",
            fixed=True,
        )
        log_std_init = Setting(
            number("a number from -10 to 3", lambda value: -10 <= value <= 3),
            -0.5,
            "The `gaussian`'s first log standard deviation, where the bounds are -1 and 1.",
            fixed=True,
        )
        orthogonal_init = Setting(
            FLAG, True, "Start from orthogonal weights, not torch's default ones.", fixed=True
        )
        output_gain = Setting(
            POSITIVE,
            0.01,
            "Scales the actor's first output weights (and without orthogonal_init, the critic's).",
            fixed=True,
        )
        recurrent = Setting(FLAG, False, "Put an LSTM after the actor's dense layers.", fixed=True)
        recurrent_size = Setting(whole(1, 16_384), 64, "The LSTM's width.", fixed=True)
        sequence_length = Setting(whole(1), 16, "How many steps gradients flow back through it.")
        shared_trunk = Setting(
            FLAG, False, "The critic is one linear layer on the actor's features.", fixed=True
        )
        value_clip = Setting(
            POSITIVE.or_null(),
            None,
            "If set, limits how far a value is pushed per iteration, in the critic's units.",
        )
        value_weight = Setting(NOT_NEGATIVE, 1.0, "The weight of half the critic's squared error.")
        entropy_weight = Setting(NOT_NEGATIVE, 0.0, "The weight of the entropy bonus.")
        bounds_weight = Setting(
            NOT_NEGATIVE, 0.0, "The weight of a penalty on a `gaussian` mean beyond the bounds."
        )

    settings: Settings
    buffer: RolloutBuffer

    def policy_loss(self, log_probs: Tensor, batch: Batch) -> Tensor:
        """The actor's loss, given the current log-probabilities of the batch's actions."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        settings, distribution = self.settings, self.network.actor.distribution
        outputs, values = self.network(batch.observations, batch.state, batch.starts)
        policy_loss = self.policy_loss(distribution.log_prob(outputs, batch.actions), batch)
        value_loss = batch.mean(
            losses.value_loss(values, batch.returns, batch.values, settings.value_clip)
        )
        entropy = batch.mean(distribution.entropy(outputs))
        self.record(policy_loss=policy_loss, value_loss=value_loss, entropy=entropy)

        loss = policy_loss.add(value_loss, alpha=settings.value_weight)
        if settings.entropy_weight:
            loss = loss.sub(entropy, alpha=settings.entropy_weight)
        if settings.bounds_weight and self._can_leave_bounds:
            means = outputs[..., : len(self.architecture.actions.continuous_columns)]
            loss = loss.add(batch.mean(losses.bounds_loss(means)), alpha=settings.bounds_weight)
        return loss

    @property
    def needs_bounded_actions(self) -> bool:  # type: ignore[override]
        return self.settings.distribution != "gaussian"

    @property
    def _can_leave_bounds(self) -> bool:
        return self.architecture.distribution == "gaussian" and self.architecture.actions.bounded

    def actor_shape(self, facts: EnvFacts) -> dict[str, Any]:
        if Actions(facts.action_space).continuous_columns:
            return {}
        if (distribution := self.settings.distribution) != "gaussian":
            problem = f"is {distribution}, which needs Box actions, not {facts.action_space}"
            raise SettingError("model.distribution", problem)
        return {"distribution": "categorical"}

    def make_network(self, architecture: Architecture) -> ActorCritic:
        if self.settings.shared_trunk and architecture.actor_columns != architecture.critic_columns:
            problem = "cannot be true when actor_keys and critic_keys differ"
            raise SettingError("model.shared_trunk", problem)
        return ActorCritic(architecture, self.settings.shared_trunk)

    def make_buffer(self, job: Job) -> RolloutBuffer:
        return RolloutBuffer(job.architecture.observations, self.settings)
