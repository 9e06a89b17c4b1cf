"""Finds a robot's trunk and legs from its kinematics, never from its joints' names."""

import dataclasses
from collections.abc import Sequence

import mujoco
import numpy as np

from lit_dppo.errors import UsageError, suggestion
from lit_dppo.tasks.legged.geometry import colliding, joint_motors, lowest_point

_PARALLEL = 0.7  # the cosine above which two axes turn a leg in the same plane


@dataclasses.dataclass(frozen=True)
class Leg:
    """A chain of joints from the trunk to a foot."""

    geoms: list[int]  # the foot's colliding shapes
    joints: list[int]  # from the trunk outward, without those that another leg shares
    hip: int | None  # the hip and the ankle are those that turn in the knee's plane
    knee: int
    ankle: int | None

    def top(self, data: mujoco.MjData) -> np.ndarray:
        """Where the thigh begins."""
        return data.xanchor[self.joints[0] if self.hip is None else self.hip]

    def end(self, data: mujoco.MjData) -> np.ndarray:
        """Where the shank ends."""
        if self.ankle is not None:
            return data.xanchor[self.ankle]
        return _furthest(data.geom_xpos[self.geoms], data.xanchor[self.knee])

    def bend(self, data: mujoco.MjData) -> float:
        """The shank's angle from the thigh about the knee's axis. A straight leg has 0."""
        knee = data.xanchor[self.knee]
        return angle_about(data.xaxis[self.knee], knee - self.top(data), self.end(data) - knee)

    def sole(self, model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
        """The centre of the lowest shape, or with an ankle, of all that the foot rests on."""
        bottoms = np.array([lowest_point(model, data, geom) for geom in self.geoms])
        centres = data.geom_xpos[self.geoms]
        if self.ankle is None:
            return centres[bottoms.argmin()]
        resting = centres[bottoms < bottoms.min() + 0.01]
        return (resting.min(axis=0) + resting.max(axis=0)) / 2


def find_trunk(model: mujoco.MjModel, name: str) -> int:
    """Of the free bodies, the one with the most joints. `name` is the file's, for messages."""
    free = model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE]
    if not len(free):
        raise UsageError(f"{name} cannot walk: no body has the <freejoint/> that a trunk needs")
    roots = model.body_rootid[model.jnt_bodyid]
    return int(max(free, key=lambda body: (roots == body).sum()))


def limb_ends(model: mujoco.MjModel, trunk: int) -> list[list[int]]:
    """For each last link of a chain of joints, its colliding geoms."""
    links = [b for b in range(trunk + 1, model.nbody) if model.body_rootid[b] == trunk]
    links = [body for body in links if model.body_jntnum[body]]
    parents = set(model.body_weldid[model.body_parentid[links]].tolist())
    owners = np.where(colliding(model), model.body_weldid[model.geom_bodyid], -1)
    ends = [np.flatnonzero(owners == body).tolist() for body in links if body not in parents]
    return [geoms for geoms in ends if geoms]


def named_feet(model: mujoco.MjModel, name: str, feet: Sequence[str]) -> list[list[int]]:
    """The colliding geoms that each name of a shape or a body stands for."""
    solid = np.flatnonzero(colliding(model)).tolist()
    known: dict[str, list[int]] = {}
    for geom in solid:
        known.setdefault(model.body(model.geom_bodyid[geom]).name, []).append(geom)
    known |= {model.geom(geom).name: [geom] for geom in solid}
    for foot in feet:
        if foot not in known:
            hint = suggestion(foot, known)
            raise UsageError(f"feet names {foot}, but {name} has no such colliding part.{hint}")
    return [known[foot] for foot in feet]


def legs_to(
    model: mujoco.MjModel, data: mujoco.MjData, name: str, trunk: int, feet: list[list[int]]
) -> list[Leg]:
    """The leg of each foot. A joint that moves several feet, such as a waist, is in none."""
    chains = [_joints_above(model, geoms[0], trunk) for geoms in feet]
    uses = np.bincount([joint for chain in chains for joint in chain], minlength=model.njnt)
    chains = [[joint for joint in chain if uses[joint] == 1] for chain in chains]
    if min(map(len, chains)) < 2:
        raise UsageError(f"a leg of {name} has fewer than two joints, so it cannot lift its foot")
    return [_leg(data, geoms, chain) for geoms, chain in zip(feet, chains, strict=True)]


def leg_motors(model: mujoco.MjModel, name: str, legs: list[Leg]) -> list[int]:
    """The actuators of the legs, in the order of their joints."""
    joints = [joint for leg in legs for joint in leg.joints]
    motors = joint_motors(model)
    motors = motors[np.isin(model.actuator_trnid[motors, 0], joints)]
    driven = model.actuator_trnid[motors, 0]
    is_hinge = model.jnt_type[driven] == mujoco.mjtJoint.mjJNT_HINGE
    if len(motors) < 2 * len(legs) or len(set(driven)) < len(driven) or not is_hinge.all():
        raise UsageError(
            f"the legs of {name} have {len(motors)} actuators on {len(joints)} joints. Give each "
            'driven hinge one, at least two a leg: <motor joint="NAME" ctrlrange="-30 30"/>'
        )
    return motors[np.argsort(driven)].tolist()


def angle_about(axis: np.ndarray, start: np.ndarray, end: np.ndarray) -> float:
    """The rotation about a unit axis that brings `start` closest to the direction of `end`."""
    along = (start @ axis) * (end @ axis)
    return float(np.arctan2(axis @ np.cross(start, end), start @ end - along))


def _leg(data: mujoco.MjData, geoms: list[int], joints: list[int]) -> Leg:
    top = data.xanchor[joints[0]]
    toe = _furthest(data.geom_xpos[geoms], data.xanchor[joints[-1]])

    def shorter_lever(joint: int) -> float:
        """The knee is the joint with a long lever on both sides."""
        levers = np.cross(data.xaxis[joint], np.array([top, toe]) - data.xanchor[joint])
        return float(np.linalg.norm(levers, axis=1).min())

    knee = max(joints, key=shorter_lever)
    parallel = [j for j in joints if abs(data.xaxis[j] @ data.xaxis[knee]) > _PARALLEL]
    hip = next((joint for joint in parallel if joint < knee), None)
    ankle = next((joint for joint in parallel if joint > knee), None)
    return Leg(geoms, joints, hip, knee, ankle)


def _furthest(points: np.ndarray, origin: np.ndarray) -> np.ndarray:
    return points[np.linalg.norm(points - origin, axis=1).argmax()]


def _joints_above(model: mujoco.MjModel, geom: int, trunk: int) -> list[int]:
    joints = []
    body = model.geom_bodyid[geom]
    while body > trunk:
        joints += np.flatnonzero(model.jnt_bodyid == body).tolist()
        body = model.body_parentid[body]
    return sorted(joints)
