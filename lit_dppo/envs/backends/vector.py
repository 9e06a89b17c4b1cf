"""A Gymnasium `VectorEnv`, whose copies always step together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from lit_dppo.envs.backends.base import BatchedEnv, Heartbeat, Step
from lit_dppo.envs.backends.step_info import StepInfo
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


class VectorBackend(BatchedEnv):
    """`step` takes every position, and `reset` those that have just ended."""

    def __init__(
        self,
        spec: EnvSpec,
        layout: Observations,
        seeds: Sequence[int],
        heartbeat: Heartbeat,
        first_number: int = 0,
    ) -> None:
        super().__init__(spec, layout, seeds, heartbeat)
        self.name, self._place = spec.name, (first_number, len(seeds))
        self.env = spec.make_batch(len(seeds), first_number)
        protect_final_observations(self.env)
        self._mode, self._state = autoreset_mode(self.env), EnvState(self.env)
        self._masks = MaskReader(self.env, spec.name)
        self._seed = seed_argument(self.env, seeds)
        self._latest = np.zeros(len(seeds), layout.dtype)  # what the next actions answer
        self._ended = np.zeros(len(seeds), bool)
        self._restore_failure: Exception | None = None

    def reset(self, ids: np.ndarray) -> np.ndarray:
        if self._seed is not None:
            observations, infos = self.env.reset(seed=self._seed)
            self._latest = self._records(observations, infos, np.ones(self._count, bool))
            self._seed, self.mask_source = None, self._masks.source(observations, infos)
        elif self._mode is AutoresetMode.DISABLED and self._ended.any():
            observations, infos = self.env.reset(options={"reset_mask": self._ended.copy()})
            fresh = self._records(observations, infos, self._ended)
            self._latest[self._ended], self._ended[:] = fresh[self._ended], False
        self.heartbeat()
        return self._latest[ids]

    def step(self, actions: Any, ids: np.ndarray) -> Step:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        self.heartbeat()
        is_real = np.ones(len(ids), bool)
        is_real[self.resetting] = False
        terminated = np.array(terminated, bool).reshape(len(ids)) & is_real
        truncated = np.array(truncated, bool).reshape(len(ids)) & is_real
        rewards = np.where(is_real, np.array(rewards, float).reshape(len(ids)), 0)
        self._ended = ended = terminated | truncated
        acting = ~ended | (self._mode is AutoresetMode.SAME_STEP)
        self._latest = self._records(observations, infos, acting)
        records = self._latest.copy()
        if self.step_info:
            self._record_info(self.step_info, infos, is_real)
        if self._mode is AutoresetMode.NEXT_STEP:
            self.resetting = np.flatnonzero(ended)
        elif self._mode is AutoresetMode.SAME_STEP and ended.any():
            for index in np.flatnonzero(ended).tolist():
                self.layout.write(records, index, final_observation(infos, index, self.name))
            if isinstance(finals := infos.get("final_info"), dict):
                self.infos.add_rows(finals, ended, ended)
                is_real &= ~ended  # the other entries are the reset's
        own = {key: value for key, value in infos.items() if not key.startswith("final_")}
        self.infos.add_rows(own, is_real, ended)
        return Step(records, rewards, terminated, truncated)

    def set_progress(self, fraction: float) -> None:
        set_progress(self.env, fraction)

    def save(self) -> list[Any]:
        """The first position holds the whole batch."""
        if (state := self._state.save_if_possible()) is None:
            return super().save()
        whole = state, self._latest.copy(), self.resetting
        return [(self._place, whole), *[(self._place, None)] * (self._count - 1)]

    def restore(self, index: int, state: Any) -> None:
        place, whole = state
        if place != self._place:
            raise ValueError("a batch cannot be divided among another number of workers")
        if whole:
            try:
                self._state.restore(whole[0])
                _, self._latest, self.resetting = whole
            except Exception as error:
                self._restore_failure = error
        if self._restore_failure:
            raise self._restore_failure

    def close(self) -> None:
        try:
            self.env.close()
        except Exception as error:
            if self._place[0] == 0:
                tell(f"Warning: {self.name}'s close() raised {describe(error)}.")

    def _record_info(self, step_info: StepInfo, infos: dict[str, Any], is_real: np.ndarray) -> None:
        """Under same-step autoreset, an episode's last `info` is in `final_info`."""
        finals = infos.get("final_info")
        if finals is None or self._mode is not AutoresetMode.SAME_STEP:
            step_info.add_batch(infos, np.flatnonzero(is_real))
            return
        step_info.add_batch(infos, np.flatnonzero(~self._ended))
        for index in np.flatnonzero(self._ended).tolist():
            step_info.add_one(index, row_of(finals, index))

    def _records(self, observations: Any, infos: Any, acting: np.ndarray) -> np.ndarray:
        """`acting` are the copies whose next action answers this observation."""
        records = self.layout.from_batch(observations, self._count)
        if self.layout.mask_size:
            records[MASK] = True
            if rows := np.flatnonzero(acting).tolist():
                masks = mask_rows(self._masks.offered(observations, infos), rows)
                records[MASK][rows] = [self._masks.flat(mask) for mask in masks]
        return records
