"""Works out from a robot's kinematics how its left and right sides correspond."""

import mujoco
import numpy as np

from lit_dppo.envs.mirror import Mirror, Reflection
from lit_dppo.tasks.legged.assembly import Robot
from lit_dppo.tasks.legged.geometry import joint_ranges, posed
from lit_dppo.tasks.legged.settings import LeggedSettings

_TOLERANCE = 0.03  # of the standing height, of a unit axis, or of a gain
_VECTOR = Reflection.of_signs(1, -1, 1)
_ROTATION = Reflection.of_signs(-1, 1, -1)


def mirror_of(
    model: mujoco.MjModel, robot: Robot, settings: LeggedSettings, is_certain: bool
) -> Mirror | None:
    """Of what `LeggedTask.observe` gives, part by part. None if the robot's sides differ."""
    joints = _joint_reflection(model, robot)
    if not joints:
        return None
    command = Reflection.of_signs(1, -1, -1)
    clock = Reflection.of_signs(-1, -1)  # half a cycle later, the other feet lift
    frame = Reflection.joined([_ROTATION, _VECTOR, joints, joints, joints, command, clock])
    feet = Reflection.of_order(np.arange(len(robot.anatomy.feet)) ^ 1)
    critic = [frame, _VECTOR, Reflection.of_signs(1), feet]
    if settings.privileged:
        drawn = Reflection.of_signs(1, 1, 1, 1, 1, *_VECTOR.signs, 1)
        scan = Reflection.of_order(np.arange(9).reshape(3, 3)[:, ::-1])
        critic += [drawn, scan, feet, Reflection.of_signs(-1)]
    policy = Reflection.joined([frame] * (1 + settings.history))
    return Mirror({"policy": policy, "critic": Reflection.joined(critic)}, joints, is_certain)


def _joint_reflection(model: mujoco.MjModel, robot: Robot) -> Reflection | None:
    """Of anything with an entry for each leg motor."""
    anatomy = robot.anatomy
    data = posed(model, anatomy.qpos)
    joints = model.actuator_trnid[anatomy.motors, 0].tolist()
    partners: dict[int, int] = {}
    for left, right in zip(anatomy.legs[::2], anatomy.legs[1::2], strict=True):
        if len(left.joints) != len(right.joints):
            return None
        partners |= dict(zip(left.joints + right.joints, right.joints + left.joints, strict=True))
    others = [partners[joint] for joint in joints]
    if set(others) != set(joints):
        return None
    order = [joints.index(joint) for joint in others]
    alignments = (data.xaxis[joints] * _ROTATION.signs * data.xaxis[others]).sum(axis=1)
    signs = np.sign(alignments)
    reaches = (joint_ranges(model)[joints] - robot.servos.pose[:, None]).clip(-0.5, 0.5)
    mismatches = [
        np.abs(alignments) - 1,
        (anatomy.soles[::2] * _VECTOR.signs - anatomy.soles[1::2]) / anatomy.height,
        data.subtree_com[anatomy.trunk, 1] / anatomy.height,
        (reaches - np.sort(signs[:, None] * reaches[order])) / 3,
    ]
    servos = robot.servos
    strengths = np.abs(servos.torque_limits).max(axis=1).clip(max=1e9)
    mismatches += [(own - own[order]) / (own + 1e-9) for own in (servos.kp, servos.kd, strengths)]
    if max(np.abs(mismatch).max() for mismatch in mismatches) > _TOLERANCE:
        return None
    return Reflection(order, signs.astype(int).tolist())
