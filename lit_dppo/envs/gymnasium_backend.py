"""Any Gymnasium environment, stepped one after another."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_dppo.envs.batched import BatchedEnv, Pulse, Step
from lit_dppo.envs.observations import Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.envs.state import UnsavableState, restore_state, save_state

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
_SUCCESS_KEYS = ("is_success", "success")


class GymnasiumBackend(BatchedEnv):
    def __init__(
        self, spec: EnvSpec, layout: Observations, seeds: Sequence[int], pulse: Pulse
    ) -> None:
        super().__init__(spec, layout, seeds, pulse)
        self.envs = []
        for _ in seeds:
            self.envs.append(spec.make())
            pulse()
        self.next_seeds = dict(enumerate(seeds))  # each is used by one reset
        self.last_infos: list[dict[str, Any]] = [{} for _ in seeds]

    def reset(self, ids: np.ndarray) -> np.ndarray:
        records = np.empty(len(ids), self.layout.dtype)
        for row, index in enumerate(ids.tolist()):
            observation, _ = self.envs[index].reset(seed=self.next_seeds.pop(index, None))
            self.layout.write(records, row, observation)
            self.pulse()
        return records

    def step(self, actions: np.ndarray, ids: np.ndarray) -> Step:
        records, outcomes = np.empty(len(ids), self.layout.dtype), []
        for row, (index, action) in enumerate(zip(ids.tolist(), actions, strict=True)):
            observation, reward, terminated, truncated, info = self.envs[index].step(action)
            self.layout.write(records, row, observation)
            outcomes.append((reward, bool(terminated), bool(truncated)))
            self.last_infos[index] = info
            self._count(info, bool(terminated or truncated))
            self.pulse()
        rewards, ends, timeouts = zip(*outcomes, strict=True)
        flat_rewards = np.array(rewards, float).reshape(len(ids))
        return Step(records, flat_rewards, np.array(ends), np.array(timeouts))

    def success(self, index: int) -> bool | None:
        """What the environment's latest `info` says about success, if anything."""
        info = self.last_infos[index]
        reported = (info[key] for key in _SUCCESS_KEYS if info.get(key) is not None)
        return next((bool(np.all(value)) for value in reported), None)

    def _count(self, info: dict[str, Any], episode_ended: bool, prefix: str = "") -> None:
        for key, value in info.items():
            if isinstance(value, np.ndarray) and value.size == 1:
                value = value.item()
            if isinstance(value, _NUMBERS):
                # Success describes an episode: a mean over steps would be no success rate.
                if math.isfinite(value) and (episode_ended or key not in _SUCCESS_KEYS):
                    self.infos.add(f"{prefix}{key}", float(value))
            elif isinstance(value, dict):
                self._count(value, episode_ended, f"{prefix}{key}/")

    def save(self, index: int) -> bytes | None:
        try:
            return save_state(self.envs[index])
        except UnsavableState:
            return None

    def restore(self, index: int, state: bytes) -> None:
        restore_state(self.envs[index], state)

    def close(self) -> None:
        for env in self.envs:
            env.close()
