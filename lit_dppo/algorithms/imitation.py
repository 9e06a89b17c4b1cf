"""What cloning demonstrations and following a teacher have in common, under PPO and A2C."""

import abc
import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from lit_dppo.algorithms.agent import Agent
from lit_dppo.data.buffer import Rollout
from lit_dppo.data.on_policy import Batch

_SPREAD = 1 / 3  # of the first exploration noise, which imitation leaves for reinforcement
_BETA_LIMIT = 0.99  # its density is zero at the bounds


class Imitation(abc.ABC):
    """Adds a cloning loss to a model's own.

    Attributes:
        is_alone: The actor only imitates for now. Advantages are zero, and the rate is not adapted.
        is_before_rollouts: There is nothing for the critic to learn from yet.
    """

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.is_alone = True
        self.is_before_rollouts = False

    def minibatches_before_rollout(self) -> Iterator[Batch]:
        """Any that need no experience."""
        return iter(())

    @abc.abstractmethod
    def begin(self, rollout: Rollout) -> dict[str, Tensor]:
        """Before a rollout is learnt from. Gives further fields for its minibatches."""

    @abc.abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """What is added to the model's loss of that minibatch."""

    def state_dict(self) -> dict[str, Any]:
        """For the checkpoint."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Take what `state_dict` gave."""

    def cloning_loss(self, batch: Batch, actions: Tensor, copies_noise: bool) -> Tensor:
        """The negative log-likelihood of actions a little to each side of those.

        That of the actions themselves would shrink the noise to nothing, and end exploration.
        With `copies_noise`, the noise also covers what the policy cannot predict of them.
        """
        actor = self.agent.network.actor
        architecture = self.agent.architecture
        features, _ = actor.features(batch.observations, batch.state, batch.starts)
        outputs = actor.outputs(features, actor.masks_in(batch.observations))
        is_continuous = self._is_continuous
        spread = _SPREAD * math.exp(architecture.log_std_init)
        centres = actions
        errors: Tensor | float = 0.0
        if not copies_noise:
            means = actor.distribution.mean(outputs)
            centres = means.detach()
            errors = 0.5 * (is_continuous * (means - actions) / spread).square().sum(-1)
        limit = _BETA_LIMIT if architecture.distribution == "beta" else math.inf
        sides = torch.stack([centres - spread, centres + spread]).clamp(-limit, limit)
        targets = sides.where(is_continuous, actions)
        log_probs = actor.distribution.log_prob(outputs.expand(2, *outputs.shape), targets)
        loss = batch.mean(errors - log_probs.mean(dim=0))
        self.agent.record(cloning_loss=loss)
        return loss

    @functools.cached_property
    def _is_continuous(self) -> Tensor:
        """For each column of an action, on the model's device."""
        actions = self.agent.architecture.actions
        flags = [column in actions.continuous_columns for column in range(actions.size)]
        return torch.tensor(flags).to(next(self.agent.network.parameters()).device)
