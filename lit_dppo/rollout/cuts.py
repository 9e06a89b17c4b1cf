"""Where training cuts episodes off, before the environment ends them."""

import numpy as np

from lit_dppo.rollout.messages import ENDLESS_EPISODE_STEPS, Job

_GOLDEN_RATIO = (1 + 5**0.5) / 2  # the fractional parts of its multiples are evenly spread
_LONG_EPISODE = 500  # steps
_SHORT_SHARE = 0.2  # of the time limit
_SHORTEST_SHARE = 0.1
_REPLAY_SECONDS = 5.0  # long enough to start moving, and too short to wander off


class EpisodeCuts:
    """The episode lengths of a worker's copies, until the rollout ends or a limit is seen.

    With `job.staggers`, each copy's first episode is cut at another step, so that the copies do not
    all restart together. If episodes are long and actions continuous, some copies also go on
    with short episodes. Otherwise a rollout would hold few starts, and a robot that has fallen
    over could fill much of it. A run with replay has fewer episodes still, so it cuts more.

    An environment that declares no time limit may still keep one. Then each copy begins all this
    once its own episode has been truncated: `seen_limits` has those lengths, or else zeros.

    Attributes:
        judged: The copies that play full episodes. Only their returns and successes are logged.
    """

    def __init__(
        self,
        job: Job,
        episode_steps: int | None,
        seen_limits: np.ndarray,
        short_episodes: bool = True,
    ) -> None:
        envs = np.array(job.envs)
        limits = np.where(seen_limits > job.rollout_steps, seen_limits, np.inf)
        if job.episode_limit:
            limits[:] = job.episode_limit
        is_endless = job.whole_episodes and not job.episode_limit
        longest = episode_steps or (ENDLESS_EPISODE_STEPS if is_endless else np.inf)
        self._staggered = np.full(len(envs), longest, float)
        self._later = np.full(len(envs), longest, float)
        self._steps_before_staggered = 0 if job.episode_limit or episode_steps else seen_limits
        self.judged = np.ones(len(envs), bool)
        self._hides_cuts = job.staggers and not episode_steps
        is_continuous = len(job.architecture.actions.continuous_columns) > 0
        if short_episodes and self._hides_cuts and is_continuous:
            is_long = np.isfinite(limits) & (limits >= _LONG_EPISODE)
            self.judged = ~is_long | (envs % (4 if job.fills_replay else 2) == 0)
            self._later = np.where(self.judged, longest, _short_lengths(job, limits))
        if job.staggers:
            whole = episode_steps or np.minimum(self._later, limits)
            self._staggered = whole * (1 - envs * _GOLDEN_RATIO % 1)

    def lengths(self, earlier_steps: np.ndarray) -> np.ndarray:
        """Where to cut the episodes under way, given each copy's steps in earlier episodes."""
        return np.where(earlier_steps == self._steps_before_staggered, self._staggered, self._later)

    def reported(self, ids: np.ndarray, by_itself: np.ndarray, cut: np.ndarray) -> np.ndarray:
        """Those of `ids` that have ended an episode to log. A staggered one's return is too low."""
        if self._hides_cuts:
            return ids[by_itself & self.judged[ids]]
        return ids[by_itself | cut]


def _short_lengths(job: Job, limits: np.ndarray) -> np.ndarray:
    if job.fills_replay and job.step_seconds:
        return np.maximum(_SHORTEST_SHARE * limits, _REPLAY_SECONDS / job.step_seconds)
    return _SHORT_SHARE * limits
