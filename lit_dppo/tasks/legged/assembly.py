"""Builds a legged task's model from the robot's file and the task's settings."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path

import mujoco
import numpy as np

from lit_dppo.errors import UsageError
from lit_dppo.tasks.legged import training_physics
from lit_dppo.tasks.legged.anatomy import Anatomy, find_anatomy
from lit_dppo.tasks.legged.geometry import joint_motors
from lit_dppo.tasks.legged.ground import Ground
from lit_dppo.tasks.legged.kind import CONTROL_PERIOD, Kind
from lit_dppo.tasks.legged.randomization import Randomizer, change_physics
from lit_dppo.tasks.legged.robot import explaining_mujoco, read_robot
from lit_dppo.tasks.legged.servos import Servos, chosen_gains
from lit_dppo.tasks.legged.settings import LeggedSettings
from lit_dppo.tasks.legged.terrain import Terrain
from lit_dppo.tasks.task import MujocoTask


@dataclasses.dataclass(frozen=True)
class Robot:
    """What a task knows about its model."""

    anatomy: Anatomy
    height: float
    mass: float
    servos: Servos  # of the legs, in the order of the actions
    held: Servos  # of the other joints, such as an arm's, which stay in the standing pose
    rest: np.ndarray  # the controls with which it stands
    frame_skip: int
    ground: Ground
    terrain: Terrain | None
    randomizer: Randomizer

    @property
    def is_level(self) -> bool:
        """Whether it has nothing to step onto."""
        return self.ground.is_level and not self.terrain

    @property
    def is_plane(self) -> bool:
        """Whether the ground is as high everywhere."""
        return self.ground.is_plane and not self.terrain

    def heights(self, points: np.ndarray) -> np.ndarray:
        """Of the ground beneath points that are given by (copy, point, axis)."""
        heights = self.ground.heights(points)
        if self.terrain:
            return np.maximum(heights, self.terrain.heights(points[..., 0]))
        return heights


def assemble(
    task: MujocoTask,
    path: Path,
    kind: Kind,
    settings: LeggedSettings,
    edit: Callable[[mujoco.MjSpec], None],
    leg_angles: Mapping[str, float],
) -> tuple[mujoco.MjModel, Robot]:
    """Outside training, the model keeps the file's own physics."""
    is_simplified = task.training and not settings.full_physics
    spec = read_robot(path, visuals=not is_simplified)
    edit(spec)
    with explaining_mujoco(path):
        # A copy, because in MuJoCo 3.3 a spec loses the masses of the shapes that it discards.
        model = spec.copy().compile()
    anatomy = find_anatomy(
        model,
        path.name,
        kind.stance,
        settings.pose,
        settings.feet,
        settings.joints,
        leg_angles,
    )
    height = settings.height or anatomy.height
    _require_metres(settings, anatomy.height)
    mass = float(model.body_subtreemass[anatomy.trunk])
    servos, held = _choose_servos(model, anatomy, kind, settings, mass * 9.81 * height)
    ground = Ground(model, anatomy.trunk, anatomy.height)
    terrain = None
    if settings.terrain != "flat":
        step = kind.tallest_step * height
        hardest = {"slope": kind.steepest_slope, "bumps": 0.75 * step, "stairs": step}
        only = None if settings.terrain == "rough" else settings.terrain
        terrain = Terrain(spec, task, anatomy, ground.floor, hardest, only)
        model = spec.copy().compile()
        terrain.attach(model, anatomy.trunk)

    if is_simplified and kind.welds:
        fixed = training_physics.joints_to_weld(model, anatomy, held.joints)
        pose = _angles_by_name(model, anatomy, without=fixed)
        model = training_physics.welded(spec, model, anatomy.qpos, fixed)
        anatomy = find_anatomy(model, path.name, kind.stance, pose, settings.feet, servos.joints)
    servos.install(model)
    held.install(model)
    rest = np.zeros(model.nu)
    driven = joint_motors(model)
    rest[driven] = anatomy.qpos[model.jnt_qposadr[model.actuator_trnid[driven, 0]]]
    if settings.physics:
        change_physics(model, anatomy, settings.physics)
    held_physics = settings.physics.keys() & {"friction", "damping", "joint_friction"}
    draws = [name for name in settings.draws if name not in held_physics]
    randomizer = Randomizer(model, anatomy, draws)

    period = max(1, round(CONTROL_PERIOD / model.opt.timestep)) * model.opt.timestep
    if task.training:
        training_physics.lengthen_steps(model, anatomy)
    if is_simplified:
        training_physics.keep_only_foot_contacts(model, anatomy)
    frame_skip = max(1, round(period / model.opt.timestep))
    if task.training:
        model.opt.timestep = period / frame_skip
    if task.training or settings.physics:
        mujoco.mj_setConst(model, mujoco.MjData(model))
    parts = servos, held, rest, frame_skip, ground, terrain, randomizer
    return model, Robot(anatomy, height, mass, *parts)


def _require_metres(settings: LeggedSettings, height: float) -> None:
    """Centimetres would otherwise give a task that nothing can learn."""
    sizes = {"height": (settings.height or 0) / 10}
    if isinstance(settings.terrain, Mapping):
        sizes |= {name: size for name, size in settings.terrain.items() if name != "slope"}
    for name in (name for name, size in sizes.items() if size > height):
        raise UsageError(f"{name} is in metres, and this robot stands only {height:.2f} m high")


def _choose_servos(
    model: mujoco.MjModel,
    anatomy: Anatomy,
    kind: Kind,
    settings: LeggedSettings,
    weight_torque: float,
) -> tuple[Servos, Servos]:
    """Those of the legs, and the others."""
    legs = np.array(anatomy.motors)
    kp = kind.kp(model, anatomy, weight_torque)
    kp[legs] = chosen_gains("kp", settings.kp, model, legs, kp[legs])
    kd = kind.kd(model, kp)
    kd[legs] = chosen_gains("kd", settings.kd, model, legs, kd[legs])
    others = np.setdiff1d(joint_motors(model), legs)
    return (
        Servos.of(model, legs, anatomy.qpos, kp[legs], kd[legs]),
        Servos.of(model, others, anatomy.qpos, kp[others], kd[others]),
    )


def _angles_by_name(
    model: mujoco.MjModel, anatomy: Anatomy, without: list[str]
) -> Mapping[str, float]:
    joints = map(model.joint, np.flatnonzero(model.jnt_type >= int(mujoco.mjtJoint.mjJNT_SLIDE)))
    return {j.name: anatomy.qpos[j.qposadr[0]] for j in joints if j.name not in without}
