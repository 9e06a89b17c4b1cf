"""A Gymnasium `VectorEnv`, whose copies always step together."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from lit_dppo.envs.backends.base import BatchedEnv, Heartbeat, Step
from lit_dppo.envs.curricula import set_progress
from lit_dppo.envs.spaces.masks import MaskReader, mask_rows
from lit_dppo.envs.spaces.nested import row_of
from lit_dppo.envs.spaces.observations import MASK, Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.envs.state.env_state import EnvState
from lit_dppo.envs.state.simulations import DivergenceWatch
from lit_dppo.envs.vector.autoreset import (
    AutoresetCheck,
    declared_mode,
    final_observations,
    needs_checking,
)
from lit_dppo.envs.vector.copies import BatchWatch, unstable_batch_error
from lit_dppo.envs.vector.info import FINAL_OBSERVATION_KEYS, as_batch, info_of
from lit_dppo.envs.vector.view import final_observation, seed_argument
from lit_dppo.errors import UsageError, describe, tell

_FINAL_KEYS = ("final_info", *FINAL_OBSERVATION_KEYS)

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
        self._place = first_number, len(seeds)
        self._check: AutoresetCheck | None = None
        try:
            self._mode = declared_mode(self.env) or AutoresetMode.NEXT_STEP
            if needs_checking(self.env) and not spec.unchecked:
                self._check = AutoresetCheck(self.env, spec.name, layout)
        except UsageError:
            self.close()
            raise
        self._state = EnvState(self.env, spec.secrets)
        self._copies = BatchWatch(self.env, spec.name)
        self._copies.begin()
        is_stock = isinstance(self.env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        self._own_simulations = None if is_stock else DivergenceWatch(self.env)
        self._first_seed = seeds[0]
        self._masks = MaskReader(self.env, spec.name)
        self._seed = seed_argument(self.env, seeds)  # None once the first reset has used it
        self._latest = np.zeros(len(seeds), layout.dtype)  # what the policy sees next
        self._ended = np.zeros(len(seeds), bool)
        self._restore_failure: Exception | None = None

    def reset(self, ids: np.ndarray) -> np.ndarray:
        """`ids` are every copy at first, and later those whose episodes have just ended."""
        if self._seed is not None:
            if self._check:
                self._check.try_reset_mask(self._first_seed)
            observations, infos = self.env.reset(seed=self._seed)
            infos = as_batch(infos)
            if self._own_simulations:
                self._own_simulations.begin_episode()
            self._latest = self._records(observations, infos, np.ones(self.count, bool))
            self._seed = None
            self.mask_source = self._masks.source(observations, infos)
        elif self._mode is AutoresetMode.DISABLED and self._ended.any():
            observations, infos = self.env.reset(options={"reset_mask": self._ended.copy()})
            fresh = self._records(observations, as_batch(infos), self._ended)
            self._latest[self._ended] = fresh[self._ended]
            self._ended[:] = False
        self.heartbeat()
        return self._latest[ids]

    def step(self, actions: object, ids: np.ndarray) -> Step:
        """`ids` must be every copy. An episode's last step has its true final observation."""
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        self.heartbeat()
        if self._own_simulations and self._own_simulations.has_diverged():
            raise unstable_batch_error(self.name)
        infos = as_batch(infos)
        rewards = np.array(rewards, float).reshape(self.count)
        terminated = np.array(terminated, bool).reshape(self.count)
        truncated = np.array(truncated, bool).reshape(self.count)
        ended = terminated | truncated
        if self._check and len(self.resetting):
            self._check.reset_steps(rewards[self.resetting], ended[self.resetting])
        is_real = np.ones(self.count, bool)
        is_real[self.resetting] = False
        self._ended = ended & is_real
        diverged = self._copies.diverged(self._ended)
        self.unstable = np.flatnonzero(diverged).tolist()
        is_real &= ~diverged
        before = self._latest
        acting = ~self._ended | (self._mode is AutoresetMode.SAME_STEP)
        self._latest = self._records(observations, infos, acting)
        records = self._with_final_observations(infos, ended & is_real)
        if self._check:
            self._check.ends(before, records, self._latest, rewards, truncated, ended & is_real)
        if self._mode is AutoresetMode.NEXT_STEP:
            self.resetting = np.flatnonzero(self._ended)
        self._add_infos(infos, is_real)
        rewards = np.where(is_real, rewards, 0)
        return Step(records, rewards, terminated & is_real, truncated & is_real)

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
                self._copies.begin()
                if self._own_simulations:
                    self._own_simulations.begin_episode()
        if self._restore_failure:
            raise self._restore_failure

    def close(self) -> None:
        """An error in the environment's `close` is only a warning, from the first worker."""
        try:
            self.env.close()
        except Exception as error:
            if self._place[0] == 0:
                tell(f"Warning: {self.name}'s close() raised {describe(error)}.")

    def _with_final_observations(self, infos: Mapping[str, Any], ended: np.ndarray) -> np.ndarray:
        """The latest records, with those that `infos` has for the episodes that have ended."""
        records = self._latest.copy()
        for index in np.flatnonzero(ended).tolist():
            if self._mode is AutoresetMode.SAME_STEP:
                self.layout.write(records, index, final_observation(infos, index, self.name))
            elif self._check and (finals := final_observations(infos)) is not None:
                # In another space, it is from below a wrapper, and shows nothing.
                with contextlib.suppress(ValueError):
                    self.layout.write(records, index, row_of(finals, index))
        return records

    def _add_infos(self, infos: Mapping[str, Any], is_real: np.ndarray) -> None:
        """Under same-step autoreset, a copy that has ended has the reset's entries in `infos`."""
        ended = self._ended & is_real
        finals = infos.get("final_info") if self._mode is AutoresetMode.SAME_STEP else None
        if finals is not None:
            is_real = is_real & ~ended
            for index in np.flatnonzero(ended).tolist():
                info = info_of(finals, index, self.count) or {}
                self.infos.add_one(info, ended=True)
                if self.step_info:
                    self.step_info.add_one(index, info)
        self.infos.add_rows(infos, is_real, ended, skipped=_FINAL_KEYS)
        if self.step_info:
            self.step_info.add_batch(infos, np.flatnonzero(is_real))

    def _records(
        self, observations: object, infos: Mapping[str, Any], acting: np.ndarray
    ) -> np.ndarray:
        """`acting` are the copies that will act on this observation, and so need a mask."""
        records = self.layout.from_batch(observations, self.count)
        if self.layout.mask_size:
            records[MASK] = True
            if rows := np.flatnonzero(acting).tolist():
                masks = mask_rows(self._masks.offered(observations, infos), rows)
                records[MASK][rows] = [self._masks.flat(mask) for mask in masks]
        return records
