"""Reads a robot's file, and adds what it lacks: a floor, a camera, and names for its joints."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import mujoco
import numpy as np

from lit_dppo.errors import UsageError, require_path
from lit_dppo.tasks.legged.geometry import colliding, geoms_of, posed
from lit_dppo.tasks.legged.ground import find_floor
from lit_dppo.tasks.legged.legs import find_trunk
from lit_dppo.tasks.legged.specs import add_plain_geom
from lit_dppo.tasks.legged.urdf import complete_urdf

_VIEW = np.array([1.0, -2.4, 0.6])  # from the robot to the camera: ahead, to its right, and up


def read_robot(path: Path, visuals: bool) -> mujoco.MjSpec:
    """An MJCF or a URDF, on a floor. Without `visuals`, shapes that never collide are left out."""
    require_path(path)
    with explaining_mujoco(path):
        spec = mujoco.MjSpec.from_file(str(path.absolute()))
        if path.suffix.lower() == ".urdf":
            complete_urdf(spec, path)
        for number, joint in enumerate(spec.joints):
            joint.name = joint.name or f"joint_{number}"
        bare = spec.copy().compile()
    trunk = find_trunk(bare, path.name)
    if not (colliding(bare) & geoms_of(bare, trunk)).any():
        _make_primitives_collide(spec)
    if find_floor(bare, trunk) is None:
        _add_floor(spec, bare)
    if not visuals:
        spec.compiler.discardvisual = True
    elif all(camera.name != "track" for camera in spec.cameras):
        _add_camera(spec, bare, trunk)
    return spec


@contextlib.contextmanager
def explaining_mujoco(path: Path) -> Iterator[None]:
    """MuJoCo's complaints about a file become one line that names it."""
    try:
        yield
    except ValueError as error:
        raise UsageError(f"MuJoCo cannot load {path}: {' '.join(str(error).split())}") from None


def _make_primitives_collide(spec: mujoco.MjSpec) -> None:
    """For a robot whose contact pairs are in a scene that was not given."""
    for geom in spec.geoms:
        if geom.type != mujoco.mjtGeom.mjGEOM_MESH:
            geom.conaffinity = 1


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
    floor = add_plain_geom(spec.worldbody, type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 0.05])
    floor.material = "lit_dppo_floor"
    all_bits = int(np.bitwise_or.reduce(bare.geom_contype | bare.geom_conaffinity, initial=1))
    floor.contype = all_bits
    floor.conaffinity = all_bits
    spec.visual.headlight.ambient = [0.4, 0.4, 0.4]


def _add_camera(spec: mujoco.MjSpec, bare: mujoco.MjModel, trunk: int) -> None:
    """A camera that follows the whole robot from its right, and a light that follows it too."""
    data = posed(bare, bare.qpos0)
    own = geoms_of(bare, trunk)
    centre = data.subtree_com[trunk]
    radius = (np.linalg.norm(data.geom_xpos[own] - centre, axis=1) + bare.geom_rbound[own]).max()
    field_of_view = 45.0
    backward = _VIEW / np.linalg.norm(_VIEW)
    right = np.cross([0, 0, 1], backward)
    place = centre + backward * 1.05 * radius / np.sin(np.radians(field_of_view / 2))
    to_trunk = data.xmat[trunk].reshape(3, 3).T
    body = spec.bodies[trunk]
    follow = mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM
    body.add_camera(
        name="track",
        mode=follow,
        fovy=field_of_view,
        pos=to_trunk @ (place - data.xpos[trunk]),
        xyaxes=[*to_trunk @ right, *to_trunk @ np.cross(backward, right)],
    )
    if not bare.nlight:
        up = to_trunk[:, 2]
        body.add_light(mode=follow, pos=8 * radius * up, dir=-up, diffuse=[0.5, 0.5, 0.5])
