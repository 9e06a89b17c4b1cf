"""A rough walk, worked out from a biped's kinematics, that shows its actor where to begin.

A biped falls before random actions find a step. Rewarding targets near this pattern gets it
stepping, and the other terms then decide how.
"""

import mujoco
import numpy as np

from lit_dppo.tasks.legged.assembly import Robot
from lit_dppo.tasks.legged.gait import Gait
from lit_dppo.tasks.legged.geometry import posed, squares
from lit_dppo.tasks.legged.legs import Leg

_SIDES = (1, -1)  # the left foot lifts first


class WalkingPattern:
    """The servos' targets as a sum of three moves of each leg: lift, carry and reach."""

    def __init__(self, model: mujoco.MjModel, robot: Robot, gait: Gait) -> None:
        anatomy = robot.anatomy
        data = posed(model, anatomy.qpos)
        joints = model.actuator_trnid[anatomy.motors, 0]
        torques = [_carrying_torques(model, data, leg, anatomy.trunk) for leg in anatomy.legs]
        self._carries = np.array(torques)[:, joints] / robot.servos.kp.clip(1e-6)
        self._lifts = np.array([_lift(data, leg, gait.lift)[joints] for leg in anatomy.legs])
        self._reaches = np.array([_reach(data, leg)[joints] for leg in anatomy.legs])
        self._gait = gait

    def reward(self, clock: np.ndarray, commands: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """1 when the targets, from the standing pose, are the pattern's."""
        swings = np.outer(clock[:, 0], _SIDES)
        loads = (1 - np.tanh(3 * swings)) / 2  # each foot's share of the weight
        half_steps = commands[:, 0] / (4 * self._gait.frequencies(commands))
        ahead = -np.outer(half_steps * clock[:, 1], _SIDES)
        wanted = swings.clip(0) @ self._lifts + loads @ self._carries + ahead @ self._reaches
        return np.exp(-squares(targets - wanted))


def _lift(data: mujoco.MjData, leg: Leg, height: float) -> np.ndarray:
    """Every joint's turn that raises this foot so high, and keeps it level."""
    bend = leg.bend(data)
    more_bend = 2 * np.arccos(np.cos(bend / 2) * (1 - height / _length(data, leg))) - abs(bend)
    turn = np.copysign(more_bend, bend) * data.xaxis[leg.knee]
    return _turns(data, {leg.hip: -turn / 2, leg.knee: turn, leg.ankle: -turn / 2})


def _reach(data: mujoco.MjData, leg: Leg) -> np.ndarray:
    """Every joint's turn for each metre that this foot moves forward."""
    turn = np.array([0, 1, 0]) / _length(data, leg)
    return _turns(data, {leg.hip: -turn, leg.ankle: turn})


def _carrying_torques(
    model: mujoco.MjModel, data: mujoco.MjData, leg: Leg, trunk: int
) -> np.ndarray:
    """Every joint's torque when this leg carries the whole robot."""
    sole = leg.sole(model, data)
    force = data.subtree_com[trunk] - sole
    force *= model.body_subtreemass[trunk] * 9.81 / force[2]
    return _turns(data, {j: np.cross(force, sole - data.xanchor[j]) for j in leg.joints})


def _turns(data: mujoco.MjData, vectors: dict[int | None, np.ndarray]) -> np.ndarray:
    """For every joint, its vector's part along its axis. A leg may lack a hip or an ankle."""
    return np.array([axis @ vectors.get(j, np.zeros(3)) for j, axis in enumerate(data.xaxis)])


def _length(data: mujoco.MjData, leg: Leg) -> float:
    return float(np.linalg.norm(leg.end(data) - leg.top(data)))
