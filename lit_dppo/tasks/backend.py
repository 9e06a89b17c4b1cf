"""The stock v5 MuJoCo tasks without a Python object per environment."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_dppo.envs.batched import BatchedEnv, Pulse, Step
from lit_dppo.envs.observations import Observations
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.envs.wrappers import episode_limit
from lit_dppo.shortcuts.profiler_off import unprofiled
from lit_dppo.tasks.physics import BatchPhysics, ContactForcePhysics
from lit_dppo.tasks.stock import TASKS


class MujocoBackend(BatchedEnv):
    def __init__(
        self, spec: EnvSpec, layout: Observations, seeds: Sequence[int], pulse: Pulse
    ) -> None:
        super().__init__(spec, layout, seeds, pulse)
        with spec.make() as env:
            stock: Any = env.unwrapped
            self.limit = episode_limit(env) or np.inf
        self.substeps, self.seconds_per_step = stock.frame_skip, stock.dt
        self.task = TASKS[spec.name](stock.model)
        physics = ContactForcePhysics if "cfrc_ext" in self.task.fields else BatchPhysics
        self.physics = physics(stock.model, len(seeds), self.task.fields)
        self.generators = [np.random.default_rng(seed) for seed in seeds]
        self.ages = np.zeros(len(seeds), int)
        self.positions = np.zeros(len(seeds))

    def reset(self, ids: np.ndarray) -> np.ndarray:
        starts = [self.task.initial_state(self.generators[index]) for index in ids]
        qpos, qvel = (np.array(part) for part in zip(*starts, strict=True))
        self.physics.reset(ids, qpos, qvel)
        self.ages[ids] = 0
        self.positions[ids] = self.task.position(self.physics.sim)[ids]
        return self._observe(ids)

    def step(self, actions: np.ndarray, ids: np.ndarray) -> Step:
        with unprofiled():
            self.physics.step(ids, actions, self.substeps)
        self.unstable = self.physics.diverged()
        self.pulse()
        sim = self.physics.sim
        rows = slice(None) if len(ids) == len(self.ages) else ids  # a slice is much cheaper
        positions = self.task.position(sim)
        velocity = (positions - self.positions) / self.seconds_per_step
        self.positions[rows] = positions[rows]
        self.ages[rows] += 1

        healthy = self.task.healthy(sim)
        named_terms = self.task.reward_terms(sim, velocity, healthy)
        terms = np.array(list(named_terms.values()))[:, rows]
        sound = terms[:, ~np.isin(ids, self.unstable)] if self.unstable else terms
        for name, total in zip(named_terms, sound.sum(axis=1).tolist(), strict=True):
            self.infos.add(name, total, sound.shape[1])
        timed_out = self.ages[rows] >= self.limit
        return Step(self._observe(rows), terms.sum(axis=0), ~healthy[rows], timed_out)

    def _observe(self, rows: np.ndarray | slice) -> np.ndarray:
        flat = np.concatenate(self.task.observe(self.physics.sim), axis=1)
        return self.layout.from_flat(flat[rows])

    def save(self, index: int) -> tuple[Any, ...]:
        random = self.generators[index].bit_generator.state
        return self.physics.save(index), random, self.ages[index], self.positions[index]

    def restore(self, index: int, state: tuple[Any, ...]) -> None:
        physics, random, self.ages[index], self.positions[index] = state
        self.generators[index].bit_generator.state = random
        self.physics.restore(index, physics)

    def close(self) -> None:
        """The simulations hold nothing but memory."""
