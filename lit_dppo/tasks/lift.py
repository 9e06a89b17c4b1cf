"""`Lift-v0`: an arm with a gripper picks up a cube, and is paid only once it has."""

from typing import Any

import numpy as np
from gymnasium import spaces

from lit_dppo.tasks.task import MujocoTask, Rows

# Lengths are in metres. The first three are as in lift.xml.
_LINK = 0.3
_WRIST_OVER_GRIP = 0.06
_SHOULDER_HEIGHT = 0.2
_REACH = 0.03  # how far from the grip an action of 1 puts its target
_WORKSPACE = (0.2, -0.2, 0.017), (0.5, 0.2, 0.25)
_OPEN = 0.04
_LIFTED = 0.12  # the cube's height
_FIRM = 0.5  # newtons on each finger

# In qpos:
_ARM = slice(0, 5)
_FINGERS = slice(5, 7)
_CUBE = slice(7, 10)
_CUBE_TURN = slice(10, 14)
# In an observation:
_TO_CUBE = slice(0, 3)
_TOUCH = slice(3, 5)


class Lift(MujocoTask):
    """An action moves the hand along x, y and z, and then opens the fingers (1) or shuts them (-1).

    The episode ends with a reward of 1 once both fingers hold the cube 10 cm above the table.
    """

    mjcf = "lift.xml"
    frame_skip = 10
    max_episode_steps = 100
    action_space = spaces.Box(-1, 1, (4,))

    def start_episodes(self, ids: np.ndarray) -> None:
        """The hand is open, somewhere above a cube that is somewhere on the table."""
        qpos = self.sim.qpos
        qpos[ids, _ARM] = _joint_angles(self.uniform([0.3, -0.05, 0.12], [0.4, 0.05, 0.18], 3, ids))
        qpos[ids, _FINGERS] = _OPEN
        qpos[ids, _CUBE] = self.uniform([0.25, -0.12, 0.02], [0.45, 0.12, 0.02], 3, ids)
        half_yaw = self.uniform(-0.2, 0.2, 1, ids)
        qpos[ids, _CUBE_TURN] = np.cos(half_yaw) * [1, 0, 0, 0] + np.sin(half_yaw) * [0, 0, 0, 1]

    def apply_actions(self, actions: np.ndarray) -> None:
        """Sets the servos' targets."""
        actions = actions.clip(-1, 1)
        target = self.sim.sensor("grip_position") + _REACH * actions[:, :3]
        self.sim.ctrl[:, _ARM] = _joint_angles(target.clip(*_WORKSPACE))
        self.sim.ctrl[:, -1] = _OPEN * (actions[:, 3] + 1) / 2

    def reward_terms(self) -> Rows:
        """Only success pays."""
        return {"lifted": self.terminated().astype(float)}

    def terminated(self) -> np.ndarray:
        """A cube that is only knocked into the air does not count."""
        return (self.sim.qpos[:, _CUBE][:, 2] > _LIFTED) & self._touches().all(axis=1)

    def info(self) -> Rows:
        """For the success rate."""
        return {"is_success": self.terminated()}

    def observe(self) -> np.ndarray:
        """The way to the cube, the fingers' touch and opening, the grip, and the cube's turn."""
        sim = self.sim
        grip = sim.sensor("grip_position")
        return np.hstack(
            [
                sim.qpos[:, _CUBE] - grip,
                self._touches(),
                sim.qpos[:, _FINGERS].sum(axis=1, keepdims=True),
                grip,
                sim.sensor("grip_velocity"),
                sim.qpos[:, _CUBE_TURN][:, -1:],
            ]
        )

    def _touches(self) -> np.ndarray:
        """A touch sensor sums the normal forces of the contacts inside its site."""
        forces = np.hstack([self.sim.sensor("left_touch"), self.sim.sensor("right_touch")])
        return forces > _FIRM

    @staticmethod
    def scripted_action(observation: np.ndarray) -> np.ndarray:
        """Moves above the cube, comes down, shuts the fingers, and lifts."""
        to_cube = observation[_TO_CUBE]
        if observation[_TOUCH].all() and np.linalg.norm(to_cube) < 0.02:
            return np.array([0.0, 0, 1, -1])
        clearance = min(0.07, 3 * max(0, float(np.linalg.norm(to_cube[:2])) - 0.008))
        move = (to_cube + np.array([0, 0, clearance])) / _REACH
        fingers = -1 if np.linalg.norm(to_cube) < 0.015 else 1
        return np.append(move.clip(-1, 1), fingers)

    @classmethod
    def demonstrations(cls, count: int, seed: int = 0, noise: float = 0.2) -> list[dict[str, Any]]:
        """Episodes of `scripted_action` with an unsteady hand, as `train(demos=)` takes them."""
        random = np.random.default_rng(seed)
        env = cls()
        episodes = []
        for _ in range(count):
            observations: list[Any] = [env.reset(seed=int(random.integers(2**31)))[0]]
            steps = []
            ended = False
            while not ended:
                action = cls.scripted_action(observations[-1]) + random.normal(0, noise, 4)
                action = action.clip(-1, 1).astype(np.float32)
                observation, reward, terminated, truncated, _ = env.step(action)
                observations.append(observation)
                steps.append((action, reward, terminated, truncated))
                ended = terminated or truncated
            names = ("actions", "rewards", "terminations", "truncations")
            columns = dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))
            episodes.append({"observations": np.array(observations)} | columns)
        return episodes


def _joint_angles(grips: np.ndarray) -> np.ndarray:
    """Inverse kinematics, with the elbow up, and the hand pointing down and square to the table."""
    x, y, z = grips.T
    out = np.hypot(x, y)
    up = z + _WRIST_OVER_GRIP - _SHOULDER_HEIGHT
    bend = np.arccos(np.hypot(out, up) / (2 * _LINK))
    base = np.arctan2(y, x)
    shoulder = np.arctan2(up, out) + bend
    return np.column_stack([base, shoulder, -2 * bend, 2 * bend - shoulder, -base])
