"""`Quadruped-v0`: any four-legged robot learns to trot at a commanded speed and turn rate."""

from pathlib import Path

import mujoco
import numpy as np

from lit_dppo.tasks.legged.anatomy import Anatomy, Stance
from lit_dppo.tasks.legged.geometry import squares
from lit_dppo.tasks.legged.kind import Kind
from lit_dppo.tasks.legged.task import LeggedTask
from lit_dppo.tasks.task import Rows


def _frequency(height: float) -> float:
    return round(2.5 * (0.3 / height) ** 0.25, 2)  # large robots step slower


def _kp(model: mujoco.MjModel, anatomy: Anatomy, weight_torque: float) -> np.ndarray:
    return np.full(model.nu, round(0.7 * weight_torque, 1))


def _kd(model: mujoco.MjModel, kp: np.ndarray) -> np.ndarray:
    return kp / 25


class Quadruped(LeggedTask):
    """A four-legged robot that trots at a commanded speed and turn rate. See docs/legged.md."""

    mjcf: str | Path = Path(__file__).parent.with_name("quadruped.xml")
    kind = Kind(
        stance=Stance("quadruped", feet=4, knee_bend=-1.6, sound_bends=(0.7, 2.4)),
        gait=(1, -1, -1, 1),  # diagonal pairs move together
        frequency=_frequency,
        max_stride=2.0,
        stopping_time=0.0,
        lift=0.2,
        rough_lift=0.48,
        attempt=1.5,
        pushes=0.5,
        command_limits=(1.0, 0.5, 1.0),
        action_scale=0.6,
        kp=_kp,
        kd=_kd,
        welds=False,
        drop=0.08,
        fall_tilt=60,
        fall_height=0.45,
        steepest_slope=22,
        tallest_step=0.45,
        payload=0.2,
    )
    weights = {
        "speed": 5.0,
        "turn": 2.0,
        "drift": -3.0,
        "gait": 2.0,
        "stride": 1.0,
        "rhythm": 1.0,
        "scuffing": -1.0,
        "pose": -0.3,
        "tilt": -15.0,
        "height": -20.0,
        "bounce": -0.5,
        "rocking": -0.05,
        "action_change": -0.1,
        "torque": -0.3,
        "slip": -0.3,
        "joint_limits": -5.0,
    }

    def reward_terms(self) -> Rows:
        """The shared terms, and those for a trot with the trunk parallel to the ground."""
        slopes = self.ground_slopes
        return super().reward_terms() | {
            "pose": squares(self.joint_angles),
            "tilt": squares(self.gravity[:, :2] + slopes / np.sqrt(1 + squares(slopes))[:, None]),
            "bounce": np.square(self.velocity[:, 2]),
        }
