"""Any Gymnasium environment, stepped one after another."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_dppo.envs.batched import BatchedEnv, Pulse, Step
from lit_dppo.envs.spaces import Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.envs.state import UnsavableState, restore_state, save_state

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)


class GymnasiumBackend(BatchedEnv):
    def __init__(self, spec: EnvSpec, seeds: Sequence[int], pulse: Pulse) -> None:
        super().__init__(spec, seeds, pulse)
        self.envs = []
        for _ in seeds:
            self.envs.append(spec.make())
            pulse()
        self.next_seeds = dict(enumerate(seeds))  # each is used by one reset
        self.flatten = Observations(self.envs[0].observation_space).flatten

    def reset(self, ids: np.ndarray) -> np.ndarray:
        rows = []
        for index in ids.tolist():
            observation, _ = self.envs[index].reset(seed=self.next_seeds.pop(index, None))
            rows.append(self.flatten(observation))
            self.pulse()
        return np.array(rows)

    def step(self, actions: np.ndarray, ids: np.ndarray) -> Step:
        rows = []
        for index, action in zip(ids.tolist(), actions, strict=True):
            observation, reward, terminated, truncated, info = self.envs[index].step(action)
            rows.append((self.flatten(observation), reward, bool(terminated), bool(truncated)))
            self._count(info, rows[-1][2] or rows[-1][3])
            self.pulse()
        observations, rewards, ends, timeouts = zip(*rows, strict=True)
        flat_rewards = np.array(rewards, float).reshape(len(ids))
        return Step(np.array(observations), flat_rewards, np.array(ends), np.array(timeouts))

    def _count(self, info: dict[str, Any], episode_ended: bool, prefix: str = "") -> None:
        for key, value in info.items():
            if isinstance(value, np.ndarray) and value.size == 1:
                value = value.item()
            if isinstance(value, _NUMBERS):
                # Success describes an episode: a mean over steps would be no success rate.
                if math.isfinite(value) and (episode_ended or key not in ("is_success", "success")):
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
