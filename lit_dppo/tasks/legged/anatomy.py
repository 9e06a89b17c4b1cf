"""Works out from a model how a quadruped stands: its trunk, feet, leg joints and height."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import mujoco
import numpy as np

from lit_dppo.errors import UsageError, suggestion

Pose = str | Mapping[str, float] | Sequence[float]
_LEVEL = 0.25  # of the standing height: how far the four feet may be from one plane
_ABOVE = 100.0  # metres, from where the floor is looked for
_POSE_ADVICE = (
    "Give it a keyframe named home in which it stands with bent legs, or pass `pose`: a "
    "keyframe's name, or an angle for each joint, as a list or by name."
)


@dataclasses.dataclass(frozen=True)
class Anatomy:
    """What was found in a model about how the robot stands."""

    trunk: int  # a body
    root: tuple[int, int]  # where the free joint begins in qpos and in qvel
    qpos: np.ndarray  # standing on the floor, upright and facing x
    pose_source: str
    feet: list[int]  # geoms: front left, front right, hind left, hind right
    motors: list[int]  # the legs' actuators, in the file's order
    height: float  # of the trunk above the floor
    floor_height: float
    foot_heights: np.ndarray  # of the feet's centres when they touch the floor
    foot_rises: np.ndarray  # (foot, motor): metres upward per radian, when standing


class _NotStanding(Exception):
    """Why the robot does not stand in one pose. Another pose may be tried."""


def find_anatomy(
    model: mujoco.MjModel, name: str, pose: Pose | None, feet: Sequence[str] | None
) -> Anatomy:
    """Find how a model with a floor stands, or say why not. `name` is the file's, for messages."""
    trunk = find_trunk(model, name)
    ends = _named_feet(model, name, feet) if feet is not None else _limb_ends(model, trunk)
    if len(ends) < 4:
        raise UsageError(
            f"{name} is no quadruped: it has {len(ends)} limbs that end in a colliding shape, and "
            "four are needed. If it has four legs, name their shapes or bodies in `feet`."
        )
    problems = []
    for source, qpos in _poses(model, name, pose):
        try:
            return _stand(model, name, trunk, ends, qpos, source)
        except _NotStanding as problem:
            problems.append(f"in {source}, {problem}")
    advice = _POSE_ADVICE
    if len(ends) > 4:
        advice += " If it has other limbs, name the four `feet`."
    raise UsageError(f"{name} does not stand as a quadruped: {'; '.join(problems[:2])}. {advice}")


def find_trunk(model: mujoco.MjModel, name: str) -> int:
    """Of the free bodies, the one with the most joints."""
    free = model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]
    if not len(free):
        raise UsageError(f"{name} is no quadruped: no body has the <freejoint/> that a trunk needs")
    roots = model.body_rootid[model.jnt_bodyid]
    return int(max(free, key=lambda body: (roots == body).sum()))


def colliding(model: mujoco.MjModel) -> np.ndarray:
    """For each geom, whether it takes part in contacts."""
    paired = np.isin(np.arange(model.ngeom), [*model.pair_geom1, *model.pair_geom2])
    return ((model.geom_contype | model.geom_conaffinity) > 0) | paired


