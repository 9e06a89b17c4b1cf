"""DDPG (Lillicrap et al. 2016), and TD3 (Fujimoto et al. 2018) as settings of it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from lit_dppo.algorithms import losses
from lit_dppo.algorithms.agent import Agent
from lit_dppo.data.collector import Collector
from lit_dppo.data.off_policy import ReplayBatch, ReplayDataset
from lit_dppo.envs.spaces import Actions
from lit_dppo.envs.spec import EnvFacts
from lit_dppo.errors import SettingError, UsageError
from lit_dppo.rollout.filter import Filter
from lit_dppo.rollout.messages import Snapshot


class DDPG(Agent):
    """A deterministic actor that climbs a Q critic, learnt from replay.

    Noise is in the network's units, where the action bounds are -1 and 1.

    Args:
        minibatch_size: Transitions in one update, over all ranks.
        replay_size: Transitions kept.
        save_replay: Save them with each checkpoint, so that a resume is exact.
        warmup_steps: Steps of random actions before learning starts.
        updates_per_step: Updates per environment step.
        n_step: Rewards summed before bootstrapping.
        priority_alpha: How strongly TD errors steer sampling. With 0 it is uniform.
        priority_beta: The first exponent of the importance weights. It rises to 1.
        tau: How far the targets move toward the networks per actor update.
        noise_min: The exploration noise of the first environment.
        noise_max: That of the last. The others lie geometrically between.
        twin_critics: Learn two critics, and bootstrap from the smaller.
        actor_delay: Critic updates per actor update.
        target_noise: Noise on the target action, which smooths the critic.
        target_noise_clip: Its limit.
    """

    default_num_envs, default_rollout_steps, default_steps = 4, 16, 100_000

    def __init__(
        self,
        *,
        minibatch_size: int = 256,
        replay_size: int = 1_000_000,
        save_replay: bool = True,
        warmup_steps: int = 1000,
        updates_per_step: float = 1.0,
        n_step: int = 1,
        priority_alpha: float = 0.0,
        priority_beta: float = 0.4,
        tau: float = 0.005,
        noise_min: float = 0.05,
        noise_max: float = 0.3,
        twin_critics: bool = False,
        actor_delay: int = 1,
        target_noise: float = 0.0,
        target_noise_clip: float = 0.5,
        hidden_sizes: Sequence[int] = (256, 256),
        activation: str = "relu",
        max_grad_norm: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            hidden_sizes=hidden_sizes, activation=activation, max_grad_norm=max_grad_norm, **kwargs
        )
        if minibatch_size is None:
            raise SettingError("model.minibatch_size", "cannot be null when learning from replay")
        self._actors_turn = False

    def loss(self, batch: ReplayBatch) -> Tensor:
        network, collector = self.network, self._dataset.collector
        targets = self._targets(batch)
        values = [critic(batch.observations, batch.actions) for critic in network.critic]
        errors = torch.stack(values) - targets
        loss = batch.mean(batch.importance * errors.square().sum(dim=0))
        self._dataset.errors.append(errors[0].detach())
        self.record(critic_loss=loss, q=batch.mean(values[0].detach()))

        self._actors_turn = (collector.progress.updates + 1) % self.settings.actor_delay == 0
        if self._actors_turn:
            actor_loss = -batch.mean(self._value_for_actor(batch.observations))
            self.record(actor_loss=actor_loss)
            return loss + actor_loss
        if collector.ranks.size > 1:  # DDP waits for a gradient of every parameter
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

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._actors_turn:
            self.network.move_targets(self.settings.tau)

    def network_shape(self, facts: EnvFacts) -> dict[str, Any]:
        space = facts.action_space
        if not isinstance(space, Box) or not Actions(space).bounded:
            raise UsageError(
                f"{type(self).__name__} needs continuous (Box) actions with finite bounds, "
                f"and these are {space}. Use PPO or A2C."
            )
        critics = 2 if self.settings.twin_critics else 1
        return {"distribution": "deterministic", "q_critics": critics, "output_gain": 0.1}

    def make_dataset(self, collector: Collector) -> ReplayDataset:
        self._dataset = ReplayDataset(collector, self.settings)
        return self._dataset

    def take_snapshot(self, version: int, filter: Filter) -> Snapshot:
        settings, collector = self.settings, self._dataset.collector
        count = len(collector.job.envs)
        spread = np.linspace(0, 1, count) if count > 1 else np.array([0.5])
        return dataclasses.replace(
            super().take_snapshot(version, filter),
            noise_scales=settings.noise_min * (settings.noise_max / settings.noise_min) ** spread,
            warming_up=collector.progress.env_steps < settings.warmup_steps,
        )


class TD3(DDPG):
    """DDPG with twin critics, delayed actor updates and target smoothing."""

    def __init__(
        self,
        *,
        twin_critics: bool = True,
        actor_delay: int = 2,
        target_noise: float = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            twin_critics=twin_critics, actor_delay=actor_delay, target_noise=target_noise, **kwargs
        )
