"""A batch of environments with the episodes that are under way in them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_dppo.envs.backends.base import BatchedEnv, Step
from lit_dppo.envs.spaces.masks import EmptyMaskError, allows_nothing
from lit_dppo.envs.spaces.observations import MASK
from lit_dppo.errors import RunError
from lit_dppo.networks.architecture import Architecture
from lit_dppo.rollout.finite import fault_message, first_fault
from lit_dppo.rollout.messages import Episode


class Episodes:
    """Tracks each environment's observation, recurrent state, return and length."""

    def __init__(
        self, backend: BatchedEnv, architecture: Architecture, name: str, envs: Sequence[int]
    ) -> None:
        self.backend = backend
        self.architecture = architecture
        self.name = name
        self.envs = envs
        self.observations = np.zeros(len(envs), architecture.observations.dtype)
        self.states = np.zeros((len(envs), architecture.state_size), np.float32)
        self.scores = np.zeros(len(envs))
        self.lengths = np.zeros(len(envs), int)
        self.earlier_steps = np.zeros(len(envs), int)  # in the episodes that have ended
        self.seen_limits = np.zeros(len(envs), int)  # the longest that it has truncated itself

    def reset(self, ids: np.ndarray) -> None:
        """Starts a new episode in those environments."""
        self.earlier_steps[ids] += self.lengths[ids]
        self.states[ids] = 0
        self.scores[ids] = 0
        self.lengths[ids] = 0
        self.observations[ids] = self.backend.reset(ids)
        self._require_usable(ids, self.observations[ids], self.scores[ids])

    def step(self, ids: np.ndarray, actions: np.ndarray, states: np.ndarray) -> Step:
        """`actions` are in the network's units, and `states` the recurrent states after them."""
        resetting = self.backend.resetting
        step = self.backend.step(self.architecture.actions.decode(actions), ids)
        observations = step.observations
        rewards = step.rewards
        if self.backend.unstable:  # those episodes stay as they were
            stable = ~np.isin(ids, self.backend.unstable)
            ids = ids[stable]
            states = states[stable]
            observations = observations[stable]
            rewards = rewards[stable]
        rows = slice(None) if len(ids) == len(self.envs) else ids
        self.observations[rows] = observations
        self.states[rows] = states
        self.scores[rows] += rewards
        self.lengths[rows] += 1
        if len(resetting):
            self.states[resetting] = 0
            self.lengths[resetting] = 0
        self._require_usable(ids, observations, rewards)
        return step

    def note_truncated(self, ids: np.ndarray) -> bool:
        """Takes those whose episode the environment has truncated. Says whether a limit is new."""
        longer = ids[self.lengths[ids] > self.seen_limits[ids]]
        self.seen_limits[longer] = self.lengths[longer]
        return len(longer) > 0

    def episode(self, index: int, step: int = 0) -> Episode:
        """That environment's episode so far. `step` is the rollout's step in which it ended."""
        return Episode(float(self.scores[index]), int(self.lengths[index]), self.envs[index], step)

    def save(self) -> list[list[object] | None]:
        """For each environment, the back end's state and then its rows, or None."""
        saved: list[list[object] | None] = []
        arrays = self._arrays()
        for index, state in enumerate(self.backend.save()):
            # As bytes, since thousands of small arrays are slow to pickle.
            rows = [array[index : index + 1].tobytes() for array in arrays]
            saved.append(None if state is None else [state, *rows])
        return saved

    def restore(self, index: int, saved: list[Any]) -> None:
        """Takes one entry of what `save` gave."""
        state, *rows = saved
        self.backend.restore(index, state)
        for array, row in zip(self._arrays(), rows, strict=True):
            array[index] = np.frombuffer(row, array.dtype).reshape(array.shape[1:])

    def _arrays(self) -> tuple[np.ndarray, ...]:
        counts = self.lengths, self.earlier_steps, self.seen_limits
        return self.observations, self.states, self.scores, *counts

    def _require_usable(self, ids: np.ndarray, records: np.ndarray, rewards: np.ndarray) -> None:
        if fault := first_fault(self.architecture.observations, records, rewards):
            row, value = fault
            raise RunError(self._message(ids[row], value))
        if self.architecture.masked:
            stuck = ids[allows_nothing(records[MASK], self.architecture.actions)]
            if len(stuck):
                problem = self._message(stuck[0], "an action mask that allows nothing")
                raise EmptyMaskError(f"{problem}. Allow an action there, or end the episode.")

    def _message(self, index: int, value: str) -> str:
        env = self.envs[index]
        return fault_message(self.name, env, value, self.earlier_steps[index], self.lengths[index])