def find_floor(model: mujoco.MjModel) -> int | None:
    """The highest level plane or box that is fixed under the origin."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    fixed = colliding(model) & (model.body_weldid[model.geom_bodyid] == 0)
    distances = {geom: _drop_to(model, data, geom) for geom in np.flatnonzero(fixed).tolist()}
    below = [geom for geom, distance in distances.items() if distance >= 0]
    return min(below, key=lambda geom: distances[geom], default=None)


def _drop_to(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> float:
    """The distance down to that geom from high above the origin, or -1 if the ray misses it."""
    start = np.array([0, 0, _ABOVE])
    down = np.array([0, 0, -1.0])
    if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_HFIELD:
        return mujoco.mj_rayHfield(model, data, geom, start, down)
    if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH:
        return mujoco.mj_rayMesh(model, data, geom, start, down)
    place = data.geom_xpos[geom], data.geom_xmat[geom], model.geom_size[geom]
    return mujoco.mju_rayGeom(*place, start, down, model.geom_type[geom])


def _limb_ends(model: mujoco.MjModel, trunk: int) -> list[list[int]]:
    """For each last link of a chain of joints, its colliding geoms."""
    links = [b for b in range(trunk + 1, model.nbody) if model.body_rootid[b] == trunk]
    links = [body for body in links if model.body_jntnum[body]]
    parents = set(model.body_weldid[model.body_parentid[links]].tolist())
    owners = np.where(colliding(model), model.body_weldid[model.geom_bodyid], -1)
    ends = [np.flatnonzero(owners == body).tolist() for body in links if body not in parents]
    return [geoms for geoms in ends if geoms]


def _named_feet(model: mujoco.MjModel, name: str, feet: Sequence[str]) -> list[list[int]]:
    if isinstance(feet, str) or not isinstance(feet, Sequence) or len(set(map(str, feet))) != 4:
        raise UsageError(f"feet must be the names of four shapes or bodies; got {feet!r}")
    known: dict[str, list[int]] = {}
    for geom in np.flatnonzero(colliding(model)).tolist():
        known.setdefault(model.body(model.geom_bodyid[geom]).name, []).append(geom)
    known |= {model.geom(geom).name: [geom] for geom in np.flatnonzero(colliding(model)).tolist()}
    for foot in feet:
        if foot not in known:
            hint = suggestion(str(foot), known)
            raise UsageError(f"feet names {foot}, but {name} has no such colliding part.{hint}")
    return [known[foot] for foot in feet]


def _poses(model: mujoco.MjModel, name: str, pose: Pose | None) -> Iterator[tuple[str, np.ndarray]]:
    """The poses to try, the likeliest first."""
    keys = {model.key(key).name or str(key): model.key_qpos[key] for key in range(model.nkey)}
    if pose is None:
        for key in sorted(keys, key=lambda key: not key.lower().startswith(("home", "stand"))):
            yield f"the keyframe {key}", keys[key].copy()
        yield "its default pose", model.qpos0.copy()
    elif isinstance(pose, str):
        if pose not in keys:
            raise UsageError(f"pose is {pose}, which is no keyframe of {name}: {[*keys]}")
        yield f"the keyframe {pose}", keys[pose].copy()
    else:
        yield "the given pose", _qpos_of(model, name, pose)


def _qpos_of(
    model: mujoco.MjModel, name: str, pose: Mapping[str, float] | Sequence[float]
) -> np.ndarray:
    joints = np.flatnonzero(model.jnt_type >= int(mujoco.mjtJoint.mjJNT_SLIDE))  # and hinges
    addresses = {
        model.joint(joint).name or str(joint): model.jnt_qposadr[joint] for joint in joints
    }
    if not isinstance(pose, Mapping):
        if np.shape(pose) != (len(joints),):
            raise UsageError(f"pose must have {len(joints)} angles, for {[*addresses]}; got {pose}")
        pose = dict(zip(addresses, pose, strict=True))
    qpos = model.qpos0.copy()
    for joint, angle in pose.items():
        if str(joint) not in addresses:
            hint = suggestion(str(joint), addresses)
            raise UsageError(f"pose names {joint}, which is no joint of {name}.{hint}")
        qpos[addresses[str(joint)]] = angle
    return qpos


def _stand(
    model: mujoco.MjModel,
    name: str,
    trunk: int,
    ends: list[list[int]],
    qpos: np.ndarray,
    source: str,
) -> Anatomy:
    """The anatomy in this pose. Only its joint angles count: a keyframe's height is often wrong."""
    joint = model.body_jntadr[trunk]
    first = model.jnt_qposadr[joint]
    data = mujoco.MjData(model)
    qpos[first : first + 7] = 0, 0, 0, 1, 0, 0, 0
    data.qpos[:] = qpos
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    own = np.flatnonzero(colliding(model) & (model.body_rootid[model.geom_bodyid] == trunk))
    depths = {geom: -_lowest_point(model, data, geom) for geom in own.tolist()}
    tips = [max(end, key=lambda geom: depths[geom]) for end in ends]
    tips.sort(key=lambda geom: -depths[geom])
    feet = tips[:4]
    height = depths[tips[0]]
    if height <= 0 or depths[feet[-1]] < (1 - _LEVEL) * height:
        raise _NotStanding("four feet are not level below the trunk")
    if len(tips) > 4 and depths[tips[4]] >= (1 - _LEVEL) * height:
        raise _NotStanding("more than four limbs reach the ground")
    legs = {foot: _joints_above(model, foot, trunk) for foot in feet}
    _require_upright(model, data, legs, depths, height)
    motors = _motors(model, name, {joint for joints in legs.values() for joint in joints})

    places = data.geom_xpos[feet, :2] - data.subtree_com[trunk, :2]
    corners = (2 * (places[:, 0] < 0) + (places[:, 1] < 0)).tolist()
    if len(set(corners)) < 4:
        raise _NotStanding("the feet are not at four corners around it, with x forward and z up")
    feet = [feet[corners.index(corner)] for corner in range(4)]
    floor_height = _ABOVE - _drop_to(model, data, find_floor(model) or 0)
    qpos[first + 2] = floor_height + height
    foot_heights = floor_height + data.geom_xpos[feet, 2] + [depths[foot] for foot in feet]
    dofs = model.jnt_dofadr[model.actuator_trnid[motors, 0]]
    rises = np.array([_jacobian(model, data, foot)[2, dofs] for foot in feet])
    root = int(first), int(model.jnt_dofadr[joint])
    return Anatomy(
        trunk, root, qpos, source, feet, motors, height, floor_height, foot_heights, rises
    )


