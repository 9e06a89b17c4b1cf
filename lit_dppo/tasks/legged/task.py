"""What the legged tasks share: commands, sensors, servos, rewards and the gait's clock."""

import dataclasses
import os
from typing import Any, ClassVar

import mujoco
import numpy as np
from gymnasium import spaces

from lit_dppo.envs.gaps import Gap, GapFigure
from lit_dppo.envs.inheritance import Inheritance, current_inheritance
from lit_dppo.envs.mirror import Mirror
from lit_dppo.errors import UsageError
from lit_dppo.paths import user_path
from lit_dppo.tasks.legged import gaps, metadata, policy_kwargs
from lit_dppo.tasks.legged.assembly import assemble
from lit_dppo.tasks.legged.gait import Gait, is_moving
from lit_dppo.tasks.legged.geometry import joint_ranges, rotations, squares, turned
from lit_dppo.tasks.legged.kind import ACTION_LIMIT, CONTROL_PERIOD, Kind
from lit_dppo.tasks.legged.mirror import mirror_of
from lit_dppo.tasks.legged.placement import put_on_ground
from lit_dppo.tasks.legged.randomization import LONGEST_DELAY
from lit_dppo.tasks.legged.servos import DelayLine
from lit_dppo.tasks.legged.settings import COMMAND, LeggedSettings
from lit_dppo.tasks.task import MujocoTask, Rows

_SECONDS_PER_COMMAND = 5.0  # on average
_SECONDS_PER_PUSH = 4.0  # on average
_LOOK_AHEAD = 0.2  # seconds at the commanded speed
_DRIFT_SECONDS = 0.4
_NOISE = {"gyro": 0.2, "gravity": 0.05, "joint_angles": 0.01, "joint_speeds": 1.5}
# Where the critic sees the ground: ahead of the trunk and to its left, in standing heights.
_SCAN = np.array([[x, y] for x in (-1.0, 0.0, 1.0) for y in (-1.0, 0.0, 1.0)])


