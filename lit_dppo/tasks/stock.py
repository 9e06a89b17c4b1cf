"""Gymnasium's v5 MuJoCo tasks as MujocoTasks. Seeds, observations and rewards agree with theirs."""

from importlib import resources
from typing import Any

import numpy as np

from lit_dppo.tasks.task import MujocoTask, Rows

_ASSETS = resources.files("gymnasium") / "envs" / "mujoco" / "assets"


def _squares(values: np.ndarray) -> np.ndarray:
    return np.square(_flat(values)).sum(axis=1)


def _flat(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1)


def _between(low: float, values: np.ndarray, high: float) -> np.ndarray:
    return (low < values) & (values < high)


class Stock(MujocoTask):
    """A body that is paid for moving along x, and charged for its controls.

    Reward terms are named as in Gymnasium's `info`.
    """

    reset_noise = 0.1
    normal_velocity_noise = False

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.positions = np.zeros(self.num_envs)  # before the step

    def initial_state(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draws in Gymnasium's order, so that one seed gives the same start in both."""
        noise, model = self.reset_noise, self.model
        qpos = model.qpos0 + random.uniform(-noise, noise, model.nq)
        if self.normal_velocity_noise:
            return qpos, noise * random.standard_normal(model.nv)
        return qpos, random.uniform(-noise, noise, model.nv)

    def start_episodes(self, ids: np.ndarray) -> None:
        for index in ids.tolist():
            self.sim.qpos[index], self.sim.qvel[index] = self.initial_state(self.generators[index])

    def parts(self, sim: Any) -> list[np.ndarray]:
        return [sim.qpos[:, 1:], sim.qvel]

    def position(self, sim: Any) -> np.ndarray:
        return sim.qpos[:, 0]

    def healthy(self, sim: Any) -> np.ndarray:
        return np.ones(self.num_envs, bool)

    def observe(self) -> np.ndarray:
        self.positions[:] = self.position(self.sim)
        return np.concatenate(self.parts(self.sim), axis=1)

    def reward_terms(self) -> Rows:
        self.is_healthy = self.healthy(self.sim)
        return self.terms(self.sim)

    def terms(self, sim: Any) -> Rows:
        velocity = (self.position(sim) - self.positions) / self.dt
        terms = {"reward_forward": velocity, "reward_ctrl": _squares(sim.ctrl)}
        if "reward_survive" in self.weights:
            terms["reward_survive"] = self.is_healthy
        return terms

    def terminated(self) -> np.ndarray:
        return ~self.is_healthy


class HalfCheetah(Stock):
    mjcf, frame_skip = str(_ASSETS / "half_cheetah.xml"), 5
    weights = {"reward_ctrl": -0.1}
    normal_velocity_noise = True


class Swimmer(Stock):
    mjcf, frame_skip = str(_ASSETS / "swimmer.xml"), 4
    weights = {"reward_ctrl": -1e-4}

    def parts(self, sim: Any) -> list[np.ndarray]:
        return [sim.qpos[:, 2:], sim.qvel]


class Walker2d(Stock):
    mjcf, frame_skip = str(_ASSETS / "walker2d_v5.xml"), 4
    weights = {"reward_ctrl": -1e-3, "reward_survive": 1.0}
    reset_noise = 5e-3

    def parts(self, sim: Any) -> list[np.ndarray]:
        return [sim.qpos[:, 1:], sim.qvel.clip(-10, 10)]

    def healthy(self, sim: Any) -> np.ndarray:
        return _between(0.8, sim.qpos[:, 1], 2.0) & (np.abs(sim.qpos[:, 2]) < 1.0)


class Hopper(Walker2d):
    mjcf, frame_skip = str(_ASSETS / "hopper.xml"), 4

    def healthy(self, sim: Any) -> np.ndarray:
        tame = np.abs(np.concatenate([sim.qpos[:, 2:], sim.qvel], axis=1)).max(axis=1) < 100
        return tame & (sim.qpos[:, 1] > 0.7) & (np.abs(sim.qpos[:, 2]) < 0.2)


class Ant(Stock):
    mjcf, frame_skip = str(_ASSETS / "ant.xml"), 5
    weights = {"reward_ctrl": -0.5, "reward_survive": 1.0}
    contact_forces = True
    normal_velocity_noise = True

    def parts(self, sim: Any) -> list[np.ndarray]:
        return [sim.qpos[:, 2:], sim.qvel, _flat(sim.cfrc_ext[:, 1:]).clip(-1, 1)]

    def position(self, sim: Any) -> np.ndarray:
        return sim.xpos[:, 1, 0]

    def healthy(self, sim: Any) -> np.ndarray:
        return (sim.qpos[:, 2] >= 0.2) & (sim.qpos[:, 2] <= 1.0)

    def terms(self, sim: Any) -> Rows:
        contact = -5e-4 * _squares(sim.cfrc_ext.clip(-1, 1))
        return super().terms(sim) | {"reward_contact": contact}


class Humanoid(Stock):
    mjcf, frame_skip = str(_ASSETS / "humanoid.xml"), 5
    weights = {"reward_forward": 1.25, "reward_ctrl": -0.1, "reward_survive": 5.0}
    contact_forces = True
    reset_noise = 1e-2

    def parts(self, sim: Any) -> list[np.ndarray]:
        inertia, velocity, force = (_flat(f[:, 1:]) for f in (sim.cinert, sim.cvel, sim.cfrc_ext))
        return [sim.qpos[:, 2:], sim.qvel, inertia, velocity, sim.qfrc_actuator[:, 6:], force]

    def position(self, sim: Any) -> np.ndarray:
        mass = self.model.body_mass
        return (sim.xipos[:, :, 0] * mass).sum(axis=1) / mass.sum()

    def healthy(self, sim: Any) -> np.ndarray:
        return _between(1.0, sim.qpos[:, 2], 2.0)

    def terms(self, sim: Any) -> Rows:
        contact = -np.minimum(5e-7 * _squares(sim.cfrc_ext), 10)
        return super().terms(sim) | {"reward_contact": contact}


class Reacher(Stock):
    mjcf, frame_skip = str(_ASSETS / "reacher.xml"), 2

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

    def parts(self, sim: Any) -> list[np.ndarray]:
        angles, target = sim.qpos[:, :2], sim.qpos[:, 2:]
        return [np.cos(angles), np.sin(angles), target, sim.qvel[:, :2], self._miss(sim)[:, :2]]

    def terms(self, sim: Any) -> Rows:
        distance = np.sqrt(_squares(self._miss(sim)))
        return {"reward_dist": -distance, "reward_ctrl": -_squares(sim.ctrl)}


class InvertedPendulum(Stock):
    mjcf, frame_skip = str(_ASSETS / "inverted_pendulum.xml"), 2
    reset_noise = 0.01

    def parts(self, sim: Any) -> list[np.ndarray]:
        return [sim.qpos, sim.qvel]

    def healthy(self, sim: Any) -> np.ndarray:
        return np.abs(sim.qpos[:, 1]) <= 0.2

    def terms(self, sim: Any) -> Rows:
        return {"reward_survive": 1.0 * self.is_healthy}


class InvertedDoublePendulum(Stock):
    mjcf, frame_skip = str(_ASSETS / "inverted_double_pendulum.xml"), 5
    normal_velocity_noise = True

    def parts(self, sim: Any) -> list[np.ndarray]:
        angles, force = sim.qpos[:, 1:], sim.qfrc_constraint[:, :1].clip(-10, 10)
        return [sim.qpos[:, :1], np.sin(angles), np.cos(angles), sim.qvel.clip(-10, 10), force]

    def healthy(self, sim: Any) -> np.ndarray:
        return sim.site_xpos[:, 0, 2] > 1

    def terms(self, sim: Any) -> Rows:
        tip = sim.site_xpos[:, 0]
        return {
            "reward_survive": 10.0 * self.is_healthy,
            "distance_penalty": -(0.01 * tip[:, 0] ** 2 + (tip[:, 2] - 2) ** 2),
            "velocity_penalty": -(1e-3 * sim.qvel[:, 1] ** 2 + 5e-3 * sim.qvel[:, 2] ** 2),
        }
