"""The advantage actor-critic: A3C's objective (Mnih et al. 2016), made synchronous."""

from collections.abc import Iterator

from torch import Tensor

from lit_dppo.algorithms import losses
from lit_dppo.algorithms.on_policy import OnPolicyAgent
from lit_dppo.data.buffer import Rollout
from lit_dppo.data.on_policy import Batch, shuffled
from lit_dppo.settings import takes_settings


@takes_settings()
class A2C(OnPolicyAgent):
    """The advantage actor-critic: one update per rollout, on all of it."""

    class Settings(OnPolicyAgent.Settings):
        lr = OnPolicyAgent.Settings.lr.with_default(3e-3)
        value_lambda = OnPolicyAgent.Settings.value_lambda.with_default(1.0)

    default_rollout_steps = 16

    def minibatches(self, rollout: Rollout) -> Iterator[Batch]:
        """The whole rollout, once."""
        return shuffled(self._samples(rollout), rollout, epochs=1, minibatch_size=None)

    def minibatches_per_iteration(self, samples: int) -> int:
        """Always one."""
        return 1

    def policy_loss(self, log_probs: Tensor, batch: Batch) -> Tensor:
        """The policy gradient."""
        return batch.mean(losses.policy_gradient_loss(log_probs, batch.advantages))
