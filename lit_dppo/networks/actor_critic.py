"""The actor and its critics. Observations arrive flat and filtered."""

import copy
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.distributions import DISTRIBUTIONS
from lit_dppo.networks.encoders import build_encoder
from lit_dppo.networks.layers import Dense, Memory, linear


class Trunk(nn.Module):
    """Picks its columns of the observation, encodes them, and applies the dense layers.

    `extra_size` more inputs (an action, or the actor's memory) join after the encoder.
    """

    def __init__(
        self, architecture: Architecture, columns: list[int] | None, extra_size: int = 0
    ) -> None:
        super().__init__()
        self.columns = columns
        size = architecture.observations.size if columns is None else len(columns)
        self.encoder: nn.Module | None = None
        if architecture.encoder:
            self.encoder, size = build_encoder(architecture, size)
        sizes = [size + extra_size, *architecture.hidden_sizes]
        self.dense = Dense(sizes, architecture.activation, architecture.orthogonal_init)

    def forward(self, observations: Tensor, extra: Tensor | None = None) -> Tensor:
        features = observations if self.columns is None else observations[..., self.columns]
        if self.encoder is not None:
            encoded = self.encoder(features.flatten(0, -2))
            features = encoded.reshape(*features.shape[:-1], -1)
        return self.dense(features if extra is None else torch.cat([features, extra], dim=-1))


class Actor(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.trunk = Trunk(architecture, architecture.actor_columns)
        self.feature_size = self.trunk.dense.output_size
        self.memory: Memory | None = None
        if architecture.recurrent:
            self.memory = Memory(self.feature_size, architecture.recurrent_size)
            self.feature_size = architecture.recurrent_size
        self.distribution = DISTRIBUTIONS[architecture.distribution](architecture)
        self.head = linear(
            self.feature_size,
            self.distribution.input_size,
            architecture.orthogonal_init,
            architecture.output_gain,
        )

    def forward(
        self, observations: Tensor, state: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """One step: the deterministic action, and the next recurrent state."""
        features = self.trunk(observations)
        if self.memory is not None and state is not None:
            features, state = self.memory.step(features, state)
        return self.distribution.mean(self.head(features)), state


class Critic(nn.Module):
    def __init__(self, architecture: Architecture, extra_size: int, gain: float = 1.0) -> None:
        super().__init__()
        self.trunk = Trunk(architecture, architecture.critic_columns, extra_size)
        self.head = linear(self.trunk.dense.output_size, 1, architecture.orthogonal_init, gain)

    def forward(self, observations: Tensor, extra: Tensor | None) -> Tensor:
        return self.head(self.trunk(observations, extra)).squeeze(-1)


class ActorCritic(nn.Module):
    """For PPO and A2C. The critic predicts `(value - value_mean) / value_std`."""

    value_mean: Tensor
    value_std: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.actor = Actor(architecture)
        self.shared_trunk = architecture.shared_trunk
        orthogonal = architecture.orthogonal_init
        gain = 1.0 if orthogonal else architecture.output_gain
        self.critic: nn.Module
        if self.shared_trunk:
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
        features = self._features(observations, state, starts)
        return self.actor.head(features), self._criticise(observations, features)

    def value(
        self, observations: Tensor, state: Tensor | None = None, starts: Tensor | None = None
    ) -> Tensor:
        """Values in reward units."""
        needs_actor = self.shared_trunk or self.actor.memory is not None
        features = self._features(observations, state, starts) if needs_actor else None
        return self._criticise(observations, features) * self.value_std + self.value_mean

    def _features(
        self, observations: Tensor, state: Tensor | None, starts: Tensor | None
    ) -> Tensor:
        features, memory = self.actor.trunk(observations), self.actor.memory
        if memory is None or state is None:
            return features
        if starts is None:
            return memory.step(features, state)[0]
        return memory.unroll(features, state, starts)

    def _criticise(self, observations: Tensor, features: Tensor | None) -> Tensor:
        if self.shared_trunk:
            return self.critic(features).squeeze(-1)
        return self.critic(observations, None if self.actor.memory is None else features)


class ActorQCritics(nn.Module):
    """For DDPG and TD3: an actor, one or two Q critics, and a slow copy of each."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.actor = Actor(architecture)
        self.critic = nn.ModuleList(
            Critic(architecture, architecture.actions.size) for _ in range(architecture.q_critics)
        )
        # With zero biases, an observation at the filter's mean leaves every ReLU without gradient.
        for dense in (module for module in self.modules() if isinstance(module, Dense)):
            for layer in dense:
                cast(nn.Linear, layer).reset_parameters()
        self.target_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.target_critic = copy.deepcopy(self.critic).requires_grad_(False)

    def value(self, observations: Tensor, state: Tensor | None = None) -> Tensor:
        return self.critic[0](observations, self.actor(observations)[0])

    @torch.no_grad()
    def move_targets(self, tau: float) -> None:
        """Polyak averaging."""
        targets: list[Tensor] = [*self.target_actor.parameters(), *self.target_critic.parameters()]
        torch._foreach_lerp_(targets, [*self.actor.parameters(), *self.critic.parameters()], tau)


Network = ActorCritic | ActorQCritics


def build_network(architecture: Architecture, seed: int = 0) -> Network:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return (ActorQCritics if architecture.q_critics else ActorCritic)(architecture)


def numpy_weights(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: value.cpu().numpy().copy() for name, value in module.state_dict().items()}
