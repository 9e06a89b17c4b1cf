"""A batch of environments with the episodes that are under way in them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_dppo.envs.backends.base import BatchedEnv, Step
from lit_dppo.envs.spaces.masks import EmptyMaskError, allows_nothing
from lit_dppo.envs.spaces.observations import MASK, Observations
from lit_dppo.errors import RunError
from lit_dppo.networks.architecture import Architecture
from lit_dppo.rollout.messages import Episode

_LARGEST = 1e30  # beyond this, squares and float32 overflow


class Episodes:
    """Tracks each environment's observation, recurrent state, return and length."""

    def __init__(
        self, backend: BatchedEnv, architecture: Architecture, name: str, envs: Sequence[int]
    ) -> None:
        self.backend, self.architecture = backend, architecture
        self.name, self.envs = name, envs
        layout = architecture.observations
        self.observations = np.zeros(len(envs), layout.dtype)
        self.states = np.zeros((len(envs), architecture.state_size), np.float32)
        self.scores = np.zeros(len(envs))
        self.lengths = np.zeros(len(envs), int)
        self.earlier_steps = np.zeros(len(envs), int)

    def reset(self, ids: np.ndarray) -> None:
        self.earlier_steps[ids] += self.lengths[ids]
        self.states[ids] = self.scores[ids] = self.lengths[ids] = 0
        self.observations[ids] = self.backend.reset(ids)
        self._require_usable(ids, self.observations[ids], self.scores[ids])

    def step(self, ids: np.ndarray, actions: np.ndarray, states: np.ndarray) -> Step:
        """`actions` are in the network's units, and `states` are those that followed them."""
        resetting = self.backend.resetting
        step = self.backend.step(self.architecture.actions.decode(actions), ids)
        observations, rewards = step.observations, step.rewards
        if self.backend.unstable:  # those episodes stay as they were
            sound = ~np.isin(ids, self.backend.unstable)
            ids, states = ids[sound], states[sound]
            observations, rewards = observations[sound], rewards[sound]
        rows = slice(None) if len(ids) == len(self.envs) else ids
        self.observations[rows], self.states[rows] = observations, states
        self.scores[rows] += rewards
        self.lengths[rows] += 1
        if len(resetting):
            self.states[resetting] = self.lengths[resetting] = 0
        self._require_usable(ids, observations, rewards)
        return step

    def episode(self, index: int, step: int = 0) -> Episode:
        score, length = float(self.scores[index]), int(self.lengths[index])
        return Episode(score, length, self.envs[index], step)

    def save(self) -> list[list[Any] | None]:
        """Rows as bytes, since thousands of small arrays are slow to pickle."""
        rows = zip(self.backend.save(), *(_rows_as_bytes(a) for a in self._arrays()), strict=True)
        return [None if row[0] is None else list(row) for row in rows]

    def restore(self, index: int, saved: list[Any]) -> None:
        self.backend.restore(index, saved[0])
        for array, value in zip(self._arrays(), saved[1:], strict=True):
            if isinstance(value, bytes):
                value = np.frombuffer(value, array.dtype).reshape(array.shape[1:])
            array[index] = value

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.observations, self.states, self.scores, self.lengths, self.earlier_steps

    def _require_usable(self, ids: np.ndarray, records: np.ndarray, rewards: np.ndarray) -> None:
        if fault := _first_fault(self.architecture.observations, records, rewards):
            raise RunError(self._gave(ids[fault[0]], fault[1]))
        actions, masked = self.architecture.actions, self.architecture.masked
        if masked and len(stuck := ids[allows_nothing(records[MASK], actions)]):
            problem = self._gave(stuck[0], "an action mask that allows nothing")
            raise EmptyMaskError(f"{problem}. Allow an action there, or end the episode.")

    def _gave(self, index: int, value: str) -> str:
        steps = self.earlier_steps[index], self.lengths[index]
        return _gave(self.name, self.envs[index], value, *steps)


class EpisodeTotals:
    """Returns and lengths in a simulator that resets by itself, from its steps after the fact."""

    def __init__(self, layout: Observations, name: str, envs: range) -> None:
        self._layout, self._name, self._envs = layout, name, envs
        self.scores, self._is_whole = np.zeros(len(envs)), np.ones(len(envs), bool)
        self.lengths, self._earlier_steps = np.zeros((2, len(envs)), int)

    def restart(self, are_whole: np.ndarray | bool) -> None:
        """Episodes whose beginning was not seen are not reported."""
        self._earlier_steps += self.lengths
        self.scores[:], self.lengths[:], self._is_whole[:] = 0, 0, are_whole

    def add(
        self, before: np.ndarray, after: np.ndarray, rewards: np.ndarray, ended: np.ndarray
    ) -> list[Episode]:
        """Each has the shape (time, environment). Gives the episodes that have ended."""
        episodes = []
        for time in range(len(rewards)):
            self._require_finite(before[time], np.zeros(len(self._envs)))
            self.scores += rewards[time]
            self.lengths += 1
            self._require_finite(after[time], rewards[time])
            for index in np.flatnonzero(ended[time] & self._is_whole).tolist():
                score, length = float(self.scores[index]), int(self.lengths[index])
                episodes.append(Episode(score, length, self._envs[index], time + 1))
            self._earlier_steps += self.lengths * ended[time]
            self.scores[ended[time]] = self.lengths[ended[time]] = 0
            self._is_whole |= ended[time]
        return episodes

    def save(self) -> list[np.ndarray]:
        return [a.copy() for a in (self.scores, self._is_whole, self.lengths, self._earlier_steps)]

    def restore(self, saved: list[np.ndarray]) -> None:
        self.scores, self._is_whole, self.lengths, self._earlier_steps = map(np.array, saved)

    def _require_finite(self, records: np.ndarray, rewards: np.ndarray) -> None:
        if fault := _first_fault(self._layout, records, rewards):
            steps = self._earlier_steps[fault[0]], self.lengths[fault[0]]
            raise RunError(_gave(self._name, self._envs[fault[0]], fault[1], *steps))


def _first_fault(
    layout: Observations, records: np.ndarray, rewards: np.ndarray
) -> tuple[int, str] | None:
    """The row of a value that is not finite, and the value with its name."""
    observations = layout.vectors(records)
    if np.vdot(observations, observations) + np.vdot(rewards, rewards) < _LARGEST:
        return None  # the quickest way to see that all is well
    values = np.column_stack([observations, rewards])
    if np.abs(values).max() < _LARGEST:
        return None
    row, column = np.argwhere(~(np.abs(values) < _LARGEST))[0]
    field = layout.label(column) if column < observations.shape[1] else "reward"
    return row, f"{field} = {values[row, column]}"


def _gave(name: str, env: int, value: str, earlier_steps: int, length: int) -> str:
    moment = f"step {length} of its episode" if length else "a reset"
    return f"{name} (environment {env}) gave {value} at step {earlier_steps + length} ({moment})"


def _rows_as_bytes(array: np.ndarray) -> list[bytes]:
    return [array[index : index + 1].tobytes() for index in range(len(array))]
