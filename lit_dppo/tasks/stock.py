"""Gymnasium's v5 MuJoCo tasks as MujocoTasks. Seeds, observations and rewards agree with theirs."""

from importlib import resources
from typing import Any

import numpy as np

from lit_dppo.tasks.simulations import Simulations
from lit_dppo.tasks.task import MujocoTask, Rows

_ASSETS = resources.files("gymnasium") / "envs" / "mujoco" / "assets"


def _squares(values: np.ndarray) -> np.ndarray:
    return np.square(_flat(values)).sum(axis=1)


def _flat(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1)


def _between(low: float, values: np.ndarray, high: float) -> np.ndarray:
    return (low < values) & (values < high)


class Stock(MujocoTask):
    """A body that is rewarded for moving along x, and penalised for its controls.

    Reward terms are named as in Gymnasium's `info`.
    """

    reset_noise = 0.1
    normal_velocity_noise = False

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.positions = np.zeros(self.num_envs)  # before the step

    def initial_state(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A start's qpos and qvel, drawn in Gymnasium's order so that a seed gives the same."""
        noise = self.reset_noise
        model = self.model
        qpos = model.qpos0 + random.uniform(-noise, noise, model.nq)
        if self.normal_velocity_noise:
            return qpos, noise * random.standard_normal(model.nv)
        return qpos, random.uniform(-noise, noise, model.nv)

    def start_episodes(self, ids: np.ndarray) -> None:
        """Put each of these copies in a state from `initial_state`."""
        for index in ids.tolist():
            self.sim.qpos[index], self.sim.qvel[index] = self.initial_state(self.generators[index])

    def parts(self, sim: Simulations) -> list[np.ndarray]:
        """The observation's pieces, in order. By default: qpos without x, and qvel."""
        return [sim.qpos[:, 1:], sim.qvel]

    def position(self, sim: Simulations) -> np.ndarray:
        """The x whose change is rewarded."""
        return sim.qpos[:, 0]

    def healthy(self, sim: Simulations) -> np.ndarray:
        """Which copies may go on. By default, all."""
        return np.ones(self.num_envs, bool)

    def observe(self) -> np.ndarray:
        """Join the `parts`, and note the position from which the next step starts."""
        self.positions[:] = self.position(self.sim)
        return np.concatenate(self.parts(self.sim), axis=1)

    def reward_terms(self) -> Rows:
        """Work out which copies are healthy, and then the `terms`."""
        self.is_healthy = self.healthy(self.sim)
        return self.terms(self.sim)

    def terms(self, sim: Simulations) -> Rows:
        """Speed along x, squared controls, and survival where that has a weight."""
        velocity = (self.position(sim) - self.positions) / self.dt
        terms = {"reward_forward": velocity, "reward_ctrl": _squares(sim.ctrl)}
        if "reward_survive" in self.weights:
            terms["reward_survive"] = self.is_healthy
        return terms

    def terminated(self) -> np.ndarray:
        """The copies that are no longer healthy."""
        return ~self.is_healthy


class HalfCheetah(Stock):
    """A two-legged runner in a plane, which never terminates."""

    mjcf = str(_ASSETS / "half_cheetah.xml")
    frame_skip = 5
    weights = {"reward_ctrl": -0.1}
    normal_velocity_noise = True


class Swimmer(Stock):
    """Three links that swim through a viscous fluid."""

    mjcf = str(_ASSETS / "swimmer.xml")
    frame_skip = 4
    weights = {"reward_ctrl": -1e-4}

    def parts(self, sim: Simulations) -> list[np.ndarray]:
        """qpos without x and y, and qvel."""
        return [sim.qpos[:, 2:], sim.qvel]


class Walker2d(Stock):
    """A biped in a plane, which must stay upright."""

    mjcf = str(_ASSETS / "walker2d_v5.xml")
    frame_skip = 4
    weights = {"reward_ctrl": -1e-3, "reward_survive": 1.0}
    reset_noise = 5e-3

    def parts(self, sim: Simulations) -> list[np.ndarray]:
        """qpos without x, and clipped qvel."""
        return [sim.qpos[:, 1:], sim.qvel.clip(-10, 10)]

    def healthy(self, sim: Simulations) -> np.ndarray:
        """Between 0.8 and 2 m high, and tilted by less than 1 rad."""
        return _between(0.8, sim.qpos[:, 1], 2.0) & (np.abs(sim.qpos[:, 2]) < 1.0)


class Hopper(Walker2d):
    """One leg in a plane, observed and rewarded as Walker2d is."""

    mjcf = str(_ASSETS / "hopper.xml")
    frame_skip = 4

    def healthy(self, sim: Simulations) -> np.ndarray:
        """Above 0.7 m, tilted by less than 0.2 rad, and with no state beyond 100."""
        tame = np.abs(np.concatenate([sim.qpos[:, 2:], sim.qvel], axis=1)).max(axis=1) < 100
        return tame & (sim.qpos[:, 1] > 0.7) & (np.abs(sim.qpos[:, 2]) < 0.2)


class Ant(Stock):
    """A four-legged walker in three dimensions."""

    mjcf = str(_ASSETS / "ant.xml")
    frame_skip = 5
    weights = {"reward_ctrl": -0.5, "reward_survive": 1.0}
    contact_forces = True
    normal_velocity_noise = True

    def parts(self, sim: Simulations) -> list[np.ndarray]:
        """qpos without x and y, qvel, and clipped contact forces."""
        return [sim.qpos[:, 2:], sim.qvel, _flat(sim.cfrc_ext[:, 1:]).clip(-1, 1)]

    def position(self, sim: Simulations) -> np.ndarray:
        """The torso's x."""
        return sim.xpos[:, 1, 0]

    def healthy(self, sim: Simulations) -> np.ndarray:
        """Between 0.2 and 1 m high."""
        return (sim.qpos[:, 2] >= 0.2) & (sim.qpos[:, 2] <= 1.0)

    def terms(self, sim: Simulations) -> Rows:
        """Adds a penalty on the clipped contact forces."""
        contact = -5e-4 * _squares(sim.cfrc_ext.clip(-1, 1))
        return super().terms(sim) | {"reward_contact": contact}


class Humanoid(Stock):
    """A biped with arms, in three dimensions."""

    mjcf = str(_ASSETS / "humanoid.xml")
    frame_skip = 5
    weights = {"reward_forward": 1.25, "reward_ctrl": -0.1, "reward_survive": 5.0}
    contact_forces = True
    reset_noise = 1e-2

    def parts(self, sim: Simulations) -> list[np.ndarray]:
        """qpos without x and y, qvel, the bodies' inertias and velocities, and the forces."""
        inertia = _flat(sim.cinert[:, 1:])
        velocity = _flat(sim.cvel[:, 1:])
        force = _flat(sim.cfrc_ext[:, 1:])
        return [sim.qpos[:, 2:], sim.qvel, inertia, velocity, sim.qfrc_actuator[:, 6:], force]

    def position(self, sim: Simulations) -> np.ndarray:
        """The x of the centre of mass."""
        mass = self.model.body_mass
        return (sim.xipos[:, :, 0] * mass).sum(axis=1) / mass.sum()

    def healthy(self, sim: Simulations) -> np.ndarray:
        """Between 1 and 2 m high."""
        return _between(1.0, sim.qpos[:, 2], 2.0)

    def terms(self, sim: Simulations) -> Rows:
        """Adds a penalty on the contact forces, of at most 10."""
        contact = -np.minimum(5e-7 * _squares(sim.cfrc_ext), 10)
        return super().terms(sim) | {"reward_contact": contact}


class Reacher(Stock):
    """An arm with two joints, which moves its tip to a target."""

    mjcf = str(_ASSETS / "reacher.xml")
    frame_skip = 2

    def initial_state(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A start with the target at rest, within 0.2 m of the shoulder."""
        qpos = self.model.qpos0 + random.uniform(-0.1, 0.1, self.model.nq)
        qpos[2:] = np.inf
        while np.linalg.norm(qpos[2:]) >= 0.2:  # the target lies in a disc
            qpos[2:] = random.uniform(-0.2, 0.2, 2)
        qvel = random.uniform(-0.005, 0.005, self.model.nv)
        qvel[2:] = 0
        return qpos, qvel

    def _miss(self, sim: Simulations) -> np.ndarray:
        fingertip = self.model.body("fingertip").id
        target = self.model.body("target").id
        return sim.xpos[:, fingertip] - sim.xpos[:, target]

    def parts(self, sim: Simulations) -> list[np.ndarray]:
        """The joints' cosines and sines, the target, the joints' speeds, and the tip's offset."""
        angles = sim.qpos[:, :2]
        target = sim.qpos[:, 2:]
        return [np.cos(angles), np.sin(angles), target, sim.qvel[:, :2], self._miss(sim)[:, :2]]

    def terms(self, sim: Simulations) -> Rows:
        """Penalties on the distance to the target, and on the controls."""
        distance = np.sqrt(_squares(self._miss(sim)))
        return {"reward_dist": -distance, "reward_ctrl": -_squares(sim.ctrl)}


class InvertedPendulum(Stock):
    """A cart that balances a pole."""

    mjcf = str(_ASSETS / "inverted_pendulum.xml")
    frame_skip = 2
    reset_noise = 0.01

    def parts(self, sim: Simulations) -> list[np.ndarray]:
        """All of qpos and qvel."""
        return [sim.qpos, sim.qvel]

    def healthy(self, sim: Simulations) -> np.ndarray:
        """The pole is within 0.2 rad of upright."""
        return np.abs(sim.qpos[:, 1]) <= 0.2

    def terms(self, sim: Simulations) -> Rows:
        """1 for each step with the pole up."""
        return {"reward_survive": 1.0 * self.is_healthy}


class InvertedDoublePendulum(Stock):
    """A cart that balances two poles, one on the other."""

    mjcf = str(_ASSETS / "inverted_double_pendulum.xml")
    frame_skip = 5
    normal_velocity_noise = True

    def parts(self, sim: Simulations) -> list[np.ndarray]:
        """The cart's place, the angles' sines and cosines, speeds, and the rail's end force."""
        angles = sim.qpos[:, 1:]
        force = sim.qfrc_constraint[:, :1].clip(-10, 10)
        return [sim.qpos[:, :1], np.sin(angles), np.cos(angles), sim.qvel.clip(-10, 10), force]

    def healthy(self, sim: Simulations) -> np.ndarray:
        """The tip is above 1 m."""
        return sim.site_xpos[:, 0, 2] > 1

    def terms(self, sim: Simulations) -> Rows:
        """10 for staying up, less penalties on the tip's offset and on the joints' speeds."""
        tip = sim.site_xpos[:, 0]
        return {
            "reward_survive": 10.0 * self.is_healthy,
            "distance_penalty": -(0.01 * tip[:, 0] ** 2 + (tip[:, 2] - 2) ** 2),
            "velocity_penalty": -(1e-3 * sim.qvel[:, 1] ** 2 + 5e-3 * sim.qvel[:, 2] ** 2),
        }
