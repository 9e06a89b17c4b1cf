"""When a policy counts as solved, as a pure function of its scores in starting order."""

import dataclasses
import enum
from collections.abc import Sequence
from statistics import fmean


class Stage(enum.IntEnum):
    REJECTED = 0
    SCREENING = 1
    CONFIRMING = 2
    SOLVED = 3


@dataclasses.dataclass(frozen=True)
class GateRules:
    target: float
    screening_bar: float
    strict_episodes: int = 10
    screening_episodes: int = 20
    confirmation_episodes: int = 100

    def stage(self, scores: Sequence[float]) -> Stage:
        """Where one snapshot stands after these episodes. A rejection is final."""
        screening = scores[: self.screening_episodes]
        if any(self._rejects(screening[:played]) for played in range(1, len(screening) + 1)):
            return Stage.REJECTED
        if len(screening) < self.screening_episodes:
            return Stage.SCREENING
        confirmation = self.confirmation(scores)
        if len(confirmation) < self.confirmation_episodes:
            return Stage.CONFIRMING
        return Stage.SOLVED if fmean(confirmation) > self.target else Stage.REJECTED

    def confirmation(self, scores: Sequence[float]) -> list[float]:
        return list(scores[self.screening_episodes :][: self.confirmation_episodes])

    def next_wave(self, played: int) -> int:
        """How many episodes to play at once. Waves double, as most snapshots fail early."""
        end = self.screening_episodes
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
