"""Observations, rewards and endings of Gymnasium's v5 MuJoCo tasks, for many simulations at once.

Each method takes `sim`, whose fields are those of `MjData` with a leading batch axis.
"""

from typing import Any

import numpy as np

Terms = dict[str, np.ndarray]


def _squares(values: np.ndarray) -> np.ndarray:
    return np.square(_flat(values)).sum(axis=1)


def _flat(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1)


def _between(low: float, values: np.ndarray, high: float) -> np.ndarray:
    return (low < values) & (values < high)


class Task:
    """A body that is paid for moving along x, and charged for its controls."""

    fields: tuple[str, ...] = ()  # derived fields that the task reads
    reset_noise = 0.1
    normal_velocity_noise = False
    forward_weight = 1.0
    control_weight = 0.0
    healthy_reward = 0.0

    def __init__(self, model: Any) -> None:
        self.model = model

    def initial_state(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draws in Gymnasium's order, so that one seed gives the same start in both."""
        noise, model = self.reset_noise, self.model
        qpos = model.qpos0 + random.uniform(-noise, noise, model.nq)
        if self.normal_velocity_noise:
            return qpos, noise * random.standard_normal(model.nv)
        return qpos, random.uniform(-noise, noise, model.nv)

    def observe(self, sim: Any) -> list[np.ndarray]:
        return [sim.qpos[:, 1:], sim.qvel]

    def position(self, sim: Any) -> np.ndarray:
        return sim.qpos[:, 0]

    def healthy(self, sim: Any) -> np.ndarray:
        return np.ones(len(sim.qpos), bool)

    def reward_terms(self, sim: Any, velocity: np.ndarray, healthy: np.ndarray) -> Terms:
        """The reward is their sum. They are named as in Gymnasium's `info`."""
        terms = {
            "reward_forward": self.forward_weight * velocity,
            "reward_ctrl": -self.control_weight * _squares(sim.ctrl),
        }
        if self.healthy_reward:
            terms["reward_survive"] = self.healthy_reward * healthy
        return terms


class HalfCheetah(Task):
    normal_velocity_noise = True
    control_weight = 0.1


class Swimmer(Task):
    control_weight = 1e-4

    def observe(self, sim: Any) -> list[np.ndarray]:
        return [sim.qpos[:, 2:], sim.qvel]


class Walker2d(Task):
    reset_noise = 5e-3
    control_weight = 1e-3
    healthy_reward = 1.0

    def observe(self, sim: Any) -> list[np.ndarray]:
        return [sim.qpos[:, 1:], sim.qvel.clip(-10, 10)]

    def healthy(self, sim: Any) -> np.ndarray:
        return _between(0.8, sim.qpos[:, 1], 2.0) & (np.abs(sim.qpos[:, 2]) < 1.0)


class Hopper(Walker2d):
    def healthy(self, sim: Any) -> np.ndarray:
        tame = np.abs(np.concatenate([sim.qpos[:, 2:], sim.qvel], axis=1)).max(axis=1) < 100
        return tame & (sim.qpos[:, 1] > 0.7) & (np.abs(sim.qpos[:, 2]) < 0.2)


class Ant(Task):
    fields = ("xpos", "cfrc_ext")
    normal_velocity_noise = True
    control_weight = 0.5
    healthy_reward = 1.0

    def observe(self, sim: Any) -> list[np.ndarray]:
        return [sim.qpos[:, 2:], sim.qvel, _flat(sim.cfrc_ext[:, 1:]).clip(-1, 1)]

    def position(self, sim: Any) -> np.ndarray:
        return sim.xpos[:, 1, 0]

    def healthy(self, sim: Any) -> np.ndarray:
        return (sim.qpos[:, 2] >= 0.2) & (sim.qpos[:, 2] <= 1.0)

    def reward_terms(self, sim: Any, velocity: np.ndarray, healthy: np.ndarray) -> Terms:
        contact = -5e-4 * _squares(sim.cfrc_ext.clip(-1, 1))
        return super().reward_terms(sim, velocity, healthy) | {"reward_contact": contact}


class Humanoid(Task):
    fields = ("xipos", "cinert", "cvel", "qfrc_actuator", "cfrc_ext")
    reset_noise = 1e-2
    forward_weight = 1.25
    control_weight = 0.1
    healthy_reward = 5.0

    def observe(self, sim: Any) -> list[np.ndarray]:
        inertia, velocity, force = (_flat(f[:, 1:]) for f in (sim.cinert, sim.cvel, sim.cfrc_ext))
        return [sim.qpos[:, 2:], sim.qvel, inertia, velocity, sim.qfrc_actuator[:, 6:], force]

    def position(self, sim: Any) -> np.ndarray:
        mass = self.model.body_mass
        return (sim.xipos[:, :, 0] * mass).sum(axis=1) / mass.sum()

    def healthy(self, sim: Any) -> np.ndarray:
        return _between(1.0, sim.qpos[:, 2], 2.0)

    def reward_terms(self, sim: Any, velocity: np.ndarray, healthy: np.ndarray) -> Terms:
        contact = -np.minimum(5e-7 * _squares(sim.cfrc_ext), 10)
        return super().reward_terms(sim, velocity, healthy) | {"reward_contact": contact}


class Reacher(Task):
    fields = ("xpos",)

    def initial_state(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        qpos = self.model.qpos0 + random.uniform(-0.1, 0.1, self.model.nq)
        qpos[2:] = np.inf
        while np.linalg.norm(qpos[2:]) >= 0.2:  # the target lies in a disc
            qpos[2:] = random.uniform(-0.2, 0.2, 2)
        qvel = random.uniform(-0.005, 0.005, self.model.nv)
        qvel[2:] = 0
        return qpos, qvel

    def _miss(self, sim: Any) -> np.ndarray:
        fingertip, target = self.model.body("fingertip").id, self.model.body("target").id
        return sim.xpos[:, fingertip] - sim.xpos[:, target]

    def observe(self, sim: Any) -> list[np.ndarray]:
        angles, target = sim.qpos[:, :2], sim.qpos[:, 2:]
        return [np.cos(angles), np.sin(angles), target, sim.qvel[:, :2], self._miss(sim)[:, :2]]

    def reward_terms(self, sim: Any, velocity: np.ndarray, healthy: np.ndarray) -> Terms:
        distance = np.sqrt(_squares(self._miss(sim)))
        return {"reward_dist": -distance, "reward_ctrl": -_squares(sim.ctrl)}


class InvertedPendulum(Task):
    reset_noise = 0.01

    def observe(self, sim: Any) -> list[np.ndarray]:
        return [sim.qpos, sim.qvel]

    def healthy(self, sim: Any) -> np.ndarray:
        return np.abs(sim.qpos[:, 1]) <= 0.2

    def reward_terms(self, sim: Any, velocity: np.ndarray, healthy: np.ndarray) -> Terms:
        return {"reward_survive": 1.0 * healthy}


class InvertedDoublePendulum(Task):
    fields = ("site_xpos", "qfrc_constraint")
    normal_velocity_noise = True

    def observe(self, sim: Any) -> list[np.ndarray]:
        angles, force = sim.qpos[:, 1:], sim.qfrc_constraint[:, :1].clip(-10, 10)
        return [sim.qpos[:, :1], np.sin(angles), np.cos(angles), sim.qvel.clip(-10, 10), force]

    def healthy(self, sim: Any) -> np.ndarray:
        return sim.site_xpos[:, 0, 2] > 1

    def reward_terms(self, sim: Any, velocity: np.ndarray, healthy: np.ndarray) -> Terms:
        tip = sim.site_xpos[:, 0]
        return {
            "reward_survive": 10.0 * healthy,
            "distance_penalty": -(0.01 * tip[:, 0] ** 2 + (tip[:, 2] - 2) ** 2),
            "velocity_penalty": -(1e-3 * sim.qvel[:, 1] ** 2 + 5e-3 * sim.qvel[:, 2] ** 2),
        }


TASKS: dict[str, type[Task]] = {
    f"{task.__name__}-v5": task
    for task in (
        Ant,
        HalfCheetah,
        Hopper,
        Humanoid,
        InvertedDoublePendulum,
        InvertedPendulum,
        Reacher,
        Swimmer,
        Walker2d,
    )
}
