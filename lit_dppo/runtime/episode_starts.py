"""Notices when evaluation sees quite other observations than training does.

It compares the first observations of episodes. Those do not depend on the policy, so a difference
comes from state that outlives a reset, which evaluation's copies do not share.
"""

import collections
import math
from collections.abc import Sequence

import numpy as np

from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.rollout.filter import Filter
from lit_dppo.rollout.messages import Episode, Segment

_KEPT = 100
_FALSE_ALARMS = 1e-5  # per evaluation
_LARGE = 0.5  # a difference, in the filter's standard deviations


class EpisodeStarts:
    """Keeps the first observations of the most recent training episodes."""

    def __init__(self, layout: Observations) -> None:
        self._layout = layout
        self._recent = collections.deque[np.ndarray](maxlen=_KEPT)
        self._had_ended: np.ndarray | None = None

    def add(self, segment: Segment) -> None:
        """Notes the episodes that begin in this rollout."""
        starts = segment.starts
        starts[0] = False if self._had_ended is None else self._had_ended
        starts &= segment.valid
        self._had_ended = segment.ended[-1] | ~segment.valid[-1]
        times, envs = (indices[-_KEPT:] for indices in np.nonzero(starts))
        self._recent.extend(self._layout.vectors(segment.observations[times, envs]))

    def difference(self, episodes: Sequence[Episode], filter: Filter) -> str | None:
        """Names an entry in which these evaluation episodes begin otherwise, if there is one."""
        if len(self._recent) < 3 or len(episodes) < 3 or not len(filter.scale):
            return None
        training = np.array(self._recent)
        played = np.array([each.start for each in episodes])
        levels = (np.arange(len(played)) + 0.5) / len(played)
        gaps = np.abs(np.quantile(training, levels, axis=0) - np.sort(played, axis=0)).mean(axis=0)
        for picture in self._layout.filtered_pictures:  # testing each pixel would take seconds
            gaps[self._layout.entries_of(picture)] = 0
        for column in np.flatnonzero(gaps * filter.scale > _LARGE).tolist():
            theirs = training[:, column]
            ours = played[:, column]
            if _chance(theirs, ours) * len(gaps) < _FALSE_ALARMS:
                return (
                    f"{self._layout.label(column)} begins at {ours.mean():.3g} +- {ours.std():.2g} "
                    f"there, and at {theirs.mean():.3g} +- {theirs.std():.2g} in training"
                )
        return None


def _chance(training: np.ndarray, played: np.ndarray) -> float:
    """At most this often would played values crowd so closely, were both drawn alike."""
    played = np.sort(played[:20])
    total = len(training) + len(played)
    least = 1.0
    for first in range(len(played)):
        for last in range(first + 2, len(played)):
            inside = ((training >= played[first]) & (training <= played[last])).sum()
            # A stretch of that many ranks, anywhere, that holds at least so many played values.
            own = last - first + 1
            ways = math.comb(len(played), own) * math.comb(int(inside) + own, own)
            least = min(least, total * ways / math.comb(total, own))
    return least * len(played)
