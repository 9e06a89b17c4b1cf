"""Makes a model quicker to simulate, for training."""

import mujoco
import numpy as np

from lit_dppo.tasks.legged.anatomy import Anatomy
from lit_dppo.tasks.legged.geometry import colliding, fixed_geoms, geoms_of, joint_motors, posed
from lit_dppo.tasks.legged.specs import delete

_TIMESTEP = 0.005
_HEAVY = 0.2  # of the robot's mass
_LEAST_ARMATURE = 0.01  # keeps light links stable at that timestep


def lengthen_steps(model: mujoco.MjModel, anatomy: Anatomy) -> None:
    """Steps of 5 ms, with a solver to suit them.

    The friction cone stays the file's. A policy learns to use the slip of a softer one.
    """
    option = model.opt
    option.timestep = max(option.timestep, _TIMESTEP)
    option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    option.iterations = max(option.iterations, 100)  # files for MJX allow as few as one
    option.ls_iterations = max(option.ls_iterations, 50)
    option.tolerance = 1e-4
    option.ls_tolerance = 0.1
    option.disableflags |= int(getattr(mujoco.mjtDisableBit, "mjDSBL_ISLAND", 0))
    model.vis.global_.bvactive = 0
    legs = model.jnt_dofadr[model.actuator_trnid[anatomy.motors, 0]]
    model.dof_armature[legs] = np.maximum(model.dof_armature[legs], _LEAST_ARMATURE)


def keep_only_foot_contacts(model: mujoco.MjModel, anatomy: Anatomy) -> None:
    """Only each leg's last link collides, and not with the robot. Sensors would then be wrong."""
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
    links = model.body_weldid[model.geom_bodyid]
    solid = colliding(model)
    is_scenery = solid & ~geoms_of(model, anatomy.trunk)
    is_loose = is_scenery & ~fixed_geoms(model)
    model.geom_contype[:] = is_scenery
    model.geom_conaffinity[:] = is_loose | (solid & np.isin(links, links[anatomy.feet]))
    update_body_masks(model)


def update_body_masks(model: mujoco.MjModel) -> None:
    """Each body holds the union of its geoms' collision masks."""
    for name in ("contype", "conaffinity"):
        unions = getattr(model, f"body_{name}")
        unions[:] = 0
        np.bitwise_or.at(unions, model.geom_bodyid, getattr(model, f"geom_{name}"))


def joints_to_weld(model: mujoco.MjModel, anatomy: Anatomy, held: list[str]) -> list[str]:
    """The held joints that carry little. A policy would shake a waist that it has never felt."""
    if model.ntendon or model.neq or len(joint_motors(model)) < model.nu:
        return []  # those may tie them to the legs
    shares = model.body_subtreemass / model.body_subtreemass[anatomy.trunk]
    return [name for name in held if shares[model.joint(name).bodyid[0]] < _HEAVY]


def welded(
    spec: mujoco.MjSpec, model: mujoco.MjModel, qpos: np.ndarray, joints: list[str]
) -> mujoco.MjModel:
    """The model of `spec`, with these joints fixed at their angles in `qpos`."""
    delete(spec, [*spec.sensors, *spec.keys])
    delete(spec, (actuator for actuator in spec.actuators if actuator.target in joints))
    delete(spec, (joint for joint in spec.joints if joint.name in joints))
    result = spec.compile()

    ids = [model.joint(name).id for name in joints]
    only_those = model.qpos0.copy()
    only_those[model.jnt_qposadr[ids]] = qpos[model.jnt_qposadr[ids]]
    data = posed(model, only_those)
    for body in model.jnt_bodyid[ids]:
        parent = model.body_parentid[body]
        axes = data.xmat[parent].reshape(3, 3)
        result.body_pos[body] = axes.T @ (data.xpos[body] - data.xpos[parent])
        inverse = data.xquat[parent] * [1, -1, -1, -1]
        mujoco.mju_mulQuat(result.body_quat[body], inverse, data.xquat[body])
    return result