def _require_upright(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    legs: dict[int, list[int]],
    depths: dict[int, float],
    height: float,
) -> None:
    shanks = model.body_weldid[model.geom_bodyid[[*legs]]]
    others = [g for g in depths if model.body_weldid[model.geom_bodyid[g]] not in shanks]
    if any(depths[geom] > 0.9 * height for geom in others):
        raise _NotStanding("it lies on more than its feet")
    for foot, joints in legs.items():
        for joint in joints:
            angle = data.qpos[model.jnt_qposadr[joint]]
            low, high = model.jnt_range[joint]
            if model.jnt_limited[joint] and not low - 0.01 <= angle <= high + 0.01:
                raise _NotStanding(f"{model.joint(joint).name or 'a joint'} is outside its range")
        jacobian = _jacobian(model, data, foot)
        reach = np.linalg.svd(jacobian[:, model.jnt_dofadr[joints]], compute_uv=False)
        if len(joints) < 2 or reach[min(2, len(reach) - 1)] < 0.03 * height:
            raise _NotStanding("a leg is straight, so it cannot lift its foot")


def _jacobian(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> np.ndarray:
    jacobian = np.zeros((3, model.nv))
    mujoco.mj_jacGeom(model, data, jacobian, None, geom)
    return jacobian


def _lowest_point(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> float:
    up = data.geom_xmat[geom, 6:]
    size = model.geom_size[geom]
    kinds = mujoco.mjtGeom
    match kinds(model.geom_type[geom]):
        case kinds.mjGEOM_SPHERE:
            depth = size[0]
        case kinds.mjGEOM_CAPSULE:
            depth = size[0] + size[1] * abs(up[2])
        case kinds.mjGEOM_CYLINDER:
            depth = size[0] * np.hypot(*up[:2]) + size[1] * abs(up[2])
        case kinds.mjGEOM_ELLIPSOID:
            depth = np.linalg.norm(size * up)
        case kinds.mjGEOM_BOX:
            depth = size @ np.abs(up)
        case _:
            mesh = model.mesh(model.geom_dataid[geom])
            depth = -(model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]] @ up).min()
    return float(data.geom_xpos[geom, 2] - depth)


def _joints_above(model: mujoco.MjModel, geom: int, trunk: int) -> list[int]:
    joints = []
    body = model.geom_bodyid[geom]
    while body > trunk:
        joints += np.flatnonzero(model.jnt_bodyid == body).tolist()
        body = model.body_parentid[body]
    return joints


def _motors(model: mujoco.MjModel, name: str, joints: set[int]) -> list[int]:
    drives_joint = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT
    motors = np.flatnonzero(drives_joint & np.isin(model.actuator_trnid[:, 0], [*joints]))
    driven = model.actuator_trnid[motors, 0]
    is_hinge = model.jnt_type[driven] == mujoco.mjtJoint.mjJNT_HINGE
    if len(motors) < 8 or len(set(driven)) < len(driven) or not is_hinge.all():
        raise UsageError(
            f"the legs of {name} have {len(motors)} actuators on {len(joints)} joints. Give each "
            'driven hinge one, at least two a leg: <motor joint="NAME" ctrlrange="-30 30"/>'
        )
    return motors.tolist()
