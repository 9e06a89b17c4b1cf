"""When a policy counts as solved, as a pure function of its scores in starting order."""

import dataclasses
import enum
from collections.abc import Sequence
from statistics import fmean

import numpy as np

_STAKES = np.array([[0.2], [0.5], [0.8], [0.95]])
_LONGEST = 5  # with a confidence, confirmation may take this many times its episodes


class Stage(enum.IntEnum):
    """Where a snapshot stands. The number is logged as `eval/gate_stage`."""

    REJECTED = 0
    SCREENING = 1
    CONFIRMING = 2
    SOLVED = 3


@dataclasses.dataclass(frozen=True)
class GateRules:
    """The gate's settings, with the target and the screening bar decided."""

    target: float
    screening_bar: float
    strict_episodes: int = 10
    screening_episodes: int = 20
    confirmation_episodes: int = 100
    confidence: float | None = None

    def stage(self, scores: Sequence[float], worst: float = 0.0, confirmations: int = 1) -> Stage:
        """Where one snapshot stands after these episodes. A rejection is final.

        Args:
            scores: The returns of its episodes, in the order that they were started.
            worst: The lowest return that the run has seen.
            confirmations: How many snapshots have reached confirmation, with this one.
        """
        screening = scores[: self.screening_episodes]
        if any(self._rejects(screening[:played]) for played in range(1, len(screening) + 1)):
            return Stage.REJECTED
        if len(screening) < self.screening_episodes:
            return Stage.SCREENING
        confirmation = self.confirmation(scores)
        if len(confirmation) < self.confirmation_episodes:
            return Stage.CONFIRMING
        if not fmean(confirmation) > self.target:
            return Stage.REJECTED
        if not self.confidence or self.bound(confirmation, worst, confirmations) > self.target:
            return Stage.SOLVED
        # Go on only if more of the same scores would lift the bound above the target.
        hoped_for = np.resize(confirmation, _LONGEST * self.confirmation_episodes).tolist()
        has_hope = self.bound(hoped_for, worst, confirmations) > self.target
        return Stage.CONFIRMING if has_hope else Stage.REJECTED

    def bound(self, confirmation: Sequence[float], worst: float, confirmations: int) -> float:
        """A lower bound on the mean. The risks of all tries add up to `1 - confidence`."""
        assert self.confidence is not None
        risk = (1 - self.confidence) / (confirmations * (confirmations + 1))
        # A failure that the run has never seen is still taken to be possible.
        floor = min(worst, *confirmation, self.target - abs(self.target))
        return lower_bound(confirmation, floor, risk)

    def confirmation(self, scores: Sequence[float]) -> list[float]:
        """Those of the scores that come after screening."""
        most = self.confirmation_episodes * (_LONGEST if self.confidence else 1)
        return list(scores[self.screening_episodes :][:most])

    def next_wave(self, played: int) -> int:
        """How many episodes to play at once. Waves double, as most snapshots fail early."""
        end = self.screening_episodes
        for _ in range(_LONGEST if self.confidence else 1):
            if played >= end:
                end += self.confirmation_episodes
        return min(max(2, played), end - played)

    def _rejects(self, scores: Sequence[float]) -> bool:
        left = self.screening_episodes - len(scores)
        if len(scores) <= self.strict_episodes and scores[-1] < self.target:
            return True
        if left:  # even if all the rest equalled the best so far
            return sum(scores) + max(scores) * left < self.screening_bar * self.screening_episodes
        return not fmean(scores) > self.screening_bar


def lower_bound(scores: Sequence[float], floor: float, risk: float) -> float:
    """The true mean is below this with a chance of at most `risk`, if no score is below `floor`.

    It is the largest mean that a gambler who bets on higher scores would have beaten `1 / risk`
    times over (Waudby-Smith and Ramdas 2024). Unlike Student's interval, it holds for rare, costly
    failures, and however often it is looked at.
    """
    gains = np.array(scores) - floor
    low = 0.0
    high = float(gains.mean())
    if not high:
        return floor
    for _ in range(40):  # bisection
        middle = (low + high) / 2
        log_wealth = np.log1p(_STAKES * (gains / middle - 1)).sum(axis=1)
        if np.logaddexp.reduce(log_wealth) >= np.log(len(_STAKES) / risk):
            low = middle
        else:
            high = middle
    return floor + low
