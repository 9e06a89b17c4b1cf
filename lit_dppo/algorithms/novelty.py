"""A bonus for unusual observations, paid only while the rewards say nothing about the state.

Such rewards are constant, or only a cost of effort. On those alone, a policy learns to keep still.
"""

import dataclasses
import math

import numpy as np
import torch
from torch import Tensor

from lit_dppo.data.buffer import Rollout
from lit_dppo.networks.architecture import Architecture
from lit_dppo.rollout.filter import Moments
from lit_dppo.rollout.tensor import records
from lit_dppo.rollout.tensor.inputs import Normalizer
from lit_dppo.rollout.tensor.moments import moments_of

PATIENCE_STEPS = 8192  # without a signal, before the bonus is paid
_LAST_FRACTION = 0.5  # of the run. The rest learns from the environment's rewards alone
_DENSE_ROLLOUTS = 16  # with a signal in so many in a row, it is no longer looked for
_ROUNDING = 1e-6  # the share of the rewards' variance that may stay unexplained
_SIZE_WITHOUT_REWARDS = 0.01  # small beside a usual reward for success


@dataclasses.dataclass
class Novelty:
    """Counts how long the rewards have had a signal, or none. It is the same on every rank."""

    steps_without_signal: int = 0
    rollouts_with_signal: int = 0

    def bonus(self, rollout: Rollout, architecture: Architecture) -> Tensor | None:
        """For each step, about as large as the rewards' differences. None while it is off."""
        is_over = rollout.fraction_done >= _LAST_FRACTION
        is_dense = self.rollouts_with_signal >= _DENSE_ROLLOUTS
        if is_over or is_dense or not architecture.observations.vector_size:
            return None
        summary = rollout.reward_summary
        rewards = summary.ongoing.merged([summary.terminal])
        # An ending is a signal too, unless there was nothing to earn or to escape.
        endings_matter = summary.terminal.count and (rewards.mean[0] or rewards.variance[0])
        if endings_matter or not _follow_from_actions(rollout, architecture, rewards):
            self.steps_without_signal = 0
            self.rollouts_with_signal += 1
            return None
        self.steps_without_signal += int(rewards.count)
        self.rollouts_with_signal = 0
        if self.steps_without_signal <= PATIENCE_STEPS:
            return None
        size = math.sqrt(rewards.variance[0]) or 0.1 * abs(rewards.mean[0]) or _SIZE_WITHOUT_REWARDS
        return size * _standardized_distances(rollout, architecture)


def _follow_from_actions(rollout: Rollout, architecture: Architecture, rewards: Moments) -> bool:
    """Whether a least-squares fit to the actions, their sizes and their squares leaves nothing."""
    if not rewards.variance[0]:
        return True
    space = architecture.actions
    if rewards.count < 2 * (3 * space.size + 1):
        return False  # so few steps would fit anything
    segment = rollout.segment
    paid = segment.valid_rows(rollout.rewards()[0])
    low, high = (paid.new_tensor(space.encode(bound)) for bound in (space.low, space.high))
    actions = segment.valid_rows(segment.actions).to(paid).clamp(low, high)
    standard = (paid[:, None] - rewards.mean[0]) / math.sqrt(rewards.variance[0])
    terms = [torch.ones_like(standard), actions, actions.abs(), actions.square(), standard]
    columns = torch.cat(terms, dim=1).cpu().double()
    products = np.sum(rollout.ranks.gather((columns.T @ columns).numpy()), axis=0) / rewards.count
    if not np.isfinite(products).all():
        return False  # the run has diverged, which is reported after the iteration
    weights, *_ = np.linalg.lstsq(products[:-1, :-1], products[:-1, -1])
    return bool(products[-1, -1] - weights @ products[:-1, -1] < _ROUNDING)


def _standardized_distances(rollout: Rollout, architecture: Architecture) -> Tensor:
    """From the mean of all observations so far, which the filter has."""
    segment = rollout.segment
    layout = architecture.observations
    normalizer = Normalizer(layout, rollout.filter, segment.device)
    vectors = normalizer(records.merged_axes(segment.observations, layout))
    distances = vectors.norm(dim=-1).reshape(segment.valid.shape)
    own = moments_of(segment.valid_rows(distances)[:, None])
    whole = Moments.empty(1).merged(rollout.ranks.gather(own))
    return (distances - whole.mean[0]) / (math.sqrt(whole.variance[0]) or math.inf)
