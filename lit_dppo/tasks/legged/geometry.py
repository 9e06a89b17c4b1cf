"""Small questions about a model's shapes and frames."""

import mujoco
import numpy as np


def colliding(model: mujoco.MjModel) -> np.ndarray:
    """For each geom, whether it takes part in contacts."""
    paired = np.isin(np.arange(model.ngeom), [*model.pair_geom1, *model.pair_geom2])
    return ((model.geom_contype | model.geom_conaffinity) > 0) | paired


def geoms_of(model: mujoco.MjModel, trunk: int) -> np.ndarray:
    """For each geom, whether it is part of the robot."""
    return model.body_rootid[model.geom_bodyid] == trunk


def fixed_geoms(model: mujoco.MjModel) -> np.ndarray:
    """For each geom, whether it is solid and no joint moves it."""
    is_fixed = model.body_dofnum[model.body_weldid[model.geom_bodyid]] == 0
    return colliding(model) & is_fixed


def posed(model: mujoco.MjModel, qpos: np.ndarray) -> mujoco.MjData:
    """Data with the positions, axes and centres of mass of this pose."""
    data = mujoco.MjData(model)
    data.qpos[:] = qpos
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    return data


def lowest_point(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> float:
    """The height of the geom's underside."""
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


def joint_motors(model: mujoco.MjModel) -> np.ndarray:
    """The actuators that drive a joint directly."""
    return np.flatnonzero(model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT)


def joint_ranges(model: mujoco.MjModel) -> np.ndarray:
    """Each joint's lowest and highest angle, which are infinite where it has no limits."""
    return np.where(model.jnt_limited[:, None], model.jnt_range, [-np.inf, np.inf])


def rotations(quaternions: np.ndarray) -> np.ndarray:
    """A matrix for each row, from the body's frame to the world's."""
    w, x, y, z = quaternions.T
    halves = [
        [0.5 - y * y - z * z, x * y - w * z, x * z + w * y],
        [x * y + w * z, 0.5 - x * x - z * z, y * z - w * x],
        [x * z - w * y, y * z + w * x, 0.5 - x * x - y * y],
    ]
    return 2 * np.array(halves).transpose(2, 0, 1)


def turned(points: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """Points (x, y) about the vertical, for each heading."""
    products = np.outer(np.exp(1j * headings), points @ [1, 1j])
    return np.stack([products.real, products.imag], axis=-1)


def squares(rows: np.ndarray) -> np.ndarray:
    """Each row's sum of squares."""
    return np.einsum("ij,ij->i", rows, rows)
