"""The numbers in which one kind of legged robot differs from another."""

import dataclasses
from collections.abc import Callable

import mujoco
import numpy as np

from lit_dppo.tasks.legged.anatomy import Anatomy, Stance

CONTROL_PERIOD = 0.02  # seconds
ACTION_LIMIT = 2.0
STILL = 0.05  # a command with no entry above this means standing

# From the model, its anatomy and weight x height: a default for each of its actuators.
GainRule = Callable[[mujoco.MjModel, Anatomy, float], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Kind:
    """Lengths are in standing heights, so that they suit a robot of any size."""

    stance: Stance
    gait: tuple[int, ...]  # for each foot, 1 or -1: the half of the clock's cycle in which it lifts
    frequency: Callable[[float], float]  # of the clock, from the height in metres
    max_stride: float
    stopping_time: float  # seconds for which the clock runs on after the command to stand
    lift: float  # of a foot
    rough_lift: float  # on ground that is not level
    attempt: float  # in lifts: how far the targets should raise a foot above its neighbour
    pushes: float  # m/s
    command_limits: tuple[float, float, float]
    action_scale: float  # radians
    kp: GainRule
    kd: Callable[[mujoco.MjModel, np.ndarray], np.ndarray]  # from every actuator's kp
    welds: bool  # whether training fixes the joints outside the legs
    drop: float  # how far above the ground it starts, as its joints start at random angles
    fall_tilt: float  # degrees
    fall_height: float
    steepest_slope: float  # degrees, of rough terrain
    tallest_step: float
    payload: float  # as a share of its mass, in `evaluate --gaps`
