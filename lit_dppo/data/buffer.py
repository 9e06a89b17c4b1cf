"""What the rollout buffer and the replay buffer have in common."""

import abc
import dataclasses
from typing import Any

import numpy as np
import torch

from lit_dppo.distributed.ranks import Ranks
from lit_dppo.envs.shaping import Shaping
from lit_dppo.rollout.filter import Filter
from lit_dppo.rollout.messages import Segment


@dataclasses.dataclass(frozen=True)
class Rollout:
    """What an algorithm gets for one iteration."""

    segment: Segment  # this rank's share
    acting_filter: Filter
    filter: Filter  # with this rollout merged in
    shaping: Shaping
    iteration: int
    fraction_done: float  # of the run, when this iteration began
    random: np.random.Generator  # the same on every rank; seeded anew, so it has no state to save
    ranks: Ranks
    device: torch.device

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        dtype = np.float32 if array.dtype.kind == "f" else array.dtype
        return torch.from_numpy(np.ascontiguousarray(array, dtype)).to(self.device)


class Buffer(abc.ABC):
    """Turns rollouts into minibatches.

    Every rank draws the same minibatches from the whole run's samples, and yields its own
    share of each. So the number of ranks changes neither the maths nor the count of updates.
    """

    def __init__(self) -> None:
        self.metrics: dict[str, float] = {}

    def check_world(self, size: int, on_this_host: int) -> None:  # noqa: B027
        """Refuse settings that cannot work with that many ranks."""

    def check_resume(self, saved_data: dict[str, Any]) -> None:  # noqa: B027
        """Refuse to go on from a run with those `data` settings."""

    @abc.abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Plain data for the checkpoint."""

    @abc.abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def save_experience(self) -> Any:
        """Arrays for the file that only a resume reads."""
        return None

    def restore_experience(self, saved: Any) -> str:
        """`saved` is None when there was none. Gives anything that the user should hear."""
        return ""
