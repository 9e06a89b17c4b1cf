"""What DDPG, TD3 and SAC have in common: replay, Q critics with targets, and the actor's turns."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from lit_dppo.algorithms import losses
from lit_dppo.algorithms.agent import Agent
from lit_dppo.config.plan import Plan
from lit_dppo.data.buffer import Rollout
from lit_dppo.data.demonstrations import Demonstrations
from lit_dppo.data.off_policy import ReplayBatch, ReplayBuffer
from lit_dppo.data.replay_settings import ReplaySettings
from lit_dppo.data.settings import DataSettings
from lit_dppo.data.value_units import RewardSummary
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.errors import UsageError
from lit_dppo.networks.actor import Actor, Critic
from lit_dppo.networks.actor_critic import Networks
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.layers import Dense
from lit_dppo.rollout.messages import Snapshot
from lit_dppo.settings import Setting, number, whole


class ActorQCritics(Networks):
    """An actor and its Q critics. Those in `with_targets` have target networks."""

    with_targets: tuple[str, ...] = ("critic",)
    target_critic: nn.ModuleList

    def __init__(self, architecture: Architecture, critics: int) -> None:
        super().__init__()
        self.actor = Actor(architecture)
        self.critic = nn.ModuleList(
            Critic(architecture, architecture.actions.size) for _ in range(critics)
        )
        # With zero biases, an average observation leaves every ReLU without gradient.
        for dense in (module for module in self.modules() if isinstance(module, Dense)):
            for layer in dense.modules():
                if isinstance(layer, nn.Linear):
                    layer.reset_parameters()
        self.copy_targets()

    def copy_targets(self) -> None:
        """Make the target networks, as copies of the present ones."""
        for name in self.with_targets:
            target = copy.deepcopy(self.get_submodule(name)).requires_grad_(False)
            setattr(self, f"target_{name}", target)
        self.list_weights()

    def list_weights(self) -> None:
        """For the updates to come. Listing them in each would take a twentieth of its time."""
        self._critic_weights = list(self.critic.parameters())
        self._followed_weights: list[Tensor] = []
        self._target_weights: list[Tensor] = []
        for name in self.with_targets:
            self._followed_weights += self.get_submodule(name).parameters()
            self._target_weights += self.get_submodule(f"target_{name}").parameters()

    @contextlib.contextmanager
    def frozen_critics(self) -> Iterator[None]:
        """Gradients of what is computed meanwhile pass through them, and do not train them."""
        learning = [weight for weight in self._critic_weights if weight.requires_grad]
        for weight in learning:
            weight.requires_grad_(False)
        try:
            yield
        finally:
            for weight in learning:
                weight.requires_grad_(True)

    def value(self, observations: Tensor, state: Tensor | None = None) -> Tensor:
        """The first critic's value of the actor's deterministic action."""
        return self.unscaled(self.critic[0](observations, self.actor(observations)[0]))

    def unscaled(self, values: Tensor) -> Tensor:
        """A critic's outputs, without any scaling that these networks apply."""
        return values

    @torch.no_grad()
    def move_targets(self, tau: float) -> None:
        """Polyak averaging."""
        torch._foreach_lerp_(self._target_weights, self._followed_weights, tau)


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
        cloning_weight = Agent.Settings.cloning_weight.with_default(1.0)
        max_grad_norm = Agent.Settings.max_grad_norm.with_default(None)

    default_num_envs = 4
    default_rollout_steps = 16
    default_steps = 100_000
    few_copies = 64
    foreign_hooks = {
        "policy_loss": "actor_loss",
        "_actor_loss": "actor_loss",
        "_critic_loss": "critic_loss",
    }
    settings: Settings
    network: ActorQCritics
    buffer: ReplayBuffer

    def __init__(self, **settings: object) -> None:
        super().__init__(**settings)
        self._td_errors: list[Tensor] = []
        self._unmonitored: ReplayBatch | None = None  # the minibatch under way, until measured

    def loss(self, batch: ReplayBatch) -> Tensor:
        """The critics' loss, and in every `actor_delay`-th update the actor's too."""
        loss = self.critic_loss(batch)
        self.record(critic_loss=loss)
        if self._is_actors_turn:
            with self.network.frozen_critics():
                actor_loss = self.actor_loss(batch)
            self.record(actor_loss=actor_loss)
            return loss + actor_loss
        return self._with_frozen_groups(loss)

    def critic_loss(self, batch: ReplayBatch) -> Tensor:
        """The critics' loss: their squared TD errors, weighted by `batch.importance`."""
        values, targets = self._values_and_targets(batch)
        return batch.mean(batch.importance * losses.q_loss(values, targets))

    def actor_loss(self, batch: ReplayBatch) -> Tensor:
        """The actor's loss. `loss` lets its gradient pass through the critics, untrained."""
        raise NotImplementedError

    def training_step(self, batch: ReplayBatch, batch_idx: int) -> Tensor:  # type: ignore[override]
        """Returns `loss(batch)`, plus the cloning loss of any demonstrations."""
        self._has_imitated = True
        loss = self.loss(batch)
        if self.buffer.demos and self._is_actors_turn:
            return loss + self._cloning_loss(batch)
        return loss

    def _cloning_loss(self, batch: ReplayBatch) -> Tensor:
        """Early critics overrate actions that no demonstration took, and the actor would follow."""
        actions, _ = self.network.actor(batch.observations[batch.demo_rows])
        loss = batch.mean((actions - batch.actions[batch.demo_rows]).square().sum(-1))
        self.record(cloning_loss=loss)
        return self.cloning_weight * loss

    def _targets(self, batch: ReplayBatch) -> Tensor:
        """What the critics should predict. No gradient is kept."""
        raise NotImplementedError

    def _values_and_targets(self, batch: ReplayBatch) -> tuple[Tensor, Tensor]:
        """Values have a row for each critic. The first critic's are logged, and set priorities."""
        with torch.no_grad():
            targets = self._targets(batch)
        critics = self.network.critic
        values = torch.stack([critic(batch.observations, batch.actions) for critic in critics])
        if batch is self._unmonitored:
            self._unmonitored = None
            first = values.detach()[0]
            units = self.buffer.units
            self.record(q=units.offset + units.scale * self.network.unscaled(batch.mean(first)))
            self._td_errors.append(first - targets)
        return values, targets

    def before_update(self) -> None:
        """Measures the TD errors, if an overridden loss has not."""
        if self._unmonitored:
            with torch.no_grad():
                self._values_and_targets(self._unmonitored)

    def minibatches(self, rollout: Rollout) -> Iterator[ReplayBatch]:
        """Adds the rollout to the replay, and draws the minibatches that its steps have earned."""
        self.buffer.add(rollout)
        self._update_units(rollout)
        self.network.list_weights()  # a move to another device may have replaced them
        for indices, batches in self.buffer.blocks(rollout, self.settings.gamma):
            self._td_errors.clear()
            for batch in batches:
                # Without priorities, one minibatch in each block is enough for `train/q`.
                if self.settings.priority_alpha or not self._td_errors:
                    self._unmonitored = batch
                yield batch
            self.buffer.prioritise(indices, self._td_errors, rollout)

    def _update_units(self, rollout: Rollout) -> None:
        """Fits the critics' units to the rewards so far."""

    def _centered_reward_size(self, rollout: Rollout, earlier_size: float) -> float:
        """Centres the rewards once the warm-up is over, and gives their root mean square so far."""
        buffer = self.buffer
        units = buffer.units
        gamma = self.settings.gamma
        # Demonstrations and relabelled goals make a final reward common, but it is paid only once.
        size_of = units.steady_size if buffer.demos or self._goals else units.size
        if not units.is_centered and buffer.is_warm:
            own = RewardSummary.of(*buffer.replay.rewards(rollout.shaping))
            stored = buffer.as_sampled(own, rollout)
            units.center_on(stored, gamma)
            return size_of(stored, gamma)
        rewards = rollout.reward_summary
        if not rewards.count:
            return earlier_size
        share = rewards.count / max(1, self.run.progress.env_steps)
        latest = size_of(buffer.as_sampled(rewards, rollout), gamma)
        return math.sqrt((1 - share) * earlier_size**2 + share * latest**2)

    @property
    def _is_actors_turn(self) -> bool:
        return (self.run.progress.updates + 1) % self.settings.actor_delay == 0

    def frozen_groups(self) -> Sequence[str]:
        """The actor, between its turns."""
        return () if self._is_actors_turn else ("actor",)

    def after_update(self) -> None:
        """Moves the target networks whenever the actor has been updated."""
        if self._is_actors_turn:
            self.network.move_targets(self.settings.tau)

    def with_exploration(self, snapshot: Snapshot) -> Snapshot:
        """Actions are random during the warm-up."""
        warming_up = self.run.progress.env_steps < self.settings.warmup_steps
        return dataclasses.replace(snapshot, warming_up=warming_up)

    def actor_shape(self, facts: EnvFacts) -> dict[str, object]:
        """Refuses actions that are discrete or unbounded."""
        space = facts.action_space
        if (actions := Actions(space)).choices or not actions.bounded:
            raise UsageError(
                f"{type(self).__name__} needs continuous (Box) actions with finite bounds, "
                f"and these are {space}. Use PPO or A2C."
            )
        return {"output_gain": 0.1}

    def finish_network(self) -> None:
        """The target networks copy whatever layers a subclass has put in."""
        self.network.copy_targets()

    def make_buffer(self, data: DataSettings) -> ReplayBuffer:
        """An empty replay."""
        return ReplayBuffer(self.architecture, data, self.settings, self._goals)

    def follow(self, plan: Plan) -> None:
        """Also takes the environment's goals."""
        super().follow(plan)
        self._goals = plan.goals

    def take_demos(self, demos: Demonstrations) -> None:
        """They fill a share of every minibatch (Ball et al. 2023)."""
        self.buffer.demos = demos
