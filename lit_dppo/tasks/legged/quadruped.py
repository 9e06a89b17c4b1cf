"""`Quadruped-v0`: any four-legged MJCF learns to trot at a commanded speed and turn rate."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from gymnasium import spaces

from lit_dppo.errors import UsageError
from lit_dppo.paths import user_path
from lit_dppo.settings import FLAG, NOT_NEGATIVE, NUMBER, POSITIVE, list_of
from lit_dppo.tasks.legged.anatomy import Pose, find_anatomy
from lit_dppo.tasks.legged.robot import OWN_ROBOT, load_robot, make_servos, simplify
from lit_dppo.tasks.task import MujocoTask, Rows

CONTROL_PERIOD = 0.02
COMMAND_LIMITS = np.array([1.0, 0.5, 1.0])  # forward and left in m/s, and turning left in rad/s
_STILL = 0.05  # a command with no entry above this means standing
_ACTION_SCALE = 0.6  # radians
_ACTION_LIMIT = 2.0
_SECONDS_PER_COMMAND = 5.0  # on average
_SECONDS_PER_PUSH = 4.0  # on average
_NOISE = {"gyro": 0.2, "gravity": 0.05, "joint_angles": 0.01, "joint_speeds": 1.5}
_TROT = np.array([1, -1, -1, 1])  # diagonal pairs move together


class Quadruped(MujocoTask):
    """A four-legged robot that trots at a commanded speed and turn rate. See docs/robots.md."""

    mjcf: str | Path = OWN_ROBOT
    max_episode_steps: int | None = 500
    min_reward = 0.0  # or the robot would fall to escape its penalties
    weights = {
        "speed": 4.0,
        "turn": 2.0,
        "gait": 2.0,
        "rhythm": 1.0,
        "pose": -0.3,
        "tilt": -15.0,
        "bounce": -0.5,
        "rocking": -0.05,
        "action_change": -0.1,
    }

    def __init__(
        self,
        robot: str | os.PathLike[str] | None = None,
        pushes: float = 0.5,
        command: Sequence[float] | None = None,
        noise: float = 1.0,
        randomize: bool | None = None,
        pose: Pose | None = None,
        feet: Sequence[str] | None = None,
        height: float | None = None,
        kp: float | Sequence[float] | None = None,
        kd: float | Sequence[float] | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(robot, str | os.PathLike | None):
            raise UsageError(f"robot must be the path of an MJCF file; got {robot!r}")
        if str(self.mjcf).lstrip().startswith("<"):
            raise UsageError(f"{type(self).__name__}.mjcf must be the path of a file, not XML")
        if self.frame_skip != MujocoTask.frame_skip:
            raise UsageError(
                f"{type(self).__name__} cannot set frame_skip: a quadruped acts every "
                f"{CONTROL_PERIOD} s, whatever its file's timestep"
            )
        self._path = self._mjcf_path() if robot is None else user_path(robot)
        self._given = pose, feet, POSITIVE.or_null().check("height", height), kp, kd
        self.pushes = NOT_NEGATIVE.check("pushes", pushes)
        self._command = None if command is None else _checked_command(command)
        super().__init__(**options)
        self.randomize = self.training if randomize is None else FLAG.check("randomize", randomize)
        count = self.num_envs
        size = len(self._motors)
        self.action_space = spaces.Box(-_ACTION_LIMIT, _ACTION_LIMIT, (size,), np.float32)
        self.command = np.zeros((count, 3))
        self.actions = np.zeros((count, size))
        self.earlier_actions = np.zeros((count, size))
        self.next_command = np.zeros(count)  # the step at which it is due
        self.next_push = np.zeros(count)
        self.frequency = round(2.5 * (0.3 / self.height) ** 0.25, 2)  # large robots step slower
        amplitudes = np.repeat(list(_NOISE.values()), [3, 3, size, size])
        self._noise = NOT_NEGATIVE.check("noise", noise) * amplitudes

    def make_model(self) -> mujoco.MjModel:
        """Load the robot, find how it stands, and turn its motors into servos."""
        model = load_robot(self._path, visuals=not self.training)
        pose, feet, height, kp, kd = self._given
        anatomy = find_anatomy(model, self._path.name, pose, feet)
        self.anatomy = anatomy
        self.height = height or anatomy.height
        self.mass = model.body_subtreemass[anatomy.trunk]
        self._motors = np.array(anatomy.motors)
        joints = model.actuator_trnid[self._motors, 0]
        self._angles = model.jnt_qposadr[joints]
        self._speeds = model.jnt_dofadr[joints]
        self.pose = anatomy.qpos[self._angles]

        # Other joints, such as an arm's, are held where they stand.
        held = np.flatnonzero(model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT)
        stiffness = np.full(model.nu, round(0.7 * self.mass * 9.81 * self.height, 1))
        stiffness[self._motors] = _per_joint("kp", kp, stiffness[self._motors])
        damping = stiffness / 25
        damping[self._motors] = _per_joint("kd", kd, damping[self._motors])
        make_servos(model, held, stiffness[held], damping[held])
        self._rest = np.zeros(model.nu)
        self._rest[held] = anatomy.qpos[model.jnt_qposadr[model.actuator_trnid[held, 0]]]

        self._period = max(1, round(CONTROL_PERIOD / model.opt.timestep)) * model.opt.timestep
        if self.training:
            simplify(model, anatomy)
        self.frame_skip = max(1, round(self._period / model.opt.timestep))
        if self.training:
            model.opt.timestep = self._period / self.frame_skip
        return model

    def start_episodes(self, ids: np.ndarray) -> None:
        """Start near the standing pose, with a new friction and mass if `randomize` is on."""
        sim = self.sim
        position, _ = self.anatomy.root
        qpos = np.tile(self.anatomy.qpos, (len(ids), 1))
        qpos[:, self._angles] += self.uniform(-0.1, 0.1, len(self._angles), ids)
        qpos[:, position + 2] += 0.08 * self.height  # clear of the floor, despite that
        sim.qpos[ids] = qpos
        sim.ctrl[ids] = self._rest
        self.actions[ids] = 0
        self.earlier_actions[ids] = 0
        self.next_command[ids] = 0
        self.next_push[ids] = self._wait(_SECONDS_PER_PUSH, ids)
        held = self.options.get("command", self._command)
        if held is not None:
            self.command[ids] = _checked_command(held)
            self.next_command[ids] = np.inf
        if self.randomize:
            # The floor's too, because a contact takes the larger of its two shapes' frictions.
            sim.expand("geom_friction")[ids, :, 0] = self.uniform(0.4, 1.2, 1, ids)
            sim.expand("body_mass")[ids, self.anatomy.trunk] *= self.uniform(0.85, 1.3, (), ids)
            sim.set_const(ids)

    def apply_actions(self, actions: np.ndarray) -> None:
        """Set the servos' targets, and push the robots whose push is due."""
        self.earlier_actions[:] = self.actions
        self.actions[:] = actions.clip(-_ACTION_LIMIT, _ACTION_LIMIT)
        self.sim.ctrl[:, self._motors] = self.pose + _ACTION_SCALE * self.actions
        due = np.flatnonzero(self.steps >= self.next_push)
        if self.pushes and len(due):
            velocity = self.anatomy.root[1]
            self.sim.qvel[due, velocity : velocity + 2] += self.pushes * self.uniform(-1, 1, 2, due)
            self.next_push[due] += self._wait(_SECONDS_PER_PUSH, due)

    def reward_terms(self) -> Rows:
        """Rewards for following the command in a trot, and penalties for rough motion."""
        self._sense()
        self.speed_error = np.hypot(*(self.command[:, :2] - self.velocity[:, :2]).T)
        self.turn_error = np.abs(self.command[:, 2] - self.gyro[:, 2])
        lift = 0.2 * self.height
        swing = np.sin(self._phase()) * self._is_moving()
        missed = (self.foot_heights.clip(0) / lift) - np.outer(swing, _TROT).clip(0)
        # A loaded foot stays down for small actions, so the attempt to lift it is rewarded too.
        rises = _ACTION_SCALE * self.actions @ self.anatomy.foot_rises.T / lift * _TROT
        attempts = rises[:, ::2] + rises[:, 1::2]  # of the front pair, and of the hind pair
        shortfalls = (1.5 * np.abs(swing)[:, None] - np.sign(swing)[:, None] * attempts).clip(0)
        return {
            "speed": _closeness(self.speed_error, 0.45),
            "turn": _closeness(self.turn_error, 0.5),
            "gait": 1 - np.abs(missed).sum(axis=1).clip(max=4) / 2,
            "rhythm": np.exp(-shortfalls).mean(axis=1),
            "pose": _squares(self.joint_angles),
            "tilt": _squares(self.gravity[:, :2]),
            "bounce": np.square(self.velocity[:, 2]),
            "rocking": _squares(self.gyro[:, :2]),
            "action_change": _squares(self.actions - self.earlier_actions),
        }

    def terminated(self) -> np.ndarray:
        """A tilt past 60 degrees, or a trunk that has sunk."""
        return (self.gravity[:, 2] > -0.5) | (self.trunk_height < 0.45 * self.height)

    def info(self) -> Rows:
        """The errors from the commanded velocity in m/s, and turn rate in rad/s."""
        return {"speed_error": self.speed_error, "turn_error": self.turn_error}

    def observe(self) -> Rows:
        """Noisy sensors for the actor. The critic gets exact ones, velocity and heights."""
        if not self.steps.all():  # otherwise `reward_terms` has just done it
            self._sense()
        due = np.flatnonzero(self.steps >= self.next_command)
        if len(due):
            self._draw_commands(due)
        phase = self._phase()
        clock = np.column_stack([np.sin(phase), np.cos(phase)]) * self._is_moving()[:, None]
        sensors = self.gyro, self.gravity, self.joint_angles, self.sim.qvel[:, self._speeds]
        exact = np.hstack([*sensors, self.actions, self.command, clock])
        noisy = exact.copy()
        noisy[:, : len(self._noise)] += self.uniform(-self._noise, self._noise, len(self._noise))
        hidden = self.velocity, self.trunk_height[:, None], self.foot_heights
        return {"policy": noisy, "critic": np.hstack([exact, *hidden])}

    def export_metadata(self) -> dict[str, Any]:
        """The joints, gains, scales and observation layout that a controller needs."""
        model = self.model
        motors = self._motors
        size = len(self._motors)
        limits = model.actuator_forcerange[motors].clip(-1e9, 1e9)  # JSON has no infinity
        parts = [
            ("gyro", 3, "the trunk's angular velocity in its own frame, in rad/s"),
            ("gravity", 3, "the unit vector that points down, in the trunk's frame"),
            ("joint_angles", size, "angle - standing_pose, in rad"),
            ("joint_speeds", size, "in rad/s"),
            ("last_action", size, "the policy's previous output; zeros at first"),
            ("command", 3, "forward m/s, left m/s, and turning left rad/s"),
            ("clock", 2, "sin and cos of 2 pi x clock_frequency x seconds; zeros when standing"),
        ]
        starts = np.cumsum([0, *(length for _, length, _ in parts)]).tolist()
        return {
            "control_period": self._period,
            "joints": [model.joint(joint).name for joint in model.actuator_trnid[motors, 0]],
            "standing_pose": self.pose.tolist(),
            "standing_height": self.height,
            "kp": model.actuator_gainprm[motors, 0].tolist(),
            "kd": (-model.actuator_biasprm[motors, 2]).tolist(),
            "torque_limits": limits.tolist(),
            "action_scale": _ACTION_SCALE,
            "torque": "kp x (standing_pose + action_scale x action - angle) - kd x speed",
            "clock_frequency": self.frequency,
            "command_limits": COMMAND_LIMITS.tolist(),
            "standing": f"when no entry of the command is larger than {_STILL} in size",
            "observation": [
                {"name": name, "start": start, "size": length, "meaning": meaning}
                for start, (name, length, meaning) in zip(starts, parts, strict=False)
            ],
        }

    def describe(self) -> str:
        """What was found in the robot's file: its mass, height, feet and gains."""
        anatomy = self.anatomy
        model = self.model
        facts = self.export_metadata()
        feet = [model.geom(g).name or model.body(model.geom_bodyid[g]).name for g in anatomy.feet]
        return (
            f"{self._path.name}: {self.mass:.1f} kg and {len(self._motors)} leg motors. It stands "
            f"{self.height:.2f} m high in {anatomy.pose_source}, on the feet {', '.join(feet)}. "
            f"The servos have kp {_span(facts['kp'])} and kd {_span(facts['kd'])}."
        )

    def _sense(self) -> None:
        """Read the simulation into the attributes that rewards and observations use."""
        sim = self.sim
        anatomy = self.anatomy
        position, velocity = anatomy.root
        axes = _rotations(sim.qpos[:, position + 3 : position + 7])
        self.velocity = np.einsum("nij,ni->nj", axes, sim.qvel[:, velocity : velocity + 3])
        self.gyro = sim.qvel[:, velocity + 3 : velocity + 6].copy()  # it is in the trunk's frame
        self.gravity = -axes[:, 2]
        self.joint_angles = sim.qpos[:, self._angles] - self.pose
        self.trunk_height = sim.qpos[:, position + 2] - anatomy.floor_height
        self.foot_heights = sim.geom_xpos[:, anatomy.feet, 2] - anatomy.foot_heights

    def _draw_commands(self, ids: np.ndarray) -> None:
        """People often ask for one thing at a time, or for nothing, so zeros are drawn often."""
        chances = self.uniform(0, 1, 4, ids)
        kept = (chances[:, :3] > 0.15) & (chances[:, 3:] > 0.08)
        self.command[ids] = self.uniform(-COMMAND_LIMITS, COMMAND_LIMITS, 3, ids) * kept
        self.next_command[ids] += self._wait(_SECONDS_PER_COMMAND, ids)

    def _wait(self, seconds: float, ids: np.ndarray) -> np.ndarray:
        """A random number of steps for each of these copies, which averages `seconds`."""
        return self.uniform(0.5, 1.5, (), ids) * seconds / self.dt

    def _phase(self) -> np.ndarray:
        return 2 * np.pi * self.frequency * self.dt * self.steps

    def _is_moving(self) -> np.ndarray:
        return np.abs(self.command).max(axis=1) > _STILL


