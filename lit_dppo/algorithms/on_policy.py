"""What PPO and A2C have in common: everything but the policy's loss and the minibatches."""

from collections.abc import Mapping

from torch import Tensor

from lit_dppo.algorithms import losses
from lit_dppo.algorithms.agent import Agent
from lit_dppo.algorithms.symmetry import Symmetry
from lit_dppo.config.plan import Plan
from lit_dppo.data.on_policy import AdvantageSettings, Batch, RolloutBuffer
from lit_dppo.data.settings import DataSettings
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
            loss = loss.sub(entropy, alpha=settings.entropy_weight)
        if settings.bounds_weight and self._can_leave_bounds:
            means = outputs[..., : len(self.architecture.actions.continuous_columns)]
            loss = loss.add(batch.mean(losses.bounds_loss(means)), alpha=settings.bounds_weight)
        return loss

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
