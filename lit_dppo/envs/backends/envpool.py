"""EnvPool's C++ ports of Gymnasium environments."""

import warnings
from collections.abc import Sequence

import numpy as np

from lit_dppo.envs.backends.base import BatchedEnv, Heartbeat, Step
from lit_dppo.envs.backends.step_info import entries
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.spaces.actions import Actions
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.errors import SettingError, import_extra


def check_port(name: str, original: EnvFacts) -> None:
    """Refuses a port with other spaces, since the policy is evaluated and used in the original."""
    with warnings.catch_warnings(action="ignore"):  # about the dtypes of its own spaces
        port = import_extra("envpool", "envpool").make_spec(name)
        observation_space = port.gymnasium_observation_space
        action_space = port.gymnasium_action_space
    difference = Observations(original.observation_space).mismatch(Observations(observation_space))
    if not _are_alike(Actions(original.action_space), Actions(action_space)):
        difference = f"the actions are {action_space}, not {original.action_space}"
    if difference:
        problem = f"is envpool, but in its port of {name}, {difference}. Use auto."
        raise SettingError("data.backend", problem)


def _are_alike(first: Actions, second: Actions) -> bool:
    if first.shape != second.shape or first.choices != second.choices:
        return False
    return np.allclose(first.low, second.low) and np.allclose(first.high, second.high)


class EnvPoolBackend(BatchedEnv):
    """One pool with one thread. Its state cannot be saved."""

    def __init__(
        self, spec: EnvSpec, layout: Observations, seeds: Sequence[int], heartbeat: Heartbeat
    ) -> None:
        super().__init__(layout, len(seeds), heartbeat)
        options = {"num_envs": len(seeds), "num_threads": 1, "seed": list(seeds), **spec.kwargs}
        with warnings.catch_warnings(action="ignore"):  # about the dtypes of its own spaces
            self.pool = import_extra("envpool", "envpool").make_gymnasium(spec.name, **options)
            _ = self.pool.action_space

    def reset(self, ids: np.ndarray) -> np.ndarray:
        """Left alone, EnvPool would reset in the next step, and report that as a transition."""
        observations, info = self.pool.reset(ids.astype(np.int32))
        return self.layout.from_batch(observations, len(ids))[np.argsort(info["env_id"])]

    def step(self, actions: np.ndarray, ids: np.ndarray) -> Step:
        """EnvPool answers in any order, so the rows are sorted."""
        result = self.pool.step(actions, ids.astype(np.int32))
        observations, rewards, terminated, truncated, info = result
        self.heartbeat()
        order = np.argsort(info["env_id"])
        if self.step_info:
            for key in self.step_info.keys:
                for entry in entries(info, key):
                    self.step_info.add_rows(key, ids, np.asarray(entry.value)[order])
        records = self.layout.from_batch(observations, len(ids))[order]
        return Step(records, rewards[order].astype(float), terminated[order], truncated[order])

    def close(self) -> None:
        """Ends the pool's thread."""
        self.pool.close()
