"""Works out from a model how a legged robot stands: its trunk, feet, leg joints and height."""

import dataclasses
from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from lit_dppo.errors import UsageError
from lit_dppo.tasks.legged.geometry import colliding, geoms_of, joint_ranges, lowest_point, posed
from lit_dppo.tasks.legged.legs import Leg, find_trunk, leg_motors, legs_to, limb_ends, named_feet
from lit_dppo.tasks.legged.poses import Pose, poses_to_try, with_angles, with_bent_knees

_LEVEL = 0.25  # of the standing height: how far the feet may be from one plane
_BALANCE = 0.06  # of the standing height: how far two feet may be from under the weight
_POSE_ADVICE = (
    "Give it a keyframe named home in which it stands with bent legs, or pass `pose`: a "
    "keyframe's name, or an angle for each joint, as a list or by name."
)


@dataclasses.dataclass(frozen=True)
class Stance:
    """How one kind of robot should stand."""

    kind: str
    feet: int
    knee_bend: float  # in a pose that is worked out. A positive one points forward
    sound_bends: tuple[float, float]  # a file's pose is used only with its knees within these


@dataclasses.dataclass(frozen=True)
class Anatomy:
    """What was found in a model about how the robot stands."""

    trunk: int  # a body
    root: tuple[int, int]  # where the free joint begins in qpos and in qvel
    qpos: np.ndarray  # standing on ground at height 0, upright and facing x
    pose_source: str
    height: float  # of the trunk above the ground
    legs: list[Leg]  # left before right, and front before hind
    motors: list[int]  # the legs' actuators, in the order of the actions
    feet: list[int]  # each foot's lowest geom
    foot_bodies: list[int]
    soles: np.ndarray  # (foot, 3): where each sole's centre is when standing
    sole_offsets: np.ndarray  # (foot, 3): that point in its body's frame
    sole_normals: np.ndarray  # (foot, 3): the direction that is up when standing, in that frame
    foot_rises: np.ndarray  # (foot, motor): metres upward per radian, when standing


class _NotStanding(Exception):
    """Why the robot does not stand in one pose. Another pose may be tried."""


def find_anatomy(
    model: mujoco.MjModel,
    name: str,
    stance: Stance,
    pose: Pose | None = None,
    feet: Sequence[str] | None = None,
    joints: Sequence[str] | str | None = None,
    leg_angles: Mapping[str, float] | None = None,
) -> Anatomy:
    """Find how a model stands, or say why not. `name` is the file's, for messages.

    `joints` orders the motors. `leg_angles` are those that a stored policy stands in.
    """
    trunk = find_trunk(model, name)
    poses = poses_to_try(model, name, pose)
    root = model.jnt_qposadr[model.body_jntadr[trunk]]
    for qpos in poses.values():  # only the angles count: a keyframe's height is often wrong
        qpos[root : root + 7] = 0, 0, 0, 1, 0, 0, 0
    legs = _find_legs(model, name, stance, trunk, feet, [*poses.values()])
    motors = _in_order(model, name, leg_motors(model, name, legs), joints)

    likeliest = next(iter(poses.values()))
    is_chosen = pose is not None
    if leg_angles and all(_has_joint(model, joint) for joint in leg_angles):
        poses = {"the policy's pose": with_angles(model, name, likeliest, leg_angles)}
        is_chosen = True
    if not is_chosen:
        bent = with_bent_knees(model, trunk, legs, likeliest, stance.knee_bend)
        poses["a pose with its knees bent"] = bent
    problems = []
    for source, qpos in poses.items():
        try:
            anatomy = _stand(model, trunk, legs, motors, qpos, source)
            if not is_chosen:
                _require_sound(model, anatomy, stance)
            return anatomy
        except _NotStanding as problem:
            problems.append(f"in {source}, {problem}")
    shown = "; ".join(dict.fromkeys([problems[0], problems[-1]]))
    raise UsageError(f"{name} does not stand as a {stance.kind}: {shown}. {_POSE_ADVICE}")


def joint_names(model: mujoco.MjModel, motors: Sequence[int] | np.ndarray) -> list[str]:
    """The name of the joint that each of these actuators drives."""
    return [model.joint(joint).name for joint in model.actuator_trnid[motors, 0]]


def _has_joint(model: mujoco.MjModel, name: str) -> bool:
    return mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_JOINT, name) >= 0


def _find_legs(
    model: mujoco.MjModel,
    name: str,
    stance: Stance,
    trunk: int,
    feet: Sequence[str] | None,
    poses: list[np.ndarray],
) -> list[Leg]:
    """The named ones, or the limbs that reach further down than all others."""
    count = stance.feet
    if feet is not None and len(set(feet)) != count:
        raise UsageError(f"feet must be the names of {count} shapes or bodies; got {feet!r}")
    ends = limb_ends(model, trunk) if feet is None else named_feet(model, name, feet)
    for qpos in poses if len(ends) >= count else []:
        data = posed(model, qpos)
        depths = [-min(lowest_point(model, data, geom) for geom in end) for end in ends]
        lowest = np.argsort(depths)[::-1]
        if len(ends) == count or depths[lowest[count]] < (1 - _LEVEL) * depths[lowest[count - 1]]:
            return legs_to(model, data, name, trunk, [ends[index] for index in lowest[:count]])
    raise UsageError(
        f"{name} is no {stance.kind}: it has {len(ends)} limbs that end in a colliding shape, and "
        f"exactly {count} must reach the ground. Biped-v0 is for two legs, and Quadruped-v0 for "
        "four. If it has the right number, name their shapes or bodies in `feet`."
    )


