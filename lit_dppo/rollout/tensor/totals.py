"""Works out episodes' returns and lengths from a tensor simulator's steps, after the fact."""

import numpy as np

from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.errors import RunError
from lit_dppo.rollout.finite import fault_message, first_fault
from lit_dppo.rollout.messages import Episode


class EpisodeTotals:
    """The return and the length of each copy's episode so far."""

    def __init__(self, layout: Observations, name: str, envs: range) -> None:
        self._layout = layout
        self._name = name
        self._envs = envs
        self.scores = np.zeros(len(envs))
        self.lengths = np.zeros(len(envs), int)
        self._is_whole = np.ones(len(envs), bool)
        self._earlier_steps = np.zeros(len(envs), int)

    def restart(self, are_whole: np.ndarray | bool) -> None:
        """Counts from zero again. Episodes that are already under way are not whole, or logged."""
        self._earlier_steps += self.lengths
        self.scores[:] = 0
        self.lengths[:] = 0
        self._is_whole[:] = are_whole

    def add(
        self, before: np.ndarray, after: np.ndarray, rewards: np.ndarray, ended: np.ndarray
    ) -> list[Episode]:
        """Takes steps as (time, environment) arrays, and returns the episodes that have ended."""
        episodes = []
        for time, ending in enumerate(ended):
            self._require_finite(before[time], np.zeros(len(self._envs)))
            self.scores += rewards[time]
            self.lengths += 1
            self._require_finite(after[time], rewards[time])
            for index in np.flatnonzero(ending & self._is_whole).tolist():
                score = float(self.scores[index])
                length = int(self.lengths[index])
                episodes.append(Episode(score, length, self._envs[index], time + 1))
            self._earlier_steps += self.lengths * ending
            self.scores[ending] = 0
            self.lengths[ending] = 0
            self._is_whole |= ending
        return episodes

    def save(self) -> list[np.ndarray]:
        """Copies of its arrays, for a resume."""
        return [array.copy() for array in self._arrays()]

    def restore(self, saved: list[np.ndarray]) -> None:
        """Takes what `save` gave."""
        for array, values in zip(self._arrays(), saved, strict=True):
            array[:] = values

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.scores, self._is_whole, self.lengths, self._earlier_steps

    def _require_finite(self, records: np.ndarray, rewards: np.ndarray) -> None:
        if fault := first_fault(self._layout, records, rewards):
            row, value = fault
            steps = self._earlier_steps[row], self.lengths[row]
            raise RunError(fault_message(self._name, self._envs[row], value, *steps))
