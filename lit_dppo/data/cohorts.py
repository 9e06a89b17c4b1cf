"""A fair sample of training's episodes, for a run that is judged by them.

Among thousands of copies, the episodes that end first are the shortest. So episodes are chosen as
they begin, and count only once all that were chosen with them have ended.
"""

import collections
from collections.abc import Iterable

from lit_dppo.rollout.messages import Episode

SAMPLE_SIZE = 100


class Cohorts:
    """A cohort is the next whole episode of each of up to `SAMPLE_SIZE` copies.

    Attributes:
        count: The episodes of all finished cohorts.
    """

    def __init__(self, copies: int) -> None:
        size = min(copies, SAMPLE_SIZE)
        self.count = 0
        self._members = {index * copies // size for index in range(size)}
        self._latest = collections.deque[Episode](maxlen=SAMPLE_SIZE)
        self._ended: dict[int, Episode] = {}  # of the cohort under way, by copy
        self._began = 0  # that cohort, in steps of each copy
        self._steps = 0

    def add(self, episodes: Iterable[Episode], rollout_steps: int) -> list[Episode]:
        """Takes those of a rollout, in order of their ends. Gives any that count from now on."""
        counted = []
        for episode in episodes:
            end = self._steps + episode.step
            if episode.env in self._members and end - episode.length >= self._began:
                self._ended.setdefault(episode.env, episode)
            if len(self._ended) == len(self._members):
                counted += [self._ended[env] for env in sorted(self._ended)]
                self._ended = {}
                self._began = end
        self._steps += rollout_steps
        self._latest.extend(counted)
        self.count += len(counted)
        return counted

    def latest(self, since: int = 0) -> list[Episode]:
        """Up to `SAMPLE_SIZE`, of those after the first `since`."""
        return list(self._latest)[max(0, len(self._latest) - self.count + since) :]
