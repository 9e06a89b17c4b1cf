"""Steps all of a worker's copies of a MujocoTask in one object."""

from collections.abc import Sequence

import numpy as np

from lit_dppo.envs.backends.base import BatchedEnv, Heartbeat, Step
from lit_dppo.envs.curricula import set_progress
from lit_dppo.envs.spaces.masks import MaskReader
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.envs.wrappers import episode_limit
from lit_dppo.tasks import stock
from lit_dppo.tasks.profiler_off import unprofiled
from lit_dppo.tasks.saving import SavedCopy, TaskState
from lit_dppo.tasks.task import MujocoTask, batches_of


class MujocoBackend(BatchedEnv):
    """Takes a MujocoTask, or one of Gymnasium's v5 tasks, for which `stock` has a MujocoTask."""

    def __init__(
        self, spec: EnvSpec, layout: Observations, seeds: Sequence[int], heartbeat: Heartbeat
    ) -> None:
        super().__init__(layout, len(seeds), heartbeat)
        with batches_of(len(seeds)):
            env = spec.make()
            if isinstance(env.unwrapped, MujocoTask):
                self.task = env.unwrapped
            else:
                env.close()
                self.task = getattr(stock, spec.name.removesuffix("-v5"))()
        self.limit = episode_limit(env) or np.inf
        self.mask_source = MaskReader(env, spec.name).source(None, None)
        self.task.generators = [np.random.default_rng(seed) for seed in seeds]
        self._state = TaskState(self.task, spec.secrets)
        self._rollouts = 0

    def reset(self, ids: np.ndarray) -> np.ndarray:
        """The task observes every copy, and only these rows are kept."""
        return self.layout.from_batch(self.task._start(ids), self.count).take(ids)

    def step(self, actions: np.ndarray, ids: np.ndarray) -> Step:
        """A copy whose simulation diverges is listed in `unstable`."""
        task = self.task
        rows: np.ndarray | slice = slice(None)  # much cheaper than indexing with `ids`
        if len(ids) < self.count:  # the task takes an action for every copy
            rows = ids
            all_actions = np.zeros((self.count, *actions.shape[1:]), actions.dtype)
            all_actions[ids] = actions
            actions = all_actions
        with unprofiled():
            observations, rewards, terminated, infos = task._advance(actions, ids)
        self.unstable = task.sim._diverged()
        self.heartbeat()
        timed_out = task.steps >= self.limit
        stable = np.setdiff1d(ids, self.unstable) if self.unstable else rows
        self.infos.add_rows(infos, stable, (terminated | timed_out) & self.judged)
        if self.step_info:
            self.step_info.add_batch(infos, np.arange(self.count)[stable])
        records = self.layout.from_batch(observations, self.count)
        return Step(records[rows], rewards[rows], terminated[rows].copy(), timed_out[rows])

    def set_progress(self, fraction: float) -> None:
        """It comes before each rollout, so now and then it also checks the task's model."""
        set_progress(self.task, fraction)
        self._rollouts += 1
        is_power_of_two = self._rollouts.bit_count() == 1
        if is_power_of_two or self._rollouts % 32 == 0:  # the check takes milliseconds
            self.task._require_unchanged_model()

    def save(self) -> list[SavedCopy]:
        """Each copy on its own, so that a resume may have another number of workers."""
        return self._state.save()

    def restore(self, index: int, state: SavedCopy) -> None:
        """The first copy also restores the attributes that the copies share."""
        self._state.restore(index, state)

    def close(self) -> None:
        """Calls the task's own `close`."""
        self.task.close()
