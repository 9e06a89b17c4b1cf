"""Reward centring (Naik et al. 2024) and scaling, which leave every policy's rank as it is."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from lit_dppo.rollout.filter import Moments
from lit_dppo.rollout.tensor.moments import moments_of


@dataclasses.dataclass(frozen=True)
class RewardSummary:
    """The moments of single steps' rewards, apart for the terminal steps."""

    ongoing: Moments
    terminal: Moments

    @classmethod
    def of(cls, rewards: Tensor, terminal: Tensor) -> "RewardSummary":
        """Of a flat tensor, which stays on its device."""
        column = rewards[:, None]
        return cls(moments_of(column[~terminal]), moments_of(column[terminal]))

    @classmethod
    def merged(cls, summaries: Sequence["RewardSummary"]) -> "RewardSummary":
        """Of all their steps together."""
        ongoing = Moments.empty(1).merged([summary.ongoing for summary in summaries])
        terminal = Moments.empty(1).merged([summary.terminal for summary in summaries])
        return cls(ongoing, terminal)

    def mixed(self, other: "RewardSummary", share: float) -> "RewardSummary":
        """As if that share of the steps were the other's."""
        total = min(self.count, other.count)
        return RewardSummary.merged(
            [self._of_count((1 - share) * total), other._of_count(share * total)]
        )

    def _of_count(self, count: float) -> "RewardSummary":
        parts = (self.ongoing, self.terminal)
        return RewardSummary(*(part.capped(count * part.count / self.count) for part in parts))

    @property
    def count(self) -> float:
        """Of steps."""
        return self.ongoing.count + self.terminal.count


@dataclasses.dataclass
class ValueUnits:
    """The critics learn `(value - offset) / scale`, where the value is in the rewards' units.

    Attributes:
        offset: The value of a good early reward, were it paid for ever.
        scale: It differs from 1 only for DDPG and TD3. The others scale inside their networks.
        is_centered: Whether `offset` is final: rewards have varied, or an episode has terminated.
        reward_size: The root mean square of all centred rewards, which `scale` follows.
        gamma: The discount that `offset` is for, under PPO and A2C.
    """

    offset: float = 0.0
    scale: float = 1.0
    is_centered: bool = False
    reward_size: float = 0.0
    gamma: float | None = None

    def follow(self, gamma: float) -> None:
        """Keeps `offset` the value of the same reward, while the discount moves."""
        if self.gamma is not None and max(self.gamma, gamma) < 1:
            self.offset *= (1 - self.gamma) / (1 - gamma)
        self.gamma = gamma

    def center_on(self, rewards: RewardSummary, gamma: float) -> None:
        """Chooses `offset` from early steps. Call it again while `is_centered` is false."""
        if not rewards.count:
            return
        if (
            gamma == 1 or rewards.terminal.count
        ):  # a terminal state's zero is the natural level then
            self.is_centered = True
            return
        # With the mean alone, new states would look no better than known ones.
        deviation = math.sqrt(rewards.ongoing.variance[0])
        level = float(rewards.ongoing.mean[0]) + deviation
        self.is_centered = deviation > 0
        # While every step only costs the same, values that sink where the policy has been are
        # all that drives it to explore.
        if self.is_centered or level > 0:
            self.offset = level / (1 - gamma)

    def rewards(self, rewards: Tensor, discounts: Tensor) -> Tensor:
        """The rewards that give such values. `discounts` are those of the value that follows.

        A terminal step, whose discount is 0, gives up the whole offset. So ending an episode is
        worth exactly what it was.
        """
        return (rewards - self.offset * (1 - discounts)) / self.scale

    def size(self, rewards: RewardSummary, gamma: float) -> float:
        """The root mean square of single steps' rewards, once they are centred."""
        squares = 0.0
        for moments, discount in ((rewards.ongoing, gamma), (rewards.terminal, 0)):
            distance = moments.mean[0] - self.offset * (1 - discount)
            squares += moments.squares[0] + moments.count * distance**2
        rounding = float(np.finfo(np.float32).eps) * abs(self.offset) * (1 - gamma)
        return max(math.sqrt(squares / max(1, rewards.count)), rounding)

    def steady_size(self, rewards: RewardSummary, gamma: float) -> float:
        """That of a reward in every step which is worth as much. A terminal one is paid once."""
        none = Moments.empty(1)
        ongoing = self.size(RewardSummary(rewards.ongoing, none), gamma)
        terminal = self.size(RewardSummary(none, rewards.terminal), gamma)
        return ongoing + max(1 - gamma, 1e-3) * terminal
