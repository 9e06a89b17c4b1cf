"""DDPG (Lillicrap et al. 2016), and TD3 (Fujimoto et al. 2018) as settings of it."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_dppo.algorithms import losses
from lit_dppo.algorithms.agent import Agent
from lit_dppo.data.buffer import Rollout
from lit_dppo.data.off_policy import ReplayBatch, ReplayBuffer, ReplaySettings
from lit_dppo.envs.actions import Actions
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.errors import UsageError
from lit_dppo.networks.actor import Actor, Critic
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.layers import Dense
from lit_dppo.rollout.messages import Job
from lit_dppo.settings import FLAG, NOT_NEGATIVE, POSITIVE, Setting, number, takes_settings, whole


class ActorQCritics(nn.Module):
    """An actor, one or two Q critics, and a slow copy of each."""

    def __init__(self, architecture: Architecture, critics: int) -> None:
        super().__init__()
        self.actor = Actor(architecture)
        self.critic = nn.ModuleList(
            Critic(architecture, architecture.actions.size) for _ in range(critics)
        )
        # With zero biases, an observation at the filter's mean leaves every ReLU without gradient.
        for dense in (module for module in self.modules() if isinstance(module, Dense)):
            for layer in dense.modules():
                if isinstance(layer, nn.Linear):
                    layer.reset_parameters()
        self.copy_targets()

    def copy_targets(self) -> None:
        self.target_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.target_critic = copy.deepcopy(self.critic).requires_grad_(False)

    def value(self, observations: Tensor, state: Tensor | None = None) -> Tensor:
        return self.critic[0](observations, self.actor(observations)[0])

    @torch.no_grad()
    def move_targets(self, tau: float) -> None:
        """Polyak averaging."""
        targets: list[Tensor] = [*self.target_actor.parameters(), *self.target_critic.parameters()]
        torch._foreach_lerp_(targets, [*self.actor.parameters(), *self.critic.parameters()], tau)


@takes_settings()
class DDPG(Agent):
    """A deterministic actor that climbs a Q critic, learnt from replay.

    Noise is in the network's units, where the action bounds are -1 and 1.
    """

    class Settings(ReplaySettings, Agent.Settings):
        tau = Setting(
            number("a number above 0, up to 1", lambda value: 0 < value <= 1),
            0.005,
            "How far the targets move toward the networks per actor update.",
        )
        noise_min = Setting(POSITIVE, 0.05, "The exploration noise of the first environment.")
        noise_max = Setting(
            POSITIVE, 0.3, "That of the last. The others lie geometrically between."
        )
        twin_critics = Setting(
            FLAG, False, "Learn two critics, and bootstrap from the smaller.", fixed=True
        )
        actor_delay = Setting(whole(1), 1, "Critic updates per actor update.")
        target_noise = Setting(
            NOT_NEGATIVE, 0.0, "Noise on the target action, which smooths the critic."
        )
        target_noise_clip = Setting(NOT_NEGATIVE, 0.5, "The limit of that noise.")
        hidden_sizes = Agent.Settings.hidden_sizes.with_default((256, 256))
        activation = Agent.Settings.activation.with_default("relu")
        max_grad_norm = Agent.Settings.max_grad_norm.with_default(None)

    default_num_envs, default_rollout_steps, default_steps = 4, 16, 100_000
    settings: Settings
    buffer: ReplayBuffer

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._actors_turn = False
        self._td_errors: list[Tensor] = []

    def minibatches(self, rollout: Rollout) -> Iterator[ReplayBatch]:
        self.buffer.add(rollout)
        for indices, batches in self.buffer.blocks(rollout, self.settings.gamma):
            self._td_errors.clear()
            yield from batches
            self.buffer.prioritise(indices, self._td_errors, rollout)

    def loss(self, batch: ReplayBatch) -> Tensor:
        network, targets = self.network, self._targets(batch)
        values = [critic(batch.observations, batch.actions) for critic in network.critic]
        errors = torch.stack(values) - targets
        loss = batch.mean(batch.importance * errors.square().sum(dim=0))
        self._td_errors.append(errors[0].detach())
        self.record(critic_loss=loss, q=batch.mean(values[0].detach()))

        self._actors_turn = (self.run.progress.updates + 1) % self.settings.actor_delay == 0
        if self._actors_turn:
            actor_loss = -batch.mean(self._value_for_actor(batch.observations))
            self.record(actor_loss=actor_loss)
            return loss + actor_loss
        if self.run.ranks.size > 1:  # DDP waits for a gradient of every parameter
            return loss + 0 * sum(parameter.sum() for parameter in network.actor.parameters())
        return loss

    @torch.no_grad()
    def _targets(self, batch: ReplayBatch) -> Tensor:
        settings, network = self.settings, self.network
        actions, _ = network.target_actor(batch.next_observations)
        if settings.target_noise:
            limit = settings.target_noise_clip
            noise = (settings.target_noise * batch.noise).clamp(-limit, limit)
            actions = (actions + noise).clamp(-1, 1)
        values = [critic(batch.next_observations, actions) for critic in network.target_critic]
        return losses.q_targets(batch.rewards, batch.discounts, values)

    def _value_for_actor(self, observations: Tensor) -> Tensor:
        """Q of the actor's own actions, with no gradient into the critic."""
        learning = [p for p in self.network.critic[0].parameters() if p.requires_grad]
        for parameter in learning:
            parameter.requires_grad_(False)
        values = self.network.value(observations)
        for parameter in learning:
            parameter.requires_grad_(True)
        return values

    def resting_groups(self) -> Sequence[str]:
        return () if self._actors_turn else ("actor",)

    def after_update(self) -> None:
        if self._actors_turn:
            self.network.move_targets(self.settings.tau)

    def exploration(self, env_steps: int) -> dict[str, Any]:
        settings, count = self.settings, self.buffer.replay.width
        spread = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
        scales = settings.noise_min * (settings.noise_max / settings.noise_min) ** spread
        return {"noise_scales": scales, "warming_up": env_steps < settings.warmup_steps}

    def actor_shape(self, facts: EnvFacts) -> dict[str, Any]:
        space = facts.action_space
        if (actions := Actions(space)).choices or not actions.bounded:
            raise UsageError(
                f"{type(self).__name__} needs continuous (Box) actions with finite bounds, "
                f"and these are {space}. Use PPO or A2C."
            )
        return {"distribution": "deterministic", "output_gain": 0.1}

    def make_network(self, architecture: Architecture) -> ActorQCritics:
        return ActorQCritics(architecture, critics=2 if self.settings.twin_critics else 1)

    def finish_network(self) -> None:
        self.network.copy_targets()

    def make_buffer(self, job: Job) -> ReplayBuffer:
        return ReplayBuffer(job, self.settings)


@takes_settings()
class TD3(DDPG):
    """DDPG with twin critics, delayed actor updates and target smoothing."""

    class Settings(DDPG.Settings):
        twin_critics = DDPG.Settings.twin_critics.with_default(True)
        actor_delay = DDPG.Settings.actor_delay.with_default(2)
        target_noise = DDPG.Settings.target_noise.with_default(0.2)
