"""`Biped-v0`: any two-legged robot learns to walk at a commanded speed and turn rate."""

import os
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from lit_dppo.tasks.legged.anatomy import Anatomy, Stance
from lit_dppo.tasks.legged.geometry import squares
from lit_dppo.tasks.legged.kind import Kind
from lit_dppo.tasks.legged.servos import stable_gains, torque_limits
from lit_dppo.tasks.legged.task import LeggedTask
from lit_dppo.tasks.legged.walking_pattern import WalkingPattern
from lit_dppo.tasks.task import Rows


def _frequency(height: float) -> float:
    return round(1.6 * (0.75 / height) ** 0.5, 2)  # as a pendulum's


def _kp(model: mujoco.MjModel, anatomy: Anatomy, weight_torque: float) -> np.ndarray:
    """Soft ankles, and a stiff upper body, as training welds its lighter joints."""
    most, _ = stable_gains(model)
    kp = np.minimum(10 * torque_limits(model)[:, 1], most).clip(max=2 * weight_torque)
    joints = model.actuator_trnid[anatomy.motors, 0]
    ankles = [joint for leg in anatomy.legs for joint in leg.joints if joint > leg.knee]
    carrying = np.where(np.isin(joints, ankles), 0.2, 0.5) * weight_torque
    # A heavily damped joint would follow softer gains too slowly to step.
    kp[anatomy.motors] = np.maximum(carrying, 20 * model.dof_damping[model.jnt_dofadr[joints]])
    return kp.round(2)


def _kd(model: mujoco.MjModel, kp: np.ndarray) -> np.ndarray:
    _, most = stable_gains(model)
    return np.minimum(kp / 18, most).round(3)


class Biped(LeggedTask):
    """A two-legged robot that walks at a commanded speed and turn rate. See docs/legged.md."""

    mjcf: str | Path = Path(__file__).parent.with_name("biped.xml")
    kind = Kind(
        stance=Stance("biped", feet=2, knee_bend=0.55, sound_bends=(0.35, 1.3)),
        gait=(1, -1),
        frequency=_frequency,
        max_stride=1.5,
        stopping_time=1.0,  # it would fall if it could take no more steps
        lift=0.1,
        rough_lift=0.15,
        attempt=0.8,
        pushes=0.25,
        command_limits=(1.0, 0.4, 0.8),
        action_scale=0.5,
        kp=_kp,
        kd=_kd,
        welds=True,
        drop=0.02,
        fall_tilt=41,
        fall_height=0.65,
        steepest_slope=12,
        tallest_step=0.11,
        payload=0.1,
    )
    weights = {
        "alive": 1.0,
        "speed": 6.0,
        "turn": 3.0,
        "drift": -2.0,
        "gait": 4.0,
        "stride": 1.0,
        "rhythm": 2.0,
        "pattern": 2.0,
        "scuffing": -1.0,
        "pose": -0.1,
        "splay": -3.0,
        "tilt": -15.0,
        "foot_tilt": -3.0,
        "crossing": -10.0,
        "height": -20.0,
        "rocking": -0.05,
        "action_change": -0.1,
        "torque": -0.2,
        "slip": -0.5,
        "joint_limits": -3.0,
    }

    def __init__(self, robot: str | os.PathLike[str] | None = None, **options: Any) -> None:
        super().__init__(robot, **options)
        self._pattern = WalkingPattern(self.model, self.robot, self.gait)
        legs = self.robot.anatomy.legs
        pitch = [joint for leg in legs for joint in (leg.hip, leg.knee, leg.ankle)]
        joints = self.model.actuator_trnid[self._motors, 0]
        self._is_pitch = np.array([joint in pitch for joint in joints])

    def reward_terms(self) -> Rows:
        """The shared terms, and those for an upright walk on flat feet that stay apart."""
        anatomy = self.robot.anatomy
        sole_ups = np.einsum("nfj,fj->nf", self._foot_axes()[:, :, 2], anatomy.sole_normals)
        x, y, _ = (self.soles[:, 0] - self.soles[:, 1]).T
        apart = y * np.cos(self.headings) - x * np.sin(self.headings)
        stance = anatomy.soles[0, 1] - anatomy.soles[1, 1]
        targets = self.kind.action_scale * self.actions
        return super().reward_terms() | {
            "pattern": self._pattern.reward(self._clock(), self.command, targets),
            "alive": np.ones(self.num_envs),
            "pose": squares(self.joint_angles[:, self._is_pitch]),
            "splay": squares(self.joint_angles[:, ~self._is_pitch]),
            "tilt": squares(self.gravity[:, :2]),
            "foot_tilt": (1 - np.square(sole_ups)).sum(axis=1),
            "crossing": (0.75 * stance - apart).clip(0) / self.height,
        }
