"""What DDPG, TD3 and SAC have in common: replay, Q critics with targets, and the actor's turns."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_dppo.algorithms.agent import Agent
from lit_dppo.data.buffer import Rollout
from lit_dppo.data.off_policy import ReplayBatch, ReplayBuffer, ReplaySettings
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.errors import UsageError
from lit_dppo.networks.actor import Actor, Critic, seeded
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.layers import Dense
from lit_dppo.rollout.messages import Job
from lit_dppo.settings import Setting, number, whole
from lit_dppo.shortcuts import backpropagation, halves, replay_gradients

_LOSS_METHODS = ("training_step", "loss", "backward", "_critic_loss", "_actor_loss")


@contextlib.contextmanager
def frozen(module: nn.Module) -> Iterator[None]:
    """Gradients of what is computed meanwhile pass through it, and leave its weights alone."""
    learning = [p for p in module.parameters() if p.requires_grad]
    for parameter in learning:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in learning:
            parameter.requires_grad_(True)


class ActorQCritics(nn.Module):
    """An actor and its Q critics. A subclass says which of them have targets."""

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
        raise NotImplementedError

    def value(self, observations: Tensor, state: Tensor | None = None) -> Tensor:
        return self.critic[0](observations, self.actor(observations)[0])

    @torch.no_grad()
    def move_targets(self, tau: float) -> None:
        """Polyak averaging."""
        for name, followed in (("target_actor", self.actor), ("target_critic", self.critic)):
            if (target := getattr(self, name, None)) is not None:
                torch._foreach_lerp_([*target.parameters()], [*followed.parameters()], tau)


class OffPolicyAgent(Agent):
    """The off-policy algorithms' base. They have these settings as well."""

    class Settings(ReplaySettings, Agent.Settings):
        tau = Setting(
            number("a number above 0, up to 1", lambda value: 0 < value <= 1),
            0.005,
            "How far the targets move toward the networks per actor update.",
        )
        actor_delay = Setting(whole(1), 1, "Critic updates per actor update.")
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
        self._has_direct_gradients = False
        self._direct_loss: Any = None  # while minibatches are being given

    def _critic_loss(self, batch: ReplayBatch) -> Tensor:
        raise NotImplementedError

    def _actor_loss(self, batch: ReplayBatch) -> Tensor:
        raise NotImplementedError

    def loss(self, batch: ReplayBatch) -> Tensor:
        self._actors_turn = (self.run.progress.updates + 1) % self.settings.actor_delay == 0
        if self._direct_loss and backpropagation.takes(batch.observations):
            loss, figures, errors = self._direct_loss(batch, self._actors_turn)
            self.record(**figures)
            self._td_errors.append(errors)
        else:
            loss = self._critic_loss(batch)
            loss = loss + self._actor_loss(batch) if self._actors_turn else loss
        if not self._actors_turn and self.run.ranks.size > 1:  # DDP waits for every gradient
            resting = [p for name in self.frozen_groups() for p in self.groups[name]]
            return loss + 0 * sum(parameter.sum() for parameter in resting)
        return loss

    def _squared_errors(self, batch: ReplayBatch, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Summed over the critics, and the first one's mean value."""
        values = [critic(batch.observations, batch.actions) for critic in self.network.critic]
        errors = torch.stack(values) - targets
        self._td_errors.append(errors[0].detach())
        loss = batch.mean(batch.importance * errors.square().sum(dim=0))
        return loss, batch.mean(values[0].detach())

    def minibatches(self, rollout: Rollout) -> Iterator[ReplayBatch]:
        self.buffer.add(rollout)
        with self._direct_gradients(rollout.device):
            for indices, batches in self.buffer.blocks(rollout, self.settings.gamma):
                self._td_errors.clear()
                yield from batches
                self.buffer.prioritise(indices, self._td_errors, rollout)

    def frozen_groups(self) -> Sequence[str]:
        return () if self._actors_turn else ("actor",)

    def after_update(self) -> None:
        if self._actors_turn:
            self.network.move_targets(self.settings.tau)

    def exploration(self, env_steps: int) -> dict[str, Any]:
        return {"warming_up": env_steps < self.settings.warmup_steps}

    def actor_shape(self, facts: EnvFacts) -> dict[str, Any]:
        space = facts.action_space
        if (actions := Actions(space)).choices or not actions.bounded:
            raise UsageError(
                f"{type(self).__name__} needs continuous (Box) actions with finite bounds, "
                f"and these are {space}. Use PPO or A2C."
            )
        return {"output_gain": 0.1}

    def finish_network(self) -> None:
        self.network.copy_targets()

    def make_buffer(self, job: Job) -> ReplayBuffer:
        return ReplayBuffer(job, self.settings)

    # The shortcut past autograd. Each algorithm names the twin of its two losses.

    _direct_share: Any

    def choose_shortcuts(self, network_is_stock: bool) -> None:
        is_stock = network_is_stock and self._keeps_stock_methods(_LOSS_METHODS)
        self._has_direct_gradients = is_stock and self._direct_agrees

    @contextlib.contextmanager
    def _direct_gradients(self, device: torch.device) -> Iterator[None]:
        if not (self._has_direct_gradients and device.type == "cpu"):
            yield
            return
        size = sum(p.numel() for p in self.parameters() if p.requires_grad)
        weights = replay_gradients.weights_of(self.network, self.settings.activation)
        with halves.planned(size * self.settings.minibatch_size) as in_halves:
            self._direct_loss = functools.partial(
                replay_gradients.loss, self, weights, in_halves=in_halves
            )
            try:
                yield
            finally:
                self._direct_loss = None

    @functools.cached_property
    def _direct_agrees(self) -> bool:
        if not backpropagation.covers(self.architecture, self.settings):
            return False
        twin, rows = self._stock_twin(), 32
        sizes = self.architecture.observations.size, self.architecture.actions.size
        with seeded(0):
            (before, after), (actions, noise) = (torch.randn(2, rows, size) for size in sizes)
            rewards, discounts, importance = torch.rand(3, rows)
        batch = ReplayBatch(before, actions, rewards, discounts, after, importance, noise, 1 / rows)
        weights = replay_gradients.weights_of(twin.network, self.settings.activation)
        return backpropagation.agree(
            lambda: replay_gradients.loss(twin, weights, batch, actors_turn=True)[0],
            twin._critic_loss(batch) + twin._actor_loss(batch),
            twin.network,
        )
