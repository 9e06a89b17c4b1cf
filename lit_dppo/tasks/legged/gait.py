"""The gait's clock, and rewards for stepping in time with it.

Arrays have a row for each copy. Level vectors are complex numbers, x + iy, so that turning one is
a product.
"""

import numpy as np

from lit_dppo.tasks.legged.assembly import Robot
from lit_dppo.tasks.legged.kind import STILL, Kind


def is_moving(commands: np.ndarray) -> np.ndarray:
    """For each command, whether it asks for more than standing."""
    return np.abs(commands).max(axis=1) > STILL


class Gait:
    """In the first half of each cycle the first foot lifts, and in the second its neighbour.

    Attributes:
        frequency: Of the clock, in Hz, until the commanded speed needs strides over `max_stride`.
        lift: How high a foot should rise, in metres.
    """

    def __init__(self, kind: Kind, robot: Robot, max_stride: float | None) -> None:
        self.frequency = kind.frequency(robot.height)
        self.max_stride = max_stride or kind.max_stride * robot.height
        self.lift = robot.height * (kind.lift if robot.is_level else kind.rough_lift)
        self._kind = kind
        self._robot = robot

    def frequencies(self, commands: np.ndarray) -> np.ndarray:
        """Of each copy's clock."""
        return (np.hypot(*commands[:, :2].T) / self.max_stride).clip(self.frequency)

    def clock(self, cycles: np.ndarray, commands: np.ndarray, stood: np.ndarray) -> np.ndarray:
        """The phase's sine and cosine, or zeros once it has `stood` for enough seconds."""
        phases = 2 * np.pi * cycles
        is_stepping = is_moving(commands) | (stood < self._kind.stopping_time)
        return np.column_stack([np.sin(phases), np.cos(phases)]) * is_stepping[:, None]

    def heights_reward(
        self, clock: np.ndarray, foot_heights: np.ndarray, rises_ahead: np.ndarray
    ) -> np.ndarray:
        """1 when each foot is as high as the clock says, and higher before a step."""
        swings = np.outer(clock[:, 0], self._kind.gait).clip(0)
        if not self._robot.is_level:  # up sooner and down later, to clear more
            swings = np.sqrt(swings)
        missed = foot_heights.clip(0) / self.lift - swings * (1 + rises_ahead / self.lift)
        if not self._robot.is_level:  # a foot is far above the ground when it leaves a step
            missed = missed.clip(max=1 - swings)
        return 1 - 2 * np.abs(missed).mean(axis=1).clip(max=1)

    def scuffing(self, foot_heights: np.ndarray, foot_speeds: np.ndarray) -> np.ndarray:
        """On uneven ground, a blind foot should travel only once it is high enough for a step."""
        lowness = (1 - foot_heights / self.lift).clip(0, 1)
        return (foot_speeds * lowness).sum(axis=1) * (not self._robot.is_level)

    def stride_reward(
        self, clock: np.ndarray, commands: np.ndarray, soles: np.ndarray, headings: np.ndarray
    ) -> np.ndarray:
        """1 when each pair of feet opens and closes as far as the command needs."""
        standing = self._robot.anatomy.soles[:, :2] @ [1, 1j]
        moved = soles[..., :2] @ [1, 1j] * np.exp(-1j * headings)[:, None] - standing
        forward, left, turn = commands.T[..., None]
        velocities = forward + 1j * (left + turn * standing[::2].real)
        opening = clock[:, 1] / (2 * self.frequencies(commands))
        wanted = -velocities * np.outer(opening, self._kind.gait[::2])
        missed = np.abs(moved[:, ::2] - moved[:, 1::2] - wanted) / self._robot.height
        return np.exp(-missed / 0.3).mean(axis=1)

    def rhythm_reward(self, clock: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """A loaded foot stays down for small actions, so the attempt to lift it is rewarded too."""
        kind = self._kind
        lifts = targets @ self._robot.anatomy.foot_rises.T
        rises = lifts / (kind.lift * self._robot.height) * kind.gait
        attempts = rises[:, ::2] + rises[:, 1::2]  # of each left foot with its right one
        swing = clock[:, :1]
        shortfalls = (kind.attempt * np.abs(swing) - np.sign(swing) * attempts).clip(0)
        return np.exp(-shortfalls).mean(axis=1)
