"""EnvPool's C++ ports of Gymnasium environments."""

import warnings
from collections.abc import Sequence

import numpy as np
from gymnasium.spaces import Box

from lit_dppo.envs.batched import BatchedEnv, Pulse, Step
from lit_dppo.envs.observations import Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.errors import import_extra


class EnvPoolBackend(BatchedEnv):
    def __init__(
        self, spec: EnvSpec, layout: Observations, seeds: Sequence[int], pulse: Pulse
    ) -> None:
        super().__init__(spec, layout, seeds, pulse)
        options = {"num_envs": len(seeds), "num_threads": 1, "seed": list(seeds), **spec.kwargs}
        with warnings.catch_warnings(action="ignore"):  # about the dtypes of its own spaces
            self.pool = import_extra("envpool", "envpool").make_gymnasium(spec.name, **options)
            _ = self.pool.action_space

    def reset(self, ids: np.ndarray) -> np.ndarray:
        # Left alone, EnvPool would reset on the next step and report that as a transition.
        observations, info = self.pool.reset(ids.astype(np.int32))
        return self._records(observations[np.argsort(info["env_id"])])

    def step(self, actions: np.ndarray, ids: np.ndarray) -> Step:
        observations, rewards, ends, timeouts, info = self.pool.step(actions, ids.astype(np.int32))
        self.pulse()
        order = np.argsort(info["env_id"])
        records = self._records(observations[order])
        return Step(records, rewards[order].astype(float), ends[order], timeouts[order])

    def _records(self, observations: np.ndarray) -> np.ndarray:
        if isinstance(self.layout.space, Box):
            return self.layout.from_flat(observations.reshape(len(observations), -1))
        return self.layout.encode(list(observations))

    def close(self) -> None:
        self.pool.close()
