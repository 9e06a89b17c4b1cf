"""The poses in which a robot might stand: the user's, the file's, and one that is worked out."""

from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from lit_dppo.errors import UsageError, suggestion
from lit_dppo.tasks.legged.geometry import joint_ranges, posed
from lit_dppo.tasks.legged.legs import Leg, angle_about

Pose = str | Mapping[str, float] | Sequence[float]
_MARGIN = 0.15  # radians that a bent joint keeps from its limits
_CLEARLY_BENT = 0.5  # a knee that the file bends further keeps its direction


def poses_to_try(model: mujoco.MjModel, name: str, pose: Pose | None) -> dict[str, np.ndarray]:
    """Each one's qpos by where it comes from, the likeliest first."""
    keys = {model.key(key).name or str(key): model.key_qpos[key] for key in range(model.nkey)}
    if pose is None:
        order = sorted(keys, key=lambda key: not key.lower().startswith(("home", "stand")))
        poses = {f"the keyframe {key}": keys[key].copy() for key in order}
        return poses | {"its default pose": model.qpos0.copy()}
    if isinstance(pose, str):
        if pose not in keys:
            raise UsageError(f"pose is {pose}, which is no keyframe of {name}: {[*keys]}")
        return {f"the keyframe {pose}": keys[pose].copy()}
    return {"the given pose": with_angles(model, name, model.qpos0, pose)}


def with_angles(
    model: mujoco.MjModel,
    name: str,
    qpos: np.ndarray,
    angles: Mapping[str, float] | Sequence[float],
) -> np.ndarray:
    """A copy of `qpos` with an angle for every joint, or for those that are named."""
    joints = np.flatnonzero(model.jnt_type >= int(mujoco.mjtJoint.mjJNT_SLIDE))  # and hinges
    addresses = {model.joint(joint).name: model.jnt_qposadr[joint] for joint in joints}
    if not isinstance(angles, Mapping):
        if np.shape(angles) != (len(joints),):
            raise UsageError(
                f"pose must have {len(joints)} angles, for {[*addresses]}; got {angles}"
            )
        angles = dict(zip(addresses, angles, strict=True))
    qpos = qpos.copy()
    for joint, angle in angles.items():
        if str(joint) not in addresses:
            hint = suggestion(str(joint), addresses)
            raise UsageError(f"pose names {joint}, which is no joint of {name}.{hint}")
        qpos[addresses[str(joint)]] = angle
    return qpos


def with_bent_knees(
    model: mujoco.MjModel, trunk: int, legs: list[Leg], qpos: np.ndarray, bend: float
) -> np.ndarray:
    """A pose with flat feet under the centre of mass. Joints outside the legs keep `qpos`.

    `bend` is each knee's angle. Where the limits leave a choice, a positive one points forward.
    """
    rest = qpos.copy()
    for leg in legs:
        addresses = model.jnt_qposadr[leg.joints]
        rest[addresses] = model.qpos0[addresses].clip(*joint_ranges(model)[leg.joints].T)
    lean = 0.0
    for _ in range(6):
        qpos = rest.copy()
        for leg in legs:
            _bend(model, qpos, leg, bend, lean)
        data = posed(model, qpos)
        feet = np.mean([leg.sole(model, data) for leg in legs], axis=0)
        ahead, _, above = data.subtree_com[trunk] - feet
        lean += np.arctan2(ahead, abs(above))
    return qpos


def _bend(model: mujoco.MjModel, qpos: np.ndarray, leg: Leg, bend: float, lean: float) -> None:
    """Bend the knee, swing the leg to `lean` radians ahead of straight down, and level the foot."""
    data = posed(model, qpos)
    now = leg.bend(data)
    bend = np.copysign(bend, now if abs(now) > _CLEARLY_BENT else bend * data.xaxis[leg.knee, 1])
    turns = [_allowed_turn(model, qpos, leg.knee, target - now) for target in (bend, -bend)]
    turn = turns[0] if abs(now + turns[0] - bend) <= abs(now + turns[1] + bend) + 0.2 else turns[1]
    qpos[model.jnt_qposadr[leg.knee]] += turn
    foot_rotation = turn * data.xaxis[leg.knee]
    if leg.hip is not None:
        data = posed(model, qpos)
        down = np.array([np.sin(lean), 0, -np.cos(lean)])
        turn = angle_about(data.xaxis[leg.hip], leg.end(data) - leg.top(data), down)
        turn = _allowed_turn(model, qpos, leg.hip, turn)
        qpos[model.jnt_qposadr[leg.hip]] += turn
        foot_rotation += turn * data.xaxis[leg.hip]
    if leg.ankle is not None:
        turn = -foot_rotation @ data.xaxis[leg.ankle]
        qpos[model.jnt_qposadr[leg.ankle]] += _allowed_turn(model, qpos, leg.ankle, turn)


def _allowed_turn(model: mujoco.MjModel, qpos: np.ndarray, joint: int, turn: float) -> float:
    angle = qpos[model.jnt_qposadr[joint]]
    low, high = joint_ranges(model)[joint]
    margin = min(_MARGIN, (high - low) / 4)
    return float(np.clip(angle + turn, low + margin, high - margin) - angle)