class LeggedTask(MujocoTask):
    """A legged robot that walks at a commanded speed and turn rate.

    It is the base of `Quadruped` and `Biped`, whose kwargs are in docs/legged.md. These
    attributes have a row for each copy, and are up to date in `reward_terms`.

    Attributes:
        command: Forward and left in m/s, and turning left in rad/s.
        velocity: The trunk's, in its own frame. So are `gyro` and `gravity`.
        joint_angles: From the standing pose, in the order of the actions.
        joint_speeds: In that order, as `torques` and `actions` are.
        trunk_height: Above the ground beneath the feet.
        foot_heights: Each above the ground beneath it: left before right, front before hind.
    """

    kind: ClassVar[Kind]
    max_episode_steps: int | None = 500
    min_reward = 0.0  # or the robot would fall to escape its penalties

    def __init__(self, robot: str | os.PathLike[str] | None = None, **options: Any) -> None:
        name = type(self).__name__
        if not hasattr(self, "kind"):
            raise UsageError(f"{name} must extend Quadruped or Biped")
        if str(self.mjcf).lstrip().startswith("<"):
            raise UsageError(f"{name}.mjcf must be the path of a file, not XML")
        if self.frame_skip != MujocoTask.frame_skip:
            raise UsageError(
                f"{name} cannot set frame_skip: a legged robot acts every {CONTROL_PERIOD} s, "
                "whatever its file's timestep"
            )
        self._inherited = inherited = current_inheritance()
        self._given = options
        options, self._leg_angles = policy_kwargs.with_inherited(options, inherited)
        options["robot"] = robot
        own = {key: options.pop(key) for key in LeggedSettings.declared() if key in options}
        self.settings = settings = LeggedSettings.of(own)
        self._path = self._mjcf_path() if robot is None else user_path(inherited.locate(str(robot)))
        self.weights = {**self._stock_class().weights, **self.weights}
        super().__init__(**options)

        count = self.num_envs
        size = len(self.pose)
        self.pushes = self.kind.pushes if settings.pushes is None else settings.pushes
        self.command_limits = np.array(settings.command_limits or self.kind.command_limits, float)
        self.gait = Gait(self.kind, self.robot, settings.max_stride)
        self.action_space = spaces.Box(-ACTION_LIMIT, ACTION_LIMIT, (size,), np.float32)
        self.command = np.zeros((count, 3))
        self.actions = np.zeros((count, size))
        self.earlier_actions = np.zeros((count, size))
        self.torques = np.zeros((count, size))
        self.peak_torque = np.zeros(count)
        self.next_command = np.zeros(count)  # the step at which it is due
        self.next_push = np.zeros(count)
        self.clock_lead = np.zeros(count)  # in cycles, gained while it ran faster
        self.last_move = np.zeros(count)  # the last step at which it was told to move
        self.drift = np.zeros(count)  # the recent mean of the signed turn error
        self.encoder_offsets = np.zeros((count, size))
        self.frames = np.zeros((count, 1 + settings.history, 11 + 3 * size))  # the newest first
        self.drawn = np.zeros((count, 9))
        self._noise = settings.noise * np.repeat(list(_NOISE.values()), [3, 3, size, size])
        longest = LONGEST_DELAY if settings.delay is None else settings.delay
        self._longest_delay = round(longest / self.model.opt.timestep)
        self._delay_line = DelayLine(count, self.model.nu, self.frame_skip, self._longest_delay)
        # As attributes, these are saved with a checkpoint.
        self._delay_state = self._delay_line.state
        self._terrain_state = self.robot.terrain and self.robot.terrain.state

    # The robot

    def edit_spec(self, spec: mujoco.MjSpec) -> None:
        """Override it to add sensors, sites or scenery before the robot's file is compiled."""

    def make_model(self) -> mujoco.MjModel:
        """Load the robot, find how it stands, and turn its motors into servos."""
        settings = self.settings
        self.randomize = self.training if settings.randomize is None else settings.randomize
        settings.full_physics = self._has_full_physics()
        model, robot = assemble(
            self, self._path, self.kind, settings, self.edit_spec, self._leg_angles
        )
        self.robot = robot
        self.height = robot.height
        self.mass = robot.mass
        self.pose = robot.servos.pose
        self.frame_skip = robot.frame_skip
        self._motors = np.array(robot.anatomy.motors)
        joints = model.actuator_trnid[self._motors, 0]
        self._angles = model.jnt_qposadr[joints]
        self._speeds = model.jnt_dofadr[joints]
        self._ranges = joint_ranges(model)[joints].T
        margins = np.minimum(0.1, np.diff(self._ranges, axis=0) / 10)
        soft_limits = self._ranges - self.pose + [[1], [-1]] * margins
        self._soft_limits = soft_limits[0].clip(max=0), soft_limits[1].clip(min=0)
        weight_torque = self.mass * 9.81 * self.height
        self._full_torques = robot.servos.torque_limits[:, 1].clip(1e-6, weight_torque)
        return model

    def _has_full_physics(self) -> bool:
        """A subclass's own code may read any sensor, contact or joint."""
        if self.settings.full_physics is not None:
            if self.contact_forces and not self.settings.full_physics:
                raise UsageError("contact_forces needs full_physics, or most would be zero")
            return self.settings.full_physics
        return self.contact_forces or self._has_own_code()

    def _has_own_code(self) -> bool:
        own = [base for base in type(self).__mro__ if base not in self._stock_class().__mro__]
        return any(callable(member) for base in own for member in vars(base).values())

    def _overrides(self, *methods: str) -> bool:
        return any(getattr(type(self), name) is not getattr(LeggedTask, name) for name in methods)

    def _stock_class(self) -> type["LeggedTask"]:
        return next(base for base in type(self).__mro__ if "kind" in vars(base))

    # An episode

    def start_episodes(self, ids: np.ndarray) -> None:
        """Start near the standing pose, with new physics if `randomize` is on."""
        robot = self.robot
        qpos = np.tile(robot.anatomy.qpos, (len(ids), 1))
        qpos[:, self._angles] += self.uniform(-0.1, 0.1, len(self._angles), ids)
        self.sim.qpos[ids] = qpos
        self.sim.ctrl[ids] = robot.rest
        self.actions[ids] = 0
        self.earlier_actions[ids] = 0
        self.clock_lead[ids] = 0
        self.last_move[ids] = -np.inf
        self.drift[ids] = 0
        self.next_command[ids] = 0
        self.next_push[ids] = self._wait(_SECONDS_PER_PUSH, ids)
        held = self.options.get("command", self.settings.command)
        if held is not None:
            self.command[ids] = COMMAND.check("command", held)
            self.next_command[ids] = np.inf
        self._draw_physics(ids)
        put_on_ground(self, robot, ids, self.kind.drop * self.height)

    def _draw_physics(self, ids: np.ndarray) -> None:
        randomizer = self.robot.randomizer
        draws = randomizer.draws if self.randomize else ()
        if draws:
            randomizer.draw_physics(self, ids)
        if "encoder_offsets" in draws:
            self.encoder_offsets[ids] = randomizer.encoder_offsets(self, ids)
        delays = np.full(len(ids), 0 if self.settings.delay is None else self._longest_delay)
        if "delay" in draws and self.settings.delay is None:
            delays = self.uniform(0, self._longest_delay + 1, (), ids).astype(int)
        self._delay_line.start(ids, self.robot.rest, delays)

        def field(name: str) -> np.ndarray:
            # Without draws nothing is expanded, so that a user's changes to the model hold.
            return self.sim.expand(name)[ids] if draws else getattr(self.model, name)[None]

        self.drawn[ids, :-1] = randomizer.summary(field)
        self.drawn[ids, -1] = delays * self.model.opt.timestep

    def apply_actions(self, actions: np.ndarray) -> None:
        """Set the servos' targets, and push the robots whose push is due."""
        self.earlier_actions[:] = self.actions
        self.actions[:] = actions.clip(-ACTION_LIMIT, ACTION_LIMIT)
        self.sim.ctrl[:, self._motors] = self._targets() - self.encoder_offsets
        due = np.flatnonzero(self.steps >= self.next_push)
        if self.pushes and len(due):
            velocity = self.robot.anatomy.root[1]
            self.sim.qvel[due, velocity : velocity + 2] += self.pushes * self.uniform(-1, 1, 2, due)
            self.next_push[due] += self._wait(_SECONDS_PER_PUSH, due)

    def _targets(self) -> np.ndarray:
        targets = self.pose + self.kind.action_scale * self.actions
        return targets.clip(*self._ranges) if self.settings.clip_targets else targets

    def _simulate(self, ids: np.ndarray) -> None:
        position, _ = self.robot.anatomy.root
        if terrain := self.robot.terrain:
            terrain.move_slabs(self, self.sim.qpos[:, position : position + 2])
        earlier_soles = self.soles
        earlier_heights = self.foot_heights
        forces = self.sim._step_through(ids, self._delay_line.send(self.sim.ctrl))
        torques = forces[..., self._motors]
        self.torques = torques.mean(axis=0)
        self.peak_torque = np.abs(torques).max(axis=(0, 2))
        self.clock_lead += (self.gait.frequencies(self.command) - self.gait.frequency) * self.dt

        self._sense()
        is_down = np.maximum(earlier_heights, self.foot_heights) < 0.01 * self.height
        moves = self.soles - earlier_soles
        self.foot_speeds = np.hypot(moves[..., 0], moves[..., 1]) / self.dt
        self.foot_slips = self.foot_speeds * is_down
        self.foot_slip = self.foot_slips.sum(axis=1) / is_down.sum(axis=1).clip(1)
        self.speed_error = np.hypot(*(self.command[:, :2] - self.velocity[:, :2]).T)
        self.turn_error = np.abs(self.command[:, 2] - self.gyro[:, 2])
        self.drift += (self.gyro[:, 2] - self.command[:, 2] - self.drift) * self.dt / _DRIFT_SECONDS
        if terrain:
            terrain.record(self.command[:, :2], self.velocity[:, :2], self._has_fallen())

    def reward_terms(self) -> Rows:
        """Rewards for following the command in step, and charges for rough motion."""
        clock = self._clock()
        targets = self._targets() - self.pose
        beyond_limits = np.abs(self.joint_angles - self.joint_angles.clip(*self._soft_limits))
        beyond_limits += 0.1 * np.abs(self.kind.action_scale * self.actions - targets)
        terms = {
            "speed": _closeness(self.speed_error, 0.45),
            "turn": _closeness(self.turn_error, 0.5),
            "drift": np.abs(self.drift),
            "gait": self.gait.heights_reward(clock, self.foot_heights, self.rises_ahead),
            "stride": self.gait.stride_reward(clock, self.command, self.soles, self.headings),
            "rhythm": self.gait.rhythm_reward(clock, targets),
            "scuffing": self.gait.scuffing(self.foot_heights, self.foot_speeds),
            "height": np.square(1 - self.trunk_height / self.robot.anatomy.height),
            "rocking": squares(self.gyro[:, :2]),
            "action_change": squares(self.actions - self.earlier_actions),
            "torque": squares(self.torques / self._full_torques),
            "slip": squares(self.foot_slips),
            "joint_limits": beyond_limits.sum(axis=1),
        }
        return {name: term for name, term in terms.items() if name in self.weights}

    def terminated(self) -> np.ndarray:
        """A fall: the trunk has tilted too far, or has sunk."""
        return self._has_fallen()

    def info(self) -> Rows:
        """Errors from the command in m/s and rad/s, the largest torque, and the feet's slip."""
        info = {name: getattr(self, name) for name in gaps.FIGURES}
        if self.robot.terrain and self.settings.terrain == "rough" and self.training:
            info["terrain_level"] = self.robot.terrain.state["levels"].mean(axis=1)
        return info

    def observe(self) -> Rows:
        """Noisy sensors for the actor. The critic gets exact ones, and what no robot can sense."""
        if not self.steps.all():  # otherwise the step has just done it
            self._sense()
        due = np.flatnonzero(self.steps >= self.next_command)
        if len(due):
            self._draw_commands(due)
        if self.robot.terrain:
            is_drawn = np.isfinite(self.next_command)
            self.robot.terrain.steer(self.command, self.headings, is_drawn, self.command_limits[2])
        np.copyto(self.last_move, self.steps, where=is_moving(self.command))
        sensors = self.gyro, self.gravity, self.joint_angles, self.joint_speeds
        exact = np.hstack([*sensors, self.actions, self.command, self._clock()])
        noisy = exact.copy()
        noisy[:, : len(self._noise)] += self.uniform(-self._noise, self._noise, len(self._noise))
        noisy[:, 6 : 6 + len(self.pose)] += self.encoder_offsets
        self.frames[:, 1:] = self.frames[:, :-1]
        self.frames[:, 0] = noisy
        self.frames[self.steps == 0] = noisy[self.steps == 0, None]
        hidden = [self.velocity, self.trunk_height[:, None], self.foot_heights]
        if self.settings.privileged:
            hidden += [self.drawn, self.scan, self.rises_ahead, self.drift[:, None]]
        return {
            "policy": self.frames.reshape(self.num_envs, -1).copy(),
            "critic": np.hstack([exact, *hidden]),
        }

    def _sense(self) -> None:
        """Read the simulation into the attributes that rewards and observations use."""
        sim = self.sim
        robot = self.robot
        position, velocity = robot.anatomy.root
        trunk = sim.qpos[:, position : position + 3]
        axes = rotations(sim.qpos[:, position + 3 : position + 7])
        self.velocity = np.einsum("nij,ni->nj", axes, sim.qvel[:, velocity : velocity + 3])
        self.gyro = sim.qvel[:, velocity + 3 : velocity + 6].copy()  # it is in the trunk's frame
        self.gravity = -axes[:, 2]
        self.headings = np.arctan2(axes[:, 1, 0], axes[:, 0, 0])
        self.joint_angles = sim.qpos[:, self._angles] - self.pose
        self.joint_speeds = sim.qvel[:, self._speeds]
        self.soles = self._soles()

        feet = self.soles.shape[1]
        points = np.repeat(trunk[:, None], 2 * feet + len(_SCAN), axis=1)
        if not robot.is_plane:
            ahead = (self.command[:, :2] @ [1, 1j]) * np.exp(1j * self.headings) * _LOOK_AHEAD
            points[:, :feet, :2] = self.soles[..., :2]
            points[:, feet : 2 * feet, 0] = self.soles[..., 0] + ahead.real[:, None]
            points[:, feet : 2 * feet, 1] = self.soles[..., 1] + ahead.imag[:, None]
            points[:, 2 * feet :, :2] += self.height * turned(_SCAN, self.headings)
        under, before, around = np.split(robot.heights(points), [feet, 2 * feet], axis=1)
        beneath = under.mean(axis=1)
        self.trunk_height = trunk[:, 2] - beneath
        self.foot_heights = self.soles[..., 2] - robot.anatomy.soles[:, 2] - under
        self.rises_ahead = (before - under).clip(0, self.gait.lift)
        self.scan = ((around - beneath[:, None]) / self.height).clip(-1, 1)
        self.ground_slopes = self.scan @ _SCAN / np.square(_SCAN).sum(axis=0)  # ahead, and left

    def _soles(self) -> np.ndarray:
        anatomy = self.robot.anatomy
        offsets = np.einsum("nfij,fj->nfi", self._foot_axes(), anatomy.sole_offsets)
        return self.sim.xpos[:, anatomy.foot_bodies] + offsets

    def _foot_axes(self) -> np.ndarray:
        return self.sim.xmat[:, self.robot.anatomy.foot_bodies].reshape(self.num_envs, -1, 3, 3)

    def _has_fallen(self) -> np.ndarray:
        has_tipped = self.gravity[:, 2] > -np.cos(np.radians(self.kind.fall_tilt))
        return has_tipped | (self.trunk_height < self.kind.fall_height * self.height)

    def _draw_commands(self, ids: np.ndarray) -> None:
        """People often ask for one thing at a time, or for nothing, so zeros are drawn often."""
        chances = self.uniform(0, 1, 4, ids)
        kept = (chances[:, :3] > 0.15) & (chances[:, 3:] > 0.08)
        self.command[ids] = self.uniform(-self.command_limits, self.command_limits, 3, ids) * kept
        self.next_command[ids] += self._wait(_SECONDS_PER_COMMAND, ids)

    def _wait(self, seconds: float, ids: np.ndarray) -> np.ndarray:
        """A random number of steps for each of these copies, which averages `seconds`."""
        return self.uniform(0.5, 1.5, (), ids) * seconds / self.dt

    def _clock(self) -> np.ndarray:
        cycles = self.gait.frequency * self.dt * self.steps + self.clock_lead
        return self.gait.clock(cycles, self.command, (self.steps - self.last_move) * self.dt)

    # What it tells others

    def export_metadata(self) -> dict[str, Any]:
        """The joints, gains, scales and observation layout that a controller needs."""
        settings = self.settings
        robot = self.robot
        if self._overrides("make_model"):  # it may have changed the servos
            servos, held = (each.as_in(self.model) for each in (robot.servos, robot.held))
            robot = dataclasses.replace(robot, servos=servos, held=held)
        described = metadata.of_robot(self.model, robot, settings.clip_targets) | {
            "control_period": self.dt,
            "action_scale": self.kind.action_scale,
            "clock_frequency": self.gait.frequency,
            "max_stride": self.gait.max_stride,
            "phase": "starts at 0, and after each step gains 2 pi x control_period x the larger "
            "of clock_frequency and the commanded speed / max_stride",
            "stopping_time": self.kind.stopping_time,
            "command_limits": self.command_limits.tolist(),
            "history": settings.history,
            "observation": metadata.of_observation(len(self.pose), settings.history),
        }
        if settings.randomize is not False:
            described["trained_for"] = self.robot.randomizer.ranges(settings.delay)
        # Only a subclass knows what its own methods do.
        if self._overrides("observe", "apply_actions"):  # the last action is observed too
            del described["observation"]
        if self._overrides("apply_actions"):
            del described["target"], described["torque"], described["action_scale"]
        return described

    def describe(self) -> str:
        """What was found in the robot's file: its mass, height, feet and gains."""
        return metadata.description(self.model, self.robot, self._path.name)

    def gaps(self) -> dict[str, Gap]:
        """The ways in which hardware may differ, for `evaluate --gaps`."""
        return gaps.usual_gaps(self.kind, self.robot, self.settings)

    @property
    def gap_figures(self) -> dict[str, GapFigure]:
        """What `evaluate --gaps` reports of `info`, and the limits that it judges by."""
        return gaps.figures(self.settings.command, self.command_limits)

    def _inheritance(self) -> Inheritance:
        return policy_kwargs.inheritance_of(
            self.robot, self.settings, self._given, self._path, self._inherited
        )

    def _mirror(self) -> Mirror | None:
        if self.settings.command or self._overrides("observe", "apply_actions"):
            return None
        return mirror_of(self.model, self.robot, self.settings, not self._has_own_code())

    def _argument_names(self) -> list[str]:
        return [*super()._argument_names(), *LeggedSettings.declared()]


def _closeness(error: np.ndarray, width: float) -> np.ndarray:
    """1 at no error. A wide bell guides early learning, and a sharp peak rewards precision."""
    return 0.5 * np.exp(-np.square(error / width)) + 0.5 * np.exp(-2 * error / width)
