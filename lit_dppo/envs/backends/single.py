"""Any Gymnasium environment, stepped one after another."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_dppo.envs.backends.base import SUCCESS_KEYS, BatchedEnv, Heartbeat, Step
from lit_dppo.envs.copies import EnvCopy
from lit_dppo.envs.curricula import progress_hooks, set_progress
from lit_dppo.envs.independence import same_object_error
from lit_dppo.envs.spaces.observations import MASK, Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.envs.state.env_state import EnvState
from lit_dppo.envs.vectors import row_of

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)


class GymnasiumBackend(BatchedEnv):
    def __init__(
        self,
        spec: EnvSpec,
        layout: Observations,
        seeds: Sequence[int],
        heartbeat: Heartbeat,
        first_number: int = 0,
    ) -> None:
        super().__init__(spec, layout, seeds, heartbeat)
        self.copies: list[EnvCopy] = []
        self.states: list[EnvState] = []
        self._warns = first_number == 0  # one warning is enough for a run
        try:
            for number in range(first_number, first_number + len(seeds)):
                self.copies.append(EnvCopy(spec.make(number), spec.name))
                self.states.append(EnvState(self.copies[-1].env))
                heartbeat()
            if len({id(copy.env.unwrapped) for copy in self.copies}) < len(seeds):
                raise same_object_error(spec.name)
        except Exception:
            self.close()
            raise
        self._has_curriculum = bool(progress_hooks(self.copies[0].env))
        self.next_seeds = dict(enumerate(seeds))  # each is used by one reset
        self.last_infos: list[dict[str, Any]] = [{} for _ in seeds]

    def reset(self, ids: np.ndarray) -> np.ndarray:
        records = np.empty(len(ids), self.layout.dtype)
        for row, index in enumerate(ids.tolist()):
            copy, seed = self.copies[index], self.next_seeds.pop(index, None)
            self.layout.write(records, row, copy.reset(seed))
            if self.layout.mask_size:
                records[MASK][row] = copy.mask()
            elif seed is not None and index == 0:
                self.mask_source = copy.masks.source(*copy.latest)
            self.heartbeat()
        return records

    def step(self, actions: Any, ids: np.ndarray) -> Step:
        if not isinstance(actions, np.ndarray):
            actions = [row_of(actions, row) for row in range(len(ids))]
        records, outcomes, self.unstable = np.empty(len(ids), self.layout.dtype), [], []
        for row, (index, action) in enumerate(zip(ids.tolist(), actions, strict=True)):
            outcome = self.copies[index].step(action)
            self.heartbeat()
            if outcome is None:
                self.unstable.append(index)
                outcomes.append((0.0, False, False))
                self.last_infos[index] = {}
                continue
            observation, reward, terminated, truncated, info = outcome
            self.layout.write(records, row, observation)
            if self.layout.mask_size:  # no action follows an episode's end
                records[MASK][row] = terminated or truncated or self.copies[index].mask()
            outcomes.append((reward, terminated, truncated))
            self.last_infos[index] = info
            self._add_info(info, (terminated or truncated) and self.judged[index])
            if self.step_info:
                self.step_info.add_one(index, info)
        return Step(records, *map(np.array, zip(*outcomes, strict=True)))

    def success(self, index: int) -> bool | None:
        """What the environment's latest `info` says about success, if anything."""
        info = self.last_infos[index]
        reported = (info[key] for key in SUCCESS_KEYS if info.get(key) is not None)
        return next((bool(np.all(value)) for value in reported), None)

    def _add_info(self, info: dict[str, Any], episode_ended: bool, prefix: str = "") -> None:
        for key, value in info.items():
            if isinstance(value, np.ndarray) and value.size == 1:
                value = value.item()
            if isinstance(value, _NUMBERS):
                if math.isfinite(value) and (episode_ended or key not in SUCCESS_KEYS):
                    self.infos.add(f"{prefix}{key}", float(value))
            elif isinstance(value, dict):
                self._add_info(value, episode_ended, f"{prefix}{key}/")

    def set_progress(self, fraction: float) -> None:
        for copy in self.copies if self._has_curriculum else ():
            set_progress(copy.env, fraction)

    def save(self) -> list[Any]:
        saved = []
        for state in self.states:
            saved.append(state.save_if_possible())
            self.heartbeat()
        return saved

    def restore(self, index: int, state: bytes) -> None:
        self.states[index].restore(state)
        self.copies[index].watch_anew()

    def close(self) -> None:
        for position, copy in enumerate(self.copies):
            copy.close(warn=self._warns and position == 0)
