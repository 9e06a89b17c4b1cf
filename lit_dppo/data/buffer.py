"""What the rollout buffer and the replay buffer have in common."""

import abc
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from lit_dppo.data.settings import DataSettings
from lit_dppo.data.shaping import Shaping
from lit_dppo.data.value_units import RewardSummary, ValueUnits
from lit_dppo.distributed.ranks import Ranks
from lit_dppo.rollout.filter import Filter
from lit_dppo.rollout.tensor.inputs import for_networks
from lit_dppo.rollout.tensor.segment import TensorSegment


@dataclasses.dataclass(frozen=True)
class Rollout:
    """What an algorithm gets for one iteration."""

    segment: TensorSegment  # this rank's share
    acting_filter: Filter
    filter: Filter  # with this rollout merged in
    shaping: Shaping
    iteration: int
    fraction_done: float  # of the run, when this iteration began
    random: np.random.Generator  # the same on every rank; seeded anew, so it has no state to save
    ranks: Ranks
    device: torch.device  # the learner's
    extra_rewards: Tensor | None = None  # the model's own, as (time, environment)

    def rewards(self) -> tuple[Tensor, Tensor]:
        """The rewards to learn from, and the steps after which no value is bootstrapped."""
        segment = self.segment
        shaped, terminal = self.shaping.apply(
            segment.rewards, segment.terminated, segment.truncated
        )
        return shaped if self.extra_rewards is None else shaped + self.extra_rewards, terminal

    @functools.cached_property
    def reward_summary(self) -> RewardSummary:
        """Of those rewards, over the valid steps of every rank. All ranks must ask alike."""
        rewards, terminal = map(self.segment.valid_rows, self.rewards())
        return RewardSummary.merged(self.ranks.gather(RewardSummary.of(rewards, terminal)))

    def for_networks(self, tensor: Tensor) -> Tensor:
        """On the learner's device. Floats become float32."""
        return for_networks(tensor, self.device)


class Minibatch(Protocol):
    """What `training_step` gets: a `Batch` or a `ReplayBatch`."""

    observations: Tensor
    actions: Tensor

    def mean(self, per_sample: Tensor) -> Tensor:
        """The mean over the minibatch, on all ranks."""


class Buffer(abc.ABC):
    """Turns rollouts into minibatches.

    Every rank draws the same minibatches from the whole run's samples, and yields its own
    share of each. So the number of ranks changes neither the maths nor the count of updates.
    """

    def __init__(self, data: DataSettings) -> None:
        self.metrics: dict[str, float] = {}
        # Units that count as centred from the start stay those of the rewards.
        self.units = ValueUnits(is_centered=not data.normalize_rewards)

    def check_world(self, size: int, on_this_host: int, gpu_memory: int | None) -> None:  # noqa: B027
        """Refuse what cannot work with that many ranks, or on a GPU that holds the rollouts."""

    def start(self, device: torch.device) -> None:  # noqa: B027
        """Called before the first rollout, with the device that rollouts will be on."""

    def check_resume(self, saved_data: Mapping[str, object]) -> None:  # noqa: B027
        """Refuse to go on from a run with those `data` settings."""

    @abc.abstractmethod
    def filter_for(self, rollout: Rollout) -> Filter:
        """The observation normalisation of this iteration's minibatches."""

    @abc.abstractmethod
    def state_dict(self) -> dict[str, object]:
        """Plain data for the checkpoint."""

    @abc.abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take what `state_dict` gave."""

    def save_experience(self) -> object:
        """Arrays for the file that only a resume reads."""
        return None

    def restore_experience(self, saved: dict[str, Any] | None) -> str:
        """`saved` is None when there was none. Gives anything that the user should hear."""
        return ""
