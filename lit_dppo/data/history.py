"""A record of a whole run, of a fixed size, for its verdict. Every rank holds the same values."""

import dataclasses
from collections.abc import Iterable
from statistics import fmean

import numpy as np
from torch import Tensor

TOP_REWARDS = 100
_MOST_BLOCKS = 128
_FIRST_EPISODES = 50


@dataclasses.dataclass
class History:
    """Training's returns from first to last, and its highest rewards.

    Attributes:
        returns: The mean return of each block of episodes. Blocks double in size as a run goes on.
        block_size: The episodes in each.
        first_returns: Those of the first episodes, which a block would blur if learning is quick.
        unfinished: The returns of the block that is not yet full.
        top_rewards: The `TOP_REWARDS` highest rewards of single steps.
        steps: How many steps those were chosen from.
        first_sample: Where training's episodes judge the run, the first returns of `Cohorts`.
    """

    returns: list[float] = dataclasses.field(default_factory=list)
    block_size: int = 1
    first_returns: list[float] = dataclasses.field(default_factory=list)
    unfinished: list[float] = dataclasses.field(default_factory=list)
    top_rewards: list[float] = dataclasses.field(default_factory=list)
    steps: int = 0
    first_sample: list[float] = dataclasses.field(default_factory=list)

    @property
    def episodes(self) -> int:
        """How many it has been given."""
        return len(self.returns) * self.block_size + len(self.unfinished)

    def add_returns(self, returns: Iterable[float]) -> None:
        """Of episodes, in the order in which they ended."""
        for score in returns:
            if self.episodes < _FIRST_EPISODES:
                self.first_returns.append(score)
            self.unfinished.append(score)
            if len(self.unfinished) == self.block_size:
                self.returns.append(fmean(self.unfinished))
                self.unfinished = []
            if len(self.returns) == _MOST_BLOCKS:
                self.returns = np.reshape(self.returns, (-1, 2)).mean(axis=1).tolist()
                self.block_size *= 2

    def add_rewards(self, rewards: list[float], steps: int) -> None:
        """`rewards` must hold the highest of that many further steps."""
        self.top_rewards = sorted(self.top_rewards + rewards)[-TOP_REWARDS:]
        self.steps += steps


def highest(rewards: Tensor) -> list[float]:
    """The `TOP_REWARDS` highest of a flat tensor."""
    return rewards.topk(min(len(rewards), TOP_REWARDS)).values.tolist()
