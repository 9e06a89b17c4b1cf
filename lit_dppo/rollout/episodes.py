"""A batch of environments with the episodes that are under way in them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_dppo.envs.batched import BatchedEnv, Step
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
        self._require_finite(ids, self.observations[ids], self.scores[ids])

    def step(self, ids: np.ndarray, actions: np.ndarray, states: np.ndarray) -> Step:
        """`actions` are in the network's units, and `states` are those that followed them."""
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
        self._require_finite(ids, observations, rewards)
        return step

    def episode(self, index: int, step: int = 0) -> Episode:
        score, length = float(self.scores[index]), int(self.lengths[index])
        return Episode(score, length, self.envs[index], step)

    def save(self, index: int) -> list[Any] | None:
        simulator = self.backend.save(index)
        if simulator is None:
            return None
        return [simulator, *(array[index, ...].copy() for array in self._arrays())]

    def restore(self, index: int, saved: list[Any]) -> None:
        self.backend.restore(index, saved[0])
        for array, value in zip(self._arrays(), saved[1:], strict=True):
            array[index] = value

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.observations, self.states, self.scores, self.lengths, self.earlier_steps

    def _require_finite(self, ids: np.ndarray, records: np.ndarray, rewards: np.ndarray) -> None:
        layout = self.architecture.observations
        observations = layout.vectors(records)
        if np.vdot(observations, observations) + np.vdot(rewards, rewards) < _LARGEST:
            return  # the quickest way to see that all is well
        values = np.column_stack([observations, rewards])
        if np.abs(values).max() < _LARGEST:
            return
        row, column = np.argwhere(~(np.abs(values) < _LARGEST))[0]
        index = ids[row]
        field = layout.label(column) if column < observations.shape[1] else "reward"
        length = self.lengths[index]
        moment = f"step {length} of its episode" if length else "a reset"
        raise RunError(
            f"{self.name} (environment {self.envs[index]}) gave {field} = {values[row, column]} "
            f"at step {self.earlier_steps[index] + length} ({moment})"
        )