def _span(values: Sequence[float]) -> str:
    if min(values) == max(values):
        return f"{min(values):.3g}"
    return f"{min(values):.3g} to {max(values):.3g}"


def _closeness(error: np.ndarray, width: float) -> np.ndarray:
    """1 at no error. A wide bell guides early learning, and a sharp peak rewards precision."""
    return 0.5 * np.exp(-np.square(error / width)) + 0.5 * np.exp(-2 * error / width)


def _squares(values: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", values, values)


def _rotations(quaternions: np.ndarray) -> np.ndarray:
    """Matrices from the trunk's frame to the world's."""
    w, x, y, z = quaternions.T
    halves = [
        [0.5 - y * y - z * z, x * y - w * z, x * z + w * y],
        [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x],
        [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y],
    ]
    return 2 * np.array(halves).transpose(2, 0, 1)


def _checked_command(command: object) -> np.ndarray:
    values = list_of(NUMBER).check("command", np.asarray(command).tolist())
    if len(values) != 3:
        raise UsageError(f"command must be [forward, left, turn]; got {command}")
    return np.array(values)


def _per_joint(name: str, given: float | Sequence[float] | None, default: np.ndarray) -> np.ndarray:
    if given is None:
        return default
    values = list_of(NOT_NEGATIVE).check(name, np.atleast_1d(given).tolist())
    if len(values) not in (1, len(default)):
        raise UsageError(f"{name} must be one number, or one for each of {len(default)} joints")
    return np.array(values)
