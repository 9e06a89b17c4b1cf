"""Turns a quadruped's MJCF into a model to walk with: a floor, a camera, and servos."""

import copy
import functools
from pathlib import Path

import mujoco
import numpy as np

from lit_dppo.errors import UsageError, require_path
from lit_dppo.tasks.legged.anatomy import Anatomy, colliding, find_floor, find_trunk

OWN_ROBOT = Path(__file__).parent.with_name("quadruped.xml")
TRAINING_TIMESTEP = 0.005
_LEAST_ARMATURE = 0.01  # keeps light links stable at that timestep


def load_robot(path: Path, visuals: bool) -> mujoco.MjModel:
    """A new copy of the robot's model, with a floor. The file is compiled only once."""
    require_path(path)
    return copy.copy(_compiled(path.absolute(), path.stat().st_mtime_ns, visuals))


@functools.lru_cache(maxsize=2)
def _compiled(path: Path, modified: int, visuals: bool) -> mujoco.MjModel:
    """`modified` is only part of the cache's key, so that an edited file is read again."""
    try:
        spec = mujoco.MjSpec.from_file(str(path))
        if not visuals:
            spec.compiler.discardvisual = True
        bare = spec.compile()
    except ValueError as error:
        raise UsageError(f"MuJoCo cannot load {path}: {' '.join(str(error).split())}") from None
    trunk = find_trunk(bare, path.name)
    if find_floor(bare) is None:
        _add_floor(spec, bare)
    if visuals and not any(camera.name == "track" for camera in spec.cameras):
        _add_camera(spec, bare, trunk)
    return spec.compile()


def _add_floor(spec: mujoco.MjSpec, bare: mujoco.MjModel) -> None:
    spec.add_texture(
        name="lit_dppo_floor",
        type=mujoco.mjtTexture.mjTEXTURE_2D,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_CHECKER,
        width=64,
        height=64,
        rgb1=[0.42, 0.47, 0.53],
        rgb2=[0.34, 0.39, 0.45],
    )
    material = spec.add_material(name="lit_dppo_floor", texrepeat=[2, 2], texuniform=True)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "lit_dppo_floor"
    material.rgba = [1, 1, 1, 1]
    material.reflectance = 0
    # Without the file's defaults, which are meant for the robot's shapes.
    plain = mujoco.MjSpec().default.geom
    floor = spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 0.05])
    for name in ("condim", "friction", "solref", "solimp", "priority", "margin", "group", "rgba"):
        setattr(floor, name, getattr(plain, name))
    floor.material = "lit_dppo_floor"
    all_bits = int(np.bitwise_or.reduce(bare.geom_contype | bare.geom_conaffinity, initial=1))
    floor.contype = all_bits
    floor.conaffinity = all_bits
    spec.visual.headlight.ambient = [0.4, 0.4, 0.4]


def _add_camera(spec: mujoco.MjSpec, bare: mujoco.MjModel, trunk: int) -> None:
    """A camera that follows the robot from its right, and a light that follows for shadows."""
    data = mujoco.MjData(bare)
    mujoco.mj_kinematics(bare, data)
    offsets = data.geom_xpos[bare.body_rootid[bare.geom_bodyid] == trunk] - data.xpos[trunk]
    size = np.linalg.norm(offsets, axis=1).max()
    body = spec.bodies[trunk]
    follow = mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM
    place = size * np.array([1.0, -2.4, 0.6])
    body.add_camera(name="track", mode=follow, pos=place, xyaxes=[2.4, 1.0, 0, -0.12, 0.29, 1])
    if not bare.nlight:
        body.add_light(mode=follow, pos=[0, 0, 8 * size], dir=[0, 0, -1], diffuse=[0.5, 0.5, 0.5])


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


def make_servos(model: mujoco.MjModel, motors: np.ndarray, kp: np.ndarray, kd: np.ndarray) -> None:
    """Turn these actuators into position servos, within their torque limits."""
    model.actuator_forcerange[motors] = torque_limits(model)[motors]
    model.actuator_forcelimited[motors] = True
    model.actuator_ctrllimited[motors] = False
    model.actuator_gaintype[motors] = mujoco.mjtGain.mjGAIN_FIXED
    model.actuator_biastype[motors] = mujoco.mjtBias.mjBIAS_AFFINE
    model.actuator_gear[motors, 0] = 1
    model.actuator_gainprm[motors, 0] = kp
    model.actuator_biasprm[motors, :3] = np.column_stack([0 * kp, -kp, -kd])


def simplify(model: mujoco.MjModel, anatomy: Anatomy) -> None:
    """For training: longer steps, no sensors, and only the lower legs collide, with the ground.

    The friction cone stays the file's. A policy learns to use the slip of a softer one.
    """
    option = model.opt
    disabled = mujoco.mjtDisableBit
    option.timestep = max(option.timestep, TRAINING_TIMESTEP)
    option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    option.tolerance = 1e-4
    option.ls_tolerance = 0.1
    option.disableflags |= int(disabled.mjDSBL_SENSOR) | int(getattr(disabled, "mjDSBL_ISLAND", 0))
    model.vis.global_.bvactive = 0
    legs = model.jnt_dofadr[model.actuator_trnid[anatomy.motors, 0]]
    model.dof_armature[legs] = np.maximum(model.dof_armature[legs], _LEAST_ARMATURE)

    links = model.body_weldid[model.geom_bodyid]
    solid = colliding(model)
    is_robot = model.body_rootid[model.geom_bodyid] == anatomy.trunk
    is_shank = solid & np.isin(links, links[anatomy.feet])
    model.geom_contype[:] = solid & ~is_robot
    model.geom_conaffinity[:] = is_shank | (solid & ~is_robot)
    for name in ("contype", "conaffinity"):  # each body holds the union of its geoms'
        unions = getattr(model, f"body_{name}")
        unions[:] = 0
        np.bitwise_or.at(unions, model.geom_bodyid, getattr(model, f"geom_{name}"))
    mujoco.mj_setConst(model, mujoco.MjData(model))
