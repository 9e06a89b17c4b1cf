"""Turns a quadruped's MJCF into a model to walk with: a floor, a camera, and servos."""

import copy
import functools
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from lit_dppo.errors import UsageError, require_path
from lit_dppo.tasks.legged.anatomy import Anatomy, colliding, find_floor, find_trunk

OWN_ROBOT = Path(__file__).parent.with_name("quadruped.xml")
TRAINING_TIMESTEP = 0.005
_LEAST_ARMATURE = 0.01  # keeps light links stable at that timestep


def load_robot(path: Path, visuals: bool) -> Any:
    """A model of its own for the caller. Meshes take seconds to compile, so that is done once."""
    require_path(path)
    return copy.copy(_compiled(path.absolute(), path.stat().st_mtime_ns, visuals))


@functools.lru_cache(maxsize=2)
def _compiled(path: Path, version: int, visuals: bool) -> Any:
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


def _add_floor(spec: Any, bare: Any) -> None:
    colours = {"rgb1": [0.42, 0.47, 0.53], "rgb2": [0.34, 0.39, 0.45]}
    checks = {
        "type": mujoco.mjtTexture.mjTEXTURE_2D,
        "builtin": mujoco.mjtBuiltin.mjBUILTIN_CHECKER,
    }
    spec.add_texture(name="lit_dppo_floor", width=64, height=64, **colours, **checks)
    material = spec.add_material(name="lit_dppo_floor", texrepeat=[2, 2], texuniform=True)
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "lit_dppo_floor"
    material.rgba, material.reflectance = [1, 1, 1, 1], 0
    # Without the file's defaults, which are meant for the robot's shapes.
    plain = mujoco.MjSpec().default.geom
    floor = spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 0.05])
    for name in ("condim", "friction", "solref", "solimp", "priority", "margin", "group", "rgba"):
        setattr(floor, name, getattr(plain, name))
    floor.material = "lit_dppo_floor"
    floor.contype = floor.conaffinity = int(
        np.bitwise_or.reduce(bare.geom_contype | bare.geom_conaffinity, initial=1)
    )
    spec.visual.headlight.ambient = [0.4, 0.4, 0.4]


def _add_camera(spec: Any, bare: Any, trunk: int) -> None:
    """It follows the robot from its right, without turning. So does a light, for the shadows."""
    data = mujoco.MjData(bare)
    mujoco.mj_kinematics(bare, data)
    offsets = data.geom_xpos[bare.body_rootid[bare.geom_bodyid] == trunk] - data.xpos[trunk]
    size, body = np.linalg.norm(offsets, axis=1).max(), spec.bodies[trunk]
    follow = mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM
    view = {"pos": size * np.array([1.0, -2.4, 0.6]), "xyaxes": [2.4, 1.0, 0, -0.12, 0.29, 1]}
    body.add_camera(name="track", mode=follow, **view)
    if not bare.nlight:
        body.add_light(mode=follow, pos=[0, 0, 8 * size], dir=[0, 0, -1], diffuse=[0.5, 0.5, 0.5])


def torque_limits(model: Any) -> np.ndarray:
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


def make_servos(model: Any, motors: np.ndarray, kp: np.ndarray, kd: np.ndarray) -> None:
    """Their controls become target angles."""
    model.actuator_forcerange[motors] = torque_limits(model)[motors]
    model.actuator_forcelimited[motors], model.actuator_ctrllimited[motors] = True, False
    model.actuator_gaintype[motors] = mujoco.mjtGain.mjGAIN_FIXED
    model.actuator_biastype[motors] = mujoco.mjtBias.mjBIAS_AFFINE
    model.actuator_gear[motors, 0], model.actuator_gainprm[motors, 0] = 1, kp
    model.actuator_biasprm[motors, :3] = np.column_stack([0 * kp, -kp, -kd])


def simplify(model: Any, anatomy: Anatomy) -> None:
    """For training: longer steps, no sensors, and only the lower legs collide, with the ground.

    The friction cone stays the file's. A policy learns to use the slip of a softer one.
    """
    option, disabled = model.opt, mujoco.mjtDisableBit
    option.timestep = max(option.timestep, TRAINING_TIMESTEP)
    option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    option.tolerance, option.ls_tolerance = 1e-4, 0.1
    option.disableflags |= int(disabled.mjDSBL_SENSOR) | int(getattr(disabled, "mjDSBL_ISLAND", 0))
    model.vis.global_.bvactive = 0
    legs = model.jnt_dofadr[model.actuator_trnid[anatomy.motors, 0]]
    model.dof_armature[legs] = np.maximum(model.dof_armature[legs], _LEAST_ARMATURE)

    links, solid = model.body_weldid[model.geom_bodyid], colliding(model)
    is_robot = model.body_rootid[model.geom_bodyid] == anatomy.trunk
    is_shank = solid & np.isin(links, links[anatomy.feet])
    model.geom_contype[:], model.geom_conaffinity[:] = (
        solid & ~is_robot,
        is_shank | (solid & ~is_robot),
    )
    for name in ("contype", "conaffinity"):  # each body holds the union of its geoms'
        unions = getattr(model, f"body_{name}")
        unions[:] = 0
        np.bitwise_or.at(unions, model.geom_bodyid, getattr(model, f"geom_{name}"))
    mujoco.mj_setConst(model, mujoco.MjData(model))
