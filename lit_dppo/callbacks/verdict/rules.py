"""Whether a policy has learnt, as a pure function of its scores and those of two baselines."""

import dataclasses
import math
from collections.abc import Sequence
from statistics import fmean, pstdev, variance
from typing import Literal, NamedTuple

from lit_dppo.data.history import History

Outcome = Literal["solved", "learnt", "not_learnt", "unknown"]

_Z = 1.96  # for 95% intervals
_MARGIN = 0.05  # of the scale of scores: a smaller gain does not matter
_FAINT = 0.2  # of an episode's standard deviation: a smaller gain, unproven, is taken for none


class Estimate(NamedTuple):
    """A mean, and half the width of its 95% interval by Student's t."""

    mean: float
    error: float

    @classmethod
    def of(cls, scores: Sequence[float]) -> "Estimate":
        """Of the scores' own mean. One score says nothing about its error."""
        count = len(scores)
        if count < 2:
            return cls(fmean(scores), math.inf)
        # Wallace's (1959) approximation of the quantile
        freedom = count - 1
        z = _Z * (8 * freedom + 3) / (8 * freedom + 1)
        quantile = math.sqrt(freedom * math.expm1(z**2 / freedom))
        return cls(fmean(scores), quantile * math.sqrt(variance(scores) / count))

    @property
    def low(self) -> float:
        """The low end of the interval."""
        return self.mean - self.error

    @property
    def high(self) -> float:
        """The high end of the interval."""
        return self.mean + self.error


def difference(scores: Sequence[float], others: Sequence[float]) -> Estimate:
    """How far one mean is above another, from independent episodes."""
    first = Estimate.of(scores)
    second = Estimate.of(others)
    return Estimate(first.mean - second.mean, math.hypot(first.error, second.error))


def gain(scores: Sequence[float], others: Sequence[float]) -> Estimate:
    """The same where both begin with the same seeds. Pairing is used if it is more precise."""
    leads = [own - other for own, other in zip(scores, others, strict=False)]
    paired = Estimate.of(leads)
    if 0 in leads:  # the rule of three: so many ties may still hide a rare difference
        spread = max(*scores, *others) - min(*scores, *others)
        paired = paired._replace(error=max(paired.error, 3 * spread / len(leads)))
    return min(difference(scores, others), paired, key=lambda estimate: estimate.error)


@dataclasses.dataclass(frozen=True)
class Scores:
    """Returns of episodes, which begin with the same seeds. A baseline that failed has none."""

    policy: Sequence[float]
    random: Sequence[float]
    idle: Sequence[float]
    threshold: float | None = None

    @property
    def baselines(self) -> list[Sequence[float]]:
        """Those that were played."""
        return [scores for scores in (self.random, self.idle) if scores]

    @property
    def margin(self) -> float:
        """The least gain over a baseline that matters.

        It is a share of the way from the better baseline to the threshold. Without one, it is a
        share of the distance between the baselines, or for costs of the way to zero, if less.
        """
        means = [fmean(scores) for scores in self.baselines] or [0.0]
        better = max(means)
        if self.threshold is not None and self.threshold > better:
            return _MARGIN * (self.threshold - better)
        scale = better - min(means)
        if max(better, *self.policy) <= 0:
            scale = min(scale, -better)
        return _MARGIN * scale

    @property
    def reaches_threshold(self) -> bool:
        """Whether the whole interval of the policy's mean does."""
        return self.threshold is not None and Estimate.of(self.policy).low >= self.threshold

    @property
    def misses_threshold(self) -> bool:
        """Whether the policy's mean is below it by twice the interval: too far for luck."""
        estimate = Estimate.of(self.policy)
        return self.threshold is not None and estimate.high + estimate.error < self.threshold

    @property
    def may_reach_threshold(self) -> bool:
        """Whether its mean does, but more episodes are needed to be sure."""
        if self.threshold is None or self.reaches_threshold:
            return False
        return fmean(self.policy) >= self.threshold

    @property
    def may_beat_baselines(self) -> bool:
        """Whether more episodes are needed to tell."""
        gains = [gain(self.policy, scores) for scores in self.baselines]
        is_open = any(each.low <= self.margin for each in gains)
        return is_open and all(each.high > self.margin for each in gains)

    def beats(self, baseline: Sequence[float]) -> bool | None:
        """Whether the policy has a gain that matters. None if it seems to, but without proof."""
        if not baseline:
            return None
        estimate = gain(self.policy, baseline)
        if estimate.mean <= self.margin:
            return False
        if estimate.low > 0:
            return True
        return False if estimate.mean <= _FAINT * pstdev(self.policy) else None

    def shows_in_training(self, history: History) -> bool:
        """Whether training's last returns are above its first, or above the random policy's.

        If not, the policy's score may be luck: the likeliest actions of an untrained network can
        balance a pole.
        """
        returns = history.returns
        quarter = len(returns) // 4
        if not quarter:
            return False
        starts = returns[:quarter], history.first_returns, self.random
        rises = [difference(returns[-quarter:], start) for start in starts if start]
        return any(rise.low > 0 and rise.mean > self.margin / 2 for rise in rises)
