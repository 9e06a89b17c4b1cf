"""What PPO and A2C have in common: everything but the policy's loss and the minibatches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from torch import Tensor

from lit_dppo.algorithms import losses
from lit_dppo.algorithms.agent import Agent
from lit_dppo.algorithms.cloning import Cloning
from lit_dppo.algorithms.imitation import Imitation
from lit_dppo.algorithms.symmetry import Symmetry
from lit_dppo.algorithms.teacher import Teacher
from lit_dppo.config.plan import Plan
from lit_dppo.data.buffer import Rollout
from lit_dppo.data.demonstrations import Demonstrations
from lit_dppo.data.on_policy import AdvantageSettings, Batch, RolloutBuffer, Samples
from lit_dppo.data.settings import DataSettings
from lit_dppo.deploy.model import LoadedModel
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.mirror import Mirror
from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.errors import SettingError
from lit_dppo.networks.actor_critic import ActorCritic
from lit_dppo.networks.architecture import Architecture
from lit_dppo.settings import AUTO, FLAG, NOT_NEGATIVE, POSITIVE, Setting, number, one_of, whole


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
        cloning_updates = Setting(
            whole(0), 1000, "With `data.demos`, updates that clone them before the first rollout."
        )
        symmetry = Setting(
            FLAG.or_auto(),
            AUTO,
            "Keep the networks mirror-symmetric, on a legged task. `auto` is true where the "
            "robot's sides are alike, and neither the task nor the model has code of your own.",
        )

    foreign_hooks = {"actor_loss": "policy_loss", "critic_loss": "loss"}
    settings: Settings
    network: ActorCritic
    buffer: RolloutBuffer
    _imitation: Imitation | None = None  # with demonstrations or a teacher
    _mirror: Mirror | None = None
    _symmetry: Symmetry | None = None

    def policy_loss(self, log_probs: Tensor, batch: Batch) -> Tensor:
        """The actor's loss, given the current log-probabilities of the batch's actions."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        """The policy's loss and the critic's, less the entropy bonus."""
        settings = self.settings
        distribution = self.network.actor.distribution
        outputs, values = self.network(batch.observations, batch.state, batch.starts)
        log_probs = distribution.log_prob(outputs, batch.actions)
        policy_loss = self.policy_loss(log_probs, batch)
        self._monitor(log_probs.detach(), batch)
        value_loss = batch.mean(
            losses.value_loss(values, batch.returns, batch.values, settings.value_clip)
        )
        entropy = batch.mean(distribution.entropy(outputs))
        self.record(policy_loss=policy_loss, value_loss=value_loss, entropy=entropy)

        loss = policy_loss.add(value_loss, alpha=settings.value_weight)
        if settings.entropy_weight:
            loss = loss.sub(entropy, alpha=self._current_entropy_weight())
        if settings.bounds_weight and self._can_leave_bounds:
            means = outputs[..., : len(self.architecture.actions.continuous_columns)]
            loss = loss.add(batch.mean(losses.bounds_loss(means)), alpha=settings.bounds_weight)
        return loss

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:  # type: ignore[override]
        """Returns `loss(batch)`, plus the cloning loss of any demonstrations or teacher."""
        if not self._imitation:
            return self.loss(batch)
        self._has_imitated = True
        loss = self._imitation.loss(batch)
        if self._imitation.is_before_rollouts:
            return self._with_frozen_groups(loss)
        return loss + self.loss(batch)

    def _samples(self, rollout: Rollout) -> Samples:
        """The rollout, ready to deal out."""
        samples = self.buffer.samples(rollout, self.network, self._current_gamma())
        if self._imitation:
            samples.fields |= self._imitation.begin(rollout)
        if self._only_imitates:
            samples.fields["advantages"].zero_()
        return samples

    def _current_gamma(self) -> float:
        """The discount, which PPO may move over the run."""
        return self.settings.gamma

    def _current_entropy_weight(self) -> float:
        """Likewise."""
        return self.settings.entropy_weight

    @property
    def _only_imitates(self) -> bool:
        return bool(self._imitation and self._imitation.is_alone)

    def take_demos(self, demos: Demonstrations) -> None:
        """They are cloned first."""
        self._imitation = Cloning(self, demos)

    def take_teacher(self, teacher: LoadedModel, num_envs: int) -> None:
        """The actor only imitates it. The critic still learns, for a later `init_from`."""
        self._imitation = Teacher(self, teacher, num_envs)

    def minibatches_before_rollout(self) -> Iterator[Batch]:
        """Those that clone any demonstrations."""
        return self._imitation.minibatches_before_rollout() if self._imitation else iter(())

    def frozen_groups(self) -> Sequence[str]:
        """The critic, while there has been no rollout."""
        return ("critic",) if self._imitation and self._imitation.is_before_rollouts else ()

    def learner_state(self) -> dict[str, Any]:
        """With a teacher's memory."""
        return super().learner_state() | (self._imitation.state_dict() if self._imitation else {})

    def load_learner_state(self, state: dict[str, Any]) -> None:
        """Take what `learner_state` gave."""
        super().load_learner_state(state)
        if self._imitation:
            self._imitation.load_state_dict(state)

    def _monitor(self, log_probs: Tensor, batch: Batch) -> None:
        """Where PPO measures how far the policy has moved."""

    @classmethod
    def needs_bounded_actions(cls, settings: Mapping[str, object]) -> bool:
        """A plain Gaussian does without."""
        return settings["distribution"] != "gaussian"

    @property
    def _can_leave_bounds(self) -> bool:
        return self.architecture.distribution == "gaussian" and self.architecture.actions.bounded

    def actor_shape(self, facts: EnvFacts) -> dict[str, object]:
        """Discrete actions are categorical."""
        if Actions(facts.action_space).continuous_columns:
            return {}
        if (distribution := self.settings.distribution) != "gaussian":
            problem = f"is {distribution}, which needs Box actions, not {facts.action_space}"
            raise SettingError("model.distribution", problem)
        return {"distribution": "categorical"}

    def make_network(self, architecture: Architecture) -> ActorCritic:
        """An actor and a state-value critic."""
        if self.settings.shared_trunk and architecture.actor_columns != architecture.critic_columns:
            problem = "cannot be true when actor_keys and critic_keys differ"
            raise SettingError("model.shared_trunk", problem)
        network = ActorCritic(architecture, self.settings.shared_trunk)
        if self._mirror:
            Symmetry(network, architecture, self._mirror).project_new_weights()
        return network

    def follow(self, plan: Plan) -> None:
        """Also takes the task's mirror."""
        super().follow(plan)
        self._mirror = plan.mirror
        self._symmetry = None
        self._imitation = None

    def before_update(self) -> None:
        """With `symmetry`, ties the gradients of mirrored weights."""
        if self._mirror:
            # Only now is the network final: a subclass may have changed it, or a driver moved it.
            if not self._symmetry:
                self._symmetry = Symmetry(self.network, self.architecture, self._mirror)
            self._symmetry.project_gradients()

    def after_update(self) -> None:
        """With `symmetry`, ties the weights again, as SOAP's axes mix their steps."""
        if self._symmetry:
            self._symmetry.project_weights()

    def make_buffer(self, data: DataSettings) -> RolloutBuffer:
        """Holds one rollout at a time."""
        return RolloutBuffer(self.architecture.observations, data, self.settings)
