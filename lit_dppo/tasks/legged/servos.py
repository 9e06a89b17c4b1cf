"""Turns a robot's motors into position servos, and delays what is sent to them."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from lit_dppo.errors import UsageError
from lit_dppo.tasks.legged.anatomy import joint_names
from lit_dppo.tasks.legged.geometry import joint_motors

Gains = float | Sequence[float] | Mapping[str, float]


@dataclasses.dataclass(frozen=True)
class Servos:
    """Some of a robot's motors, with an entry for each in every field."""

    joints: list[str]
    pose: np.ndarray
    kp: np.ndarray
    kd: np.ndarray
    torque_limits: np.ndarray  # (motor, 2)

    @classmethod
    def of(
        cls,
        model: mujoco.MjModel,
        motors: np.ndarray,
        qpos: np.ndarray,
        kp: np.ndarray,
        kd: np.ndarray,
    ) -> "Servos":
        """For these actuators, standing at `qpos`."""
        pose = qpos[model.jnt_qposadr[model.actuator_trnid[motors, 0]]]
        return cls(joint_names(model, motors), pose, kp, kd, torque_limits(model)[motors])

    def install(self, model: mujoco.MjModel) -> None:
        """Make servos of the actuators on these joints, where the model still has them."""
        for motor in joint_motors(model):
            if (joint := model.joint(model.actuator_trnid[motor, 0]).name) in self.joints:
                self._install(model, motor, self.joints.index(joint))

    def as_in(self, model: mujoco.MjModel) -> "Servos":
        """With the gains and the limits that the model now has."""
        driven = joint_motors(model)
        by_joint = dict(zip(joint_names(model, driven), driven, strict=True))
        motors = [by_joint[joint] for joint in self.joints]
        kp = model.actuator_gainprm[motors, 0]
        kd = -model.actuator_biasprm[motors, 2]
        return Servos(self.joints, self.pose, kp, kd, torque_limits(model)[motors])

    def _install(self, model: mujoco.MjModel, motor: int, index: int) -> None:
        model.actuator_forcerange[motor] = self.torque_limits[index]
        model.actuator_forcelimited[motor] = True
        model.actuator_ctrllimited[motor] = False
        model.actuator_gaintype[motor] = mujoco.mjtGain.mjGAIN_FIXED
        model.actuator_biastype[motor] = mujoco.mjtBias.mjBIAS_AFFINE
        model.actuator_gear[motor, 0] = 1
        model.actuator_gainprm[motor, 0] = self.kp[index]
        model.actuator_biasprm[motor, :3] = 0, -self.kp[index], -self.kd[index]


class DelayLine:
    """Keeps each copy's recent controls, and gives those that have reached the motors."""

    def __init__(self, count: int, size: int, substeps: int, longest: int) -> None:
        """`longest` is in physics steps, as each copy's `delay` is."""
        depth = 1 + math.ceil(longest / substeps)
        self.state = np.zeros(count, [("sent", float, (depth, size)), ("delay", int)])
        self._substeps = np.arange(substeps)[:, None]

    def start(self, ids: np.ndarray, controls: np.ndarray, delays: np.ndarray) -> None:
        """As if these copies had always been sent `controls`."""
        self.state["sent"][ids] = controls
        self.state["delay"][ids] = delays

    def send(self, controls: np.ndarray) -> np.ndarray:
        """What the motors get during the next action, by (physics step, copy, motor)."""
        sent = self.state["sent"]
        sent[:, 1:] = sent[:, :-1]
        sent[:, 0] = controls
        ages = -((self._substeps - self.state["delay"]) // len(self._substeps))
        return sent[np.arange(len(sent)), ages]


def torque_limits(model: mujoco.MjModel) -> np.ndarray:
    """Each actuator's lowest and highest torque at its joint, by all of the file's limits."""
    unlimited = np.array([-np.inf, np.inf])
    forces = np.where(model.actuator_forcelimited[:, None], model.actuator_forcerange, unlimited)
    is_motor = model.actuator_biastype == mujoco.mjtBias.mjBIAS_NONE
    is_limited = (is_motor & model.actuator_ctrllimited.astype(bool))[:, None]
    controls = np.sort(model.actuator_ctrlrange * model.actuator_gainprm[:, :1])
    forces = np.where(is_limited, controls, unlimited).clip(forces[:, :1], forces[:, 1:])
    joints = model.actuator_trnid[:, 0]
    own = np.where(model.jnt_actfrclimited[joints, None], model.jnt_actfrcrange[joints], unlimited)
    return np.sort(forces * model.actuator_gear[:, :1]).clip(own[:, :1], own[:, 1:])


def stable_gains(model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """Each actuator's largest kp and kd, above which a PD controller shakes a light link."""
    joints = model.actuator_trnid[:, 0] * (model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT)
    inertias = 1 / model.dof_invweight0[model.jnt_dofadr[joints]]
    period = max(model.opt.timestep, 0.002)
    return 0.2 * inertias / period**2, 0.6 * inertias / period


def chosen_gains(
    name: str, given: Gains | None, model: mujoco.MjModel, motors: np.ndarray, default: np.ndarray
) -> np.ndarray:
    """The user's `kp` or `kd` for these motors. A list is in the order of the file's actuators."""
    if given is None:
        return default
    if isinstance(given, Mapping):
        joints = joint_names(model, motors)
        for unknown in given.keys() - set(joints):
            raise UsageError(f"{name} names {unknown}, but the legs have {', '.join(joints)}")
        return np.array([given.get(joint, own) for joint, own in zip(joints, default, strict=True)])
    if np.size(given) not in (1, len(motors)):
        raise UsageError(f"{name} must be one number, or one for each of {len(motors)} joints")
    return np.broadcast_to(np.array(given, float), len(motors))[motors.argsort().argsort()]
