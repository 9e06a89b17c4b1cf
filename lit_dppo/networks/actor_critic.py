"""The networks of a model: what all algorithms' have, and those of PPO and A2C."""

import torch
from torch import Tensor, nn

from lit_dppo.networks.actor import Actor, Critic
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.layers import linear
from lit_dppo.networks.precision import in_float32


class Networks(nn.Module):
    """An actor, with the critics that its algorithm needs."""

    actor: Actor

    def value(self, observations: Tensor, state: Tensor | None = None) -> Tensor:
        """The expected return of each observation, in the buffer's `ValueUnits`."""
        raise NotImplementedError


class ActorCritic(Networks):
    """An actor and a state-value critic, which predicts `(value - value_mean) / value_std`."""

    critic: nn.Module
    value_mean: Tensor
    value_std: Tensor

    def __init__(self, architecture: Architecture, shared_trunk: bool) -> None:
        super().__init__()
        self.actor = Actor(architecture)
        self.shared_trunk = shared_trunk
        orthogonal = architecture.orthogonal_init
        gain = 1.0 if orthogonal else architecture.output_gain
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
        """The expected return of each observation, in the buffer's `ValueUnits`."""
        needs_actor = self.shared_trunk or self.actor.memory is not None
        features = self.actor.features(observations, state, starts)[0] if needs_actor else None
        return self._scaled_value(observations, features) * self.value_std + self.value_mean

    def _scaled_value(self, observations: Tensor, features: Tensor | None) -> Tensor:
        if self.shared_trunk:
            assert features is not None
            return in_float32(self.critic, features).squeeze(-1)
        return self.critic(observations, None if self.actor.memory is None else features)
