"""A Gymnasium `VectorEnv`, whose copies always step together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from lit_dppo.envs.backends.base import BatchedEnv, Heartbeat, Step
from lit_dppo.envs.curricula import set_progress
from lit_dppo.envs.spaces.masks import MaskReader, mask_rows
from lit_dppo.envs.spaces.observations import MASK, Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.envs.state.env_state import EnvState
from lit_dppo.envs.vectors import (
    autoreset_mode,
    final_observation,
    protect_final_observations,
    row_of,
    seed_argument,
)
from lit_dppo.errors import describe, tell

Place = tuple[int, int]  # the number of a batch's first copy, and how many it has
SavedBatch = tuple[bytes, np.ndarray, np.ndarray]  # the state, the observations and `resetting`


class VectorBackend(BatchedEnv):
    """Hides the differences between Gymnasium's three autoreset modes."""

    def __init__(
        self,
        spec: EnvSpec,
        layout: Observations,
        seeds: Sequence[int],
        heartbeat: Heartbeat,
        first_number: int = 0,
    ) -> None:
        super().__init__(layout, len(seeds), heartbeat)
        self.name = spec.name
        self.env = spec.make_batch(len(seeds), first_number)
        protect_final_observations(self.env)
        self._place = first_number, len(seeds)
        self._mode = autoreset_mode(self.env)
        self._state = EnvState(self.env)
        self._masks = MaskReader(self.env, spec.name)
        self._seed = seed_argument(self.env, seeds)  # None once the first reset has used it
        self._latest = np.zeros(len(seeds), layout.dtype)  # what the policy sees next
        self._ended = np.zeros(len(seeds), bool)
        self._restore_failure: Exception | None = None

    def reset(self, ids: np.ndarray) -> np.ndarray:
        """`ids` are every copy at first, and later those whose episodes have just ended."""
        if self._seed is not None:
            observations, infos = self.env.reset(seed=self._seed)
            self._latest = self._records(observations, infos, np.ones(self.count, bool))
            self._seed = None
            self.mask_source = self._masks.source(observations, infos)
        elif self._mode is AutoresetMode.DISABLED and self._ended.any():
            observations, infos = self.env.reset(options={"reset_mask": self._ended.copy()})
            fresh = self._records(observations, infos, self._ended)
            self._latest[self._ended] = fresh[self._ended]
            self._ended[:] = False
        self.heartbeat()
        return self._latest[ids]

    def step(self, actions: object, ids: np.ndarray) -> Step:
        """`ids` must be every copy. An episode's last step has its true final observation."""
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        self.heartbeat()
        is_real = np.ones(self.count, bool)
        is_real[self.resetting] = False
        terminated = np.array(terminated, bool).reshape(self.count) & is_real
        truncated = np.array(truncated, bool).reshape(self.count) & is_real
        rewards = np.where(is_real, np.array(rewards, float).reshape(self.count), 0)
        self._ended = terminated | truncated
        acting = ~self._ended | (self._mode is AutoresetMode.SAME_STEP)
        self._latest = self._records(observations, infos, acting)
        records = self._latest.copy()
        if self._mode is AutoresetMode.NEXT_STEP:
            self.resetting = np.flatnonzero(self._ended)
        elif self._mode is AutoresetMode.SAME_STEP:
            for index in np.flatnonzero(self._ended).tolist():
                self.layout.write(records, index, final_observation(infos, index, self.name))
        self._add_infos(infos, is_real)
        return Step(records, rewards, terminated, truncated)

    def set_progress(self, fraction: float) -> None:
        """Calls `set_progress` on the batch, its wrappers and its copies, where they have one."""
        set_progress(self.env, fraction)

    def save(self) -> Sequence[tuple[Place, SavedBatch | None] | None]:
        """The first entry holds the whole batch."""
        state = self._state.save_if_possible()
        if state is None:
            return [None] * self.count
        whole = state, self._latest.copy(), self.resetting
        return [(self._place, whole if index == 0 else None) for index in range(self.count)]

    def restore(self, index: int, state: tuple[Place, SavedBatch | None]) -> None:
        """The first entry restores the whole batch. If that fails, so does every other."""
        place, whole = state
        if place != self._place:
            raise ValueError("a batch cannot be divided among another number of workers")
        if whole:
            env_state, latest, resetting = whole
            try:
                self._state.restore(env_state)
            except Exception as error:
                self._restore_failure = error
            else:
                self._latest = latest
                self.resetting = resetting
        if self._restore_failure:
            raise self._restore_failure

    def close(self) -> None:
        """An error in the environment's `close` is only a warning, from the first worker."""
        try:
            self.env.close()
        except Exception as error:
            if self._place[0] == 0:
                tell(f"Warning: {self.name}'s close() raised {describe(error)}.")

    def _add_infos(self, infos: dict[str, Any], is_real: np.ndarray) -> None:
        """Under same-step autoreset, a copy that has ended has the reset's entries in `infos`."""
        ended = self._ended
        finals = infos.get("final_info") if self._mode is AutoresetMode.SAME_STEP else None
        if finals is not None and ended.any():
            is_real = is_real & ~ended
            if isinstance(finals, dict):
                self.infos.add_rows(finals, ended, ended)
            if self.step_info:
                for index in np.flatnonzero(ended).tolist():
                    self.step_info.add_one(index, row_of(finals, index))
        own = {key: value for key, value in infos.items() if not key.startswith("final_")}
        self.infos.add_rows(own, is_real, ended)
        if self.step_info:
            self.step_info.add_batch(infos, np.flatnonzero(is_real))

    def _records(
        self, observations: object, infos: dict[str, Any], acting: np.ndarray
    ) -> np.ndarray:
        """`acting` are the copies that will act on this observation, and so need a mask."""
        records = self.layout.from_batch(observations, self.count)
        if self.layout.mask_size:
            records[MASK] = True
            if rows := np.flatnonzero(acting).tolist():
                masks = mask_rows(self._masks.offered(observations, infos), rows)
                records[MASK][rows] = [self._masks.flat(mask) for mask in masks]
        return records
