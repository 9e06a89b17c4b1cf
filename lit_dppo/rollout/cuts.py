"""Where training cuts episodes off, before the environment ends them."""

import numpy as np

from lit_dppo.rollout.messages import ENDLESS_EPISODE_STEPS, Job

_GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples' fractions are well spread, however many
_LONG_EPISODE, _SHORT_SHARE = 500, 0.2


class EpisodeCuts:
    """For one rollout of a worker's copies.

    Staggered first episodes each end at their own share, so that restarts do not coincide. Long
    episodes also hold few starts, and a mishap can fill one. So every second copy plays short ones.

    Attributes:
        judged: The copies whose returns and successes stand for the policy's.
    """

    def __init__(self, job: Job, episode_steps: int | None) -> None:
        envs, limit = np.array(job.envs), job.episode_limit or np.inf
        is_endless = job.whole_episodes and not job.episode_limit
        longest = episode_steps or (ENDLESS_EPISODE_STEPS if is_endless else np.inf)
        self._first = self._later = np.full(len(envs), longest, float)
        self.judged = np.ones(len(envs), bool)
        self._hides_cuts = job.staggers and not episode_steps
        is_continuous = len(job.architecture.actions.continuous_columns) > 0
        if self._hides_cuts and is_continuous and limit >= _LONG_EPISODE:
            self.judged = envs % 2 == 0
            self._later = np.where(self.judged, longest, _SHORT_SHARE * limit)
        if job.staggers:
            whole = episode_steps or np.minimum(self._later, limit)
            self._first = whole * (1 - envs * _GOLDEN_RATIO % 1)

    def lengths(self, earlier_steps: np.ndarray) -> np.ndarray:
        """For the episodes under way, given each copy's steps before those."""
        return np.where(earlier_steps, self._later, self._first)

    def reported(self, ids: np.ndarray, by_itself: np.ndarray, cut: np.ndarray) -> np.ndarray:
        """Those of `ids` that have ended an episode to log. A part's return would mislead."""
        return ids[by_itself & self.judged[ids] if self._hides_cuts else by_itself | cut]
