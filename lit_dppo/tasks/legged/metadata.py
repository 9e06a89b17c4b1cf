"""What a legged task tells a robot's controller, and the user."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from lit_dppo.tasks.legged.assembly import Robot
from lit_dppo.tasks.legged.geometry import joint_ranges
from lit_dppo.tasks.legged.kind import STILL
from lit_dppo.tasks.legged.servos import Servos

_NO_LIMIT = 1e9  # JSON has no infinity


def of_robot(model: mujoco.MjModel, robot: Robot, clips_targets: bool) -> dict[str, Any]:
    """The joints and their servos."""
    joints = model.actuator_trnid[robot.anatomy.motors, 0]
    target = "standing_pose + action_scale x action"
    return _of_servos(robot.servos) | {
        "joint_ranges": joint_ranges(model)[joints].clip(-_NO_LIMIT, _NO_LIMIT).tolist(),
        "joint_damping": model.dof_damping[model.jnt_dofadr[joints]].tolist(),
        "held": _of_servos(robot.held),
        "standing_height": robot.anatomy.height,
        "target": f"{target}, clipped to joint_ranges" if clips_targets else target,
        "torque": "kp x (target - angle) - kd x speed, clipped to torque_limits",
        "warnings": warnings(robot),
    }


def of_observation(size: int, history: int) -> list[dict[str, object]]:
    """The parts that the actor reads, for `size` leg joints."""
    parts = [
        ("gyro", 3, "the trunk's angular velocity in its own frame, in rad/s"),
        ("gravity", 3, "the unit vector that points down, in the trunk's frame"),
        ("joint_angles", size, "angle - standing_pose, in rad"),
        ("joint_speeds", size, "in rad/s"),
        ("last_action", size, "the policy's previous output; zeros at first"),
        ("command", 3, "forward m/s, left m/s, and turning left rad/s"),
        (
            "clock",
            2,
            f"sin and cos of the phase; zeros when no entry of the command is over {STILL}, unless "
            "one was less than stopping_time seconds ago",
        ),
    ]
    if history:
        frame = sum(length for _, length, _ in parts)
        meaning = f"the parts above, of the {history} steps before, the latest first"
        parts.append(("history", history * frame, f"{meaning}; at first, copies of the present"))
    starts = np.cumsum([0, *(length for _, length, _ in parts)]).tolist()
    return [
        {"name": name, "start": start, "size": length, "meaning": meaning}
        for start, (name, length, meaning) in zip(starts, parts, strict=False)
    ]


def description(model: mujoco.MjModel, robot: Robot, name: str) -> str:
    """What was found in the file of that name."""
    anatomy = robot.anatomy
    servos = robot.servos
    feet = [model.geom(g).name or model.body(model.geom_bodyid[g]).name for g in anatomy.feet]
    sentences = [
        f"{name}: {robot.mass:.1f} kg and {len(servos.joints)} leg motors.",
        f"It stands {robot.height:.2f} m high in {anatomy.pose_source},",
        f"on the feet {', '.join(feet)}.",
        f"The servos have kp {_span(servos.kp)} and kd {_span(servos.kd)}.",
    ]
    if robot.held.joints:
        sentences.append(f"Its {len(robot.held.joints)} other motors hold that pose.")
    return " ".join(sentences + [f"Warning: {warning}" for warning in warnings(robot)])


def warnings(robot: Robot) -> list[str]:
    """What the file leaves open that matters on hardware."""
    servos = robot.servos
    is_unlimited = np.abs(servos.torque_limits).max(axis=1) >= _NO_LIMIT
    if not is_unlimited.any():
        return []
    joints = ", ".join(np.array(servos.joints)[is_unlimited])
    return [
        f"the file gives no torque limit for {joints}, so the policy may use more than real "
        "motors have. Give each a forcerange."
    ]


def _of_servos(servos: Servos) -> dict[str, Any]:
    return {
        "joints": servos.joints,
        "standing_pose": servos.pose.tolist(),
        "kp": servos.kp.tolist(),
        "kd": servos.kd.tolist(),
        "torque_limits": servos.torque_limits.clip(-_NO_LIMIT, _NO_LIMIT).tolist(),
    }


def _span(values: Sequence[float] | np.ndarray) -> str:
    if min(values) == max(values):
        return f"{min(values):.3g}"
    return f"{min(values):.3g} to {max(values):.3g}"
