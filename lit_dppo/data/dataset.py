"""What the on-policy and the replay dataset have in common."""

from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset

from lit_dppo.data.collector import Collector
from lit_dppo.envs.seeds import Stream, generator

UNKNOWN_LENGTH = 2**31 - 1


class IterationDataset(IterableDataset):
    """One pass over it is one iteration: collect a rollout, then yield minibatches.

    Every rank draws the same minibatches from the whole run's samples, and yields its own
    share of each. So the number of ranks changes neither the maths nor the count of updates.
    """

    def __init__(self, collector: Collector, settings: Any) -> None:
        self.collector, self.settings = collector, settings
        self.device = torch.device("cpu")
        self.metrics: dict[str, float] = {}

    def __len__(self) -> int:
        # An upper bound will do. Without one, Trainer would fetch a batch ahead of the update.
        return UNKNOWN_LENGTH

    def check_world(self, size: int, on_this_host: int) -> None:
        """Refuse settings that cannot work with that many ranks."""
        self.collector.check_world(size)

    def state_dict(self) -> dict[str, Any]:
        """Plain data for the checkpoint."""
        raise NotImplementedError

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise NotImplementedError

    def save_experience(self) -> Any:
        """Arrays for the file that only a resume reads."""
        return None

    def restore_experience(self, saved: Any) -> None:
        """`saved` is None when there was none."""

    def _random(self) -> np.random.Generator:
        """This iteration's generator. It has no state to save."""
        iteration = self.collector.progress.iteration
        return generator(self.collector.settings.seed, Stream.MINIBATCHES, iteration)

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        dtype = np.bool_ if array.dtype == bool else np.float32
        return torch.from_numpy(np.ascontiguousarray(array, dtype)).to(self.device)
