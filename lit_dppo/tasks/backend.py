"""Steps all of a worker's copies of a MujocoTask in one object."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_dppo.envs.backends.base import BatchedEnv, Heartbeat, Step
from lit_dppo.envs.curricula import set_progress
from lit_dppo.envs.spaces.masks import MaskReader
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.envs.wrappers import episode_limit
from lit_dppo.tasks import stock
from lit_dppo.tasks.profiler_off import unprofiled
from lit_dppo.tasks.saving import TaskState
from lit_dppo.tasks.task import MujocoTask, batches_of


class MujocoBackend(BatchedEnv):
    def __init__(
        self, spec: EnvSpec, layout: Observations, seeds: Sequence[int], heartbeat: Heartbeat
    ) -> None:
        super().__init__(spec, layout, seeds, heartbeat)
        with batches_of(len(seeds)):
            env = spec.make()
            task = env.unwrapped
            if not isinstance(task, MujocoTask):  # Gymnasium's own, which has a twin here
                env.close()
                task = getattr(stock, spec.name.removesuffix("-v5"))()
        self.task, self.limit = task, episode_limit(env) or np.inf
        self.mask_source = MaskReader(env, spec.name).source(None, None)
        task.generators = [np.random.default_rng(seed) for seed in seeds]
        self._state, self._rollouts = TaskState(task), 0

    def reset(self, ids: np.ndarray) -> np.ndarray:
        return self.layout.from_batch(self.task._start(ids), len(self.task.steps)).take(ids)

    def step(self, actions: np.ndarray, ids: np.ndarray) -> Step:
        task, count = self.task, self.task.num_envs
        rows: Any = slice(None)  # much cheaper than `ids`
        if len(ids) < count:
            rows, given, actions = (
                ids,
                actions,
                np.zeros((count, *actions.shape[1:]), actions.dtype),
            )
            actions[ids] = given
        with unprofiled():
            observations, rewards, terminated, infos = task._advance(actions, ids)
        self.unstable = task.sim._diverged()
        self.heartbeat()
        timed_out = task.steps >= self.limit
        counted = np.setdiff1d(ids, self.unstable) if self.unstable else rows
        self.infos.add_rows(infos, counted, (terminated | timed_out) & self.judged)
        if self.step_info:
            self.step_info.add_batch(infos, np.setdiff1d(ids, self.unstable))
        records = self.layout.from_batch(observations, count)
        return Step(records[rows], rewards[rows], terminated[rows].copy(), timed_out[rows])

    def set_progress(self, fraction: float) -> None:
        set_progress(self.task, fraction)
        self._rollouts += 1
        if self._rollouts.bit_count() == 1 or self._rollouts % 32 == 0:  # it takes milliseconds
            self.task._require_unchanged_model()

    def save(self) -> list[Any]:
        return list(self._state.save())

    def restore(self, index: int, state: Any) -> None:
        if isinstance(state, dict):
            self._state.restore(index, state)
            return
        task: Any = self.task  # format 1 had only the stock tasks
        physics, random, task.steps[index], task.positions[index] = state
        task.generators[index].bit_generator.state = random
        task.sim._restore(index, physics, {})

    def close(self) -> None:
        self.task.close()
