"""What PPO and A2C have in common: everything but the policy's loss."""

from typing import Any

from torch import Tensor

from lit_dppo.algorithms import losses
from lit_dppo.algorithms.agent import Agent
from lit_dppo.data.on_policy import Batch
from lit_dppo.envs.spaces import Actions
from lit_dppo.envs.spec import EnvFacts
from lit_dppo.errors import SettingError

_OWN_SHAPE = (
    "recurrent",
    "recurrent_size",
    "shared_trunk",
    "orthogonal_init",
    "output_gain",
    "log_std_init",
)


class OnPolicyAgent(Agent):
    """Settings of PPO and A2C.

    Args:
        distribution: For Box actions: `gaussian`, `bounded_gaussian` or `beta`.
        log_std_init: The `gaussian`'s first log standard deviation, where the bounds are -1 and 1.
        orthogonal_init: Start from orthogonal weights, not torch's default ones.
        output_gain: Scales the actor's first output weights (without `orthogonal_init`, the
            critic's too).
        recurrent: Put an LSTM after the actor's dense layers.
        recurrent_size: Its width.
        sequence_length: How many steps gradients flow back through it.
        shared_trunk: The critic is one linear layer on the actor's features.
        gae_lambda: GAE's lambda. With 1 and whole episodes, returns are Monte Carlo.
        value_lambda: The lambda of the critic's targets, if it differs.
        normalize_advantages: Standardise each rollout's advantages.
        normalize_values: The critic predicts returns standardised by their running moments.
        value_clip: If set, limits how far a value is pushed per iteration, in the critic's units.
        value_weight: The weight of half the critic's squared error.
        entropy_weight: The weight of the entropy bonus.
        bounds_weight: The weight of a penalty on a `gaussian` mean beyond the action bounds.
    """

    def __init__(
        self,
        *,
        distribution: str = "gaussian",
        log_std_init: float = -0.5,
        orthogonal_init: bool = True,
        output_gain: float = 0.01,
        recurrent: bool = False,
        recurrent_size: int = 64,
        sequence_length: int = 16,
        shared_trunk: bool = False,
        gae_lambda: float = 0.95,
        value_lambda: float | None = None,
        normalize_advantages: bool = True,
        normalize_values: bool = True,
        value_clip: float | None = None,
        value_weight: float = 1.0,
        entropy_weight: float = 0.0,
        bounds_weight: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)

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
            loss = loss.add(batch.mean(losses.bounds_loss(outputs)), alpha=settings.bounds_weight)
        return loss

    @property
    def _can_leave_bounds(self) -> bool:
        return self.architecture.distribution == "gaussian" and self.architecture.actions.bounded

    def network_shape(self, facts: EnvFacts) -> dict[str, Any]:
        distribution = self.settings.distribution
        if Actions(facts.action_space).choices:
            if distribution != "gaussian":
                problem = f"is {distribution}, which needs Box actions, not {facts.action_space}"
                raise SettingError("model.distribution", problem)
            distribution = "categorical"
        return {name: self.settings[name] for name in _OWN_SHAPE} | {"distribution": distribution}
