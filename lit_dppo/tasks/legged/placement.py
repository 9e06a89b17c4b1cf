"""Puts a standing robot on the ground at the origin, as an episode starts."""

import mujoco
import numpy as np

from lit_dppo.tasks.legged.assembly import Robot
from lit_dppo.tasks.legged.geometry import rotations
from lit_dppo.tasks.task import MujocoTask


def put_on_ground(task: MujocoTask, robot: Robot, ids: np.ndarray, drop: float) -> None:
    """Its lowest foot starts `drop` metres up. On generated ground it faces any way."""
    start, _ = robot.anatomy.root
    positions = task.sim.qpos[:, start : start + 3]
    orientations = task.sim.qpos[:, start + 3 : start + 7]
    if robot.terrain:
        robot.terrain.start(task, ids)
        robot.terrain.move_slabs(task, positions[:, :2])
        headings = task.uniform(-np.pi, np.pi, (), ids)
        orientations[ids, 0] = np.cos(headings / 2)
        orientations[ids, 3] = np.sin(headings / 2)
    soles = robot.anatomy.soles[:, :2]

    if len(soles) > 2 and not robot.is_plane:  # level on a slope, it would land on two feet
        slopes = _rises(robot, orientations)[ids] @ np.linalg.pinv(soles - soles.mean(axis=0)).T
        for copy, (ahead, left) in zip(ids, slopes, strict=True):
            mujoco.mju_quatIntegrate(orientations[copy], np.arctan([left, -ahead, 0]), 1)
    positions[ids, 2] += _rises(robot, orientations)[ids].max(axis=1) + drop


def _rises(robot: Robot, orientations: np.ndarray) -> np.ndarray:
    """For each copy and foot, how far the robot must rise for that foot to clear the ground."""
    trunk = np.array([0, 0, robot.anatomy.height])
    soles = (robot.anatomy.soles * [1, 1, 0] - trunk) @ rotations(orientations).swapaxes(1, 2)
    above = soles * [1, 1, 0] + [0, 0, robot.ground.floor + robot.height]
    return robot.heights(above) - (soles + trunk)[..., 2]