def _in_order(
    model: mujoco.MjModel, name: str, motors: list[int], joints: Sequence[str] | str | None
) -> list[int]:
    if joints is None:
        return motors
    if joints == "actuators":
        return sorted(motors)
    by_name = dict(zip(joint_names(model, motors), motors, strict=True))
    if sorted(joints) != sorted(by_name):
        raise UsageError(
            f"the policy's joints are {', '.join(joints)}, but the legs of {name} have "
            f"{', '.join(by_name)}. If only their names differ, list this robot's in `joints`, "
            "in the policy's order."
        )
    return [by_name[joint] for joint in joints]


def _stand(
    model: mujoco.MjModel,
    trunk: int,
    legs: list[Leg],
    motors: list[int],
    qpos: np.ndarray,
    source: str,
) -> Anatomy:
    """The anatomy in this pose, whose trunk is at the origin."""
    data = posed(model, qpos)
    own = np.flatnonzero(colliding(model) & geoms_of(model, trunk))
    depths = {geom: -lowest_point(model, data, geom) for geom in own.tolist()}
    legs = _left_to_right(model, data, trunk, legs)
    feet = [max(leg.geoms, key=lambda geom: depths[geom]) for leg in legs]
    height = max(depths[foot] for foot in feet)
    if height <= 0 or min(depths[foot] for foot in feet) < (1 - _LEVEL) * height:
        raise _NotStanding(f"its {len(legs)} feet are not level below the trunk")
    _require_on_its_feet(model, data, legs, depths, height)

    bodies = model.geom_bodyid[feet]
    axes = data.xmat[bodies].reshape(-1, 3, 3)
    soles = np.array([leg.sole(model, data) for leg in legs])
    offsets = np.einsum("fij,fi->fj", axes, soles - data.xpos[bodies])
    dofs = model.jnt_dofadr[model.actuator_trnid[motors, 0]]
    rises = np.array([_rises(model, data, *pair)[dofs] for pair in zip(legs, feet, strict=True)])
    soles[:, 2] += [depths[foot] for foot in feet]
    free = model.body_jntadr[trunk]
    root = int(model.jnt_qposadr[free]), int(model.jnt_dofadr[free])
    qpos[root[0] + 2] = height
    return Anatomy(
        trunk=trunk,
        root=root,
        qpos=qpos,
        pose_source=source,
        height=height,
        legs=legs,
        motors=motors,
        feet=feet,
        foot_bodies=bodies.tolist(),
        soles=soles,
        sole_offsets=offsets,
        sole_normals=axes[:, 2].copy(),
        foot_rises=rises,
    )


def _left_to_right(
    model: mujoco.MjModel, data: mujoco.MjData, trunk: int, legs: list[Leg]
) -> list[Leg]:
    x, y, _ = (np.array([leg.sole(model, data) for leg in legs]) - data.subtree_com[trunk]).T
    corners = (y < 0) + 2 * (x < 0) * (len(legs) > 2)
    if len(set(corners)) < len(legs):
        raise _NotStanding("its feet are not on all sides of it, with x forward and z up")
    return [legs[index] for index in np.argsort(corners)]


def _require_on_its_feet(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    legs: list[Leg],
    depths: dict[int, float],
    height: float,
) -> None:
    lower = [joint for leg in legs for joint in leg.joints if joint >= leg.knee]
    links = model.body_weldid[model.geom_bodyid]
    others = [geom for geom in depths if links[geom] not in model.jnt_bodyid[lower]]
    if any(depths[geom] > 0.9 * height for geom in others):
        raise _NotStanding("it lies on more than its feet")
    for joint in (joint for leg in legs for joint in leg.joints):
        low, high = joint_ranges(model)[joint]
        if not low - 0.01 <= data.qpos[model.jnt_qposadr[joint]] <= high + 0.01:
            raise _NotStanding(f"{model.joint(joint).name} is outside its range")


def _require_sound(model: mujoco.MjModel, anatomy: Anatomy, stance: Stance) -> None:
    """What is asked of a pose that the user has not chosen."""
    data = posed(model, anatomy.qpos)
    least, most = stance.sound_bends
    bends = [abs(leg.bend(data)) for leg in anatomy.legs]
    if min(bends) < least:
        raise _NotStanding("a leg is straight, so it cannot lift its foot")
    hips = [leg.top(data)[2] for leg in anatomy.legs]
    if np.ptp(hips) > _LEVEL * anatomy.height:
        raise _NotStanding("its hips are not level")
    if max(bends) > most or anatomy.height < 0.3 * np.linalg.norm(anatomy.soles, axis=1).max():
        raise _NotStanding("it crouches")
    ahead = data.subtree_com[anatomy.trunk, 0] - anatomy.soles[:, 0].mean()
    if abs(ahead) > _BALANCE * anatomy.height + np.ptp(anatomy.soles[:, 0]) / 4:
        raise _NotStanding("its weight is not over its feet")


def _rises(model: mujoco.MjModel, data: mujoco.MjData, leg: Leg, foot: int) -> np.ndarray:
    """How far each joint raises the ankle, or without one the foot, per radian."""
    point = data.geom_xpos[foot] if leg.ankle is None else leg.end(data)
    jacobian = np.zeros((3, model.nv))
    mujoco.mj_jac(model, data, jacobian, None, point, model.geom_bodyid[foot])
    return jacobian[2]
