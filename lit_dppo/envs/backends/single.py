"""Steps ordinary Gymnasium environments, one copy after another."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_dppo.envs.backends.base import BatchedEnv, Heartbeat, Step
from lit_dppo.envs.backends.info_totals import SUCCESS_KEYS
from lit_dppo.envs.copies import EnvCopy
from lit_dppo.envs.curricula import progress_hooks, set_progress
from lit_dppo.envs.independence import same_object_error
from lit_dppo.envs.spaces.nested import row_of
from lit_dppo.envs.spaces.observations import MASK, Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.envs.state.env_state import EnvState, RestoresItself


class GymnasiumBackend(BatchedEnv):
    """An environment object for each seed. `first_number` is the first one's number in the run.

    Attributes:
        next_seeds: By position, the seed of a copy's next reset. Each is used once.
    """

    def __init__(
        self,
        spec: EnvSpec,
        layout: Observations,
        seeds: Sequence[int],
        heartbeat: Heartbeat,
        first_number: int = 0,
    ) -> None:
        super().__init__(layout, len(seeds), heartbeat)
        self.copies: list[EnvCopy] = []
        self.states: list[EnvState] = []
        self._warns = first_number == 0  # one warning is enough for a run
        try:
            for number in range(first_number, first_number + len(seeds)):
                self.copies.append(EnvCopy(spec.make(number), spec.name))
                self.states.append(EnvState(self.copies[-1].env, spec.secrets))
                heartbeat()
            if len({id(copy.env.unwrapped) for copy in self.copies}) < len(seeds):
                raise same_object_error(spec.name)
        except Exception:
            self.close()
            raise
        self._has_curriculum = bool(progress_hooks(self.copies[0].env))
        self.next_seeds = dict(enumerate(seeds))
        self._last_infos: list[dict[str, object]] = [{} for _ in seeds]

    def reset(self, ids: np.ndarray) -> np.ndarray:
        """Seeds the copies that are in `next_seeds`. The others go on with their generators."""
        records = np.empty(len(ids), self.layout.dtype)
        for row, index in enumerate(ids.tolist()):
            copy = self.copies[index]
            seed = self.next_seeds.pop(index, None)
            self.layout.write(records, row, copy.reset(seed))
            if self.layout.mask_size:
                records[MASK][row] = copy.mask()
            elif seed is not None and index == 0:
                self.mask_source = copy.masks.source(*copy.latest)
            self.heartbeat()
        return records

    def step(self, actions: Any, ids: np.ndarray) -> Step:
        """A copy whose simulation diverges is listed in `unstable`."""
        records = np.empty(len(ids), self.layout.dtype)
        rewards = np.zeros(len(ids))
        terminated = np.zeros(len(ids), bool)
        truncated = np.zeros(len(ids), bool)
        self.unstable = []
        is_array = isinstance(actions, np.ndarray)
        for row, index in enumerate(ids.tolist()):
            copy = self.copies[index]
            outcome = copy.step(actions[row] if is_array else row_of(actions, row))
            self.heartbeat()
            if outcome is None:
                self.unstable.append(index)
                self._last_infos[index] = {}
                continue
            observation, rewards[row], is_terminated, is_truncated, info = outcome
            self.layout.write(records, row, observation)
            if ended := is_terminated or is_truncated:
                terminated[row] = is_terminated
                truncated[row] = is_truncated
            if self.layout.mask_size:  # no action follows an episode's end
                records[MASK][row] = True if ended else copy.mask()
            self._last_infos[index] = info
            if info:
                self.infos.add_one(info, ended and self.judged[index])
            if self.step_info:
                self.step_info.add_one(index, info)
        return Step(records, rewards, terminated, truncated)

    def success(self, index: int) -> bool | None:
        """What the copy's latest `info` says about success, if anything."""
        for key in SUCCESS_KEYS:
            value = self._last_infos[index].get(key)
            if value is not None:
                return bool(np.asarray(value).all())
        return None

    def set_progress(self, fraction: float) -> None:
        """Calls every copy's `set_progress`, if the environment or a wrapper has one."""
        if self._has_curriculum:
            for copy in self.copies:
                set_progress(copy.env, fraction)

    def save(self) -> list[bytes | None]:
        """Each copy is pickled, unless it has a `state_dict`."""
        saved = []
        for state in self.states:
            saved.append(state.save_if_possible())
            self.heartbeat()
        return saved

    def restore(self, index: int, state: bytes | RestoresItself) -> None:
        """Restores one copy, and watches its simulations for divergence again."""
        self.states[index].restore(state)
        self.copies[index].watch_anew()

    def close(self) -> None:
        """Closes every copy, even if some of them raise."""
        for position, copy in enumerate(self.copies):
            copy.close(warn=self._warns and position == 0)
