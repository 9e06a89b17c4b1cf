"""The advantage actor-critic: A3C's objective (Mnih et al. 2016), made synchronous."""

from typing import Any

from torch import Tensor

from lit_dppo.algorithms import losses
from lit_dppo.algorithms.on_policy import OnPolicyAgent
from lit_dppo.data.collector import Collector
from lit_dppo.data.on_policy import Batch, OnPolicyDataset


class A2C(OnPolicyAgent):
    """One update per rollout, on all of it. It has no settings of its own, only other defaults."""

    default_rollout_steps = 16

    def __init__(
        self, *, lr: float = 3e-3, value_lambda: float | None = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(lr=lr, value_lambda=value_lambda, **kwargs)

    def policy_loss(self, log_probs: Tensor, batch: Batch) -> Tensor:
        return batch.mean(losses.policy_gradient_loss(log_probs, batch.advantages))

    def make_dataset(self, collector: Collector) -> OnPolicyDataset:
        return OnPolicyDataset(collector, self.settings, self.network, 1, minibatch_size=None)
