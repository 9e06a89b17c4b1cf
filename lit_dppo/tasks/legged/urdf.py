"""Completes a URDF, which has no free joint, motors or solver settings."""

import itertools
from pathlib import Path

import mujoco

from lit_dppo.tasks.legged.specs import delete


def complete_urdf(spec: mujoco.MjSpec, path: Path) -> None:
    """Set the root link free, and give each joint a motor, which its effort limit bounds."""
    spec.compiler.fusestatic = False  # it would merge the root link into the world
    spec.compiler.balanceinertia = True
    spec.compiler.boundmass = 1e-6  # a root link is often massless
    spec.compiler.boundinertia = 1e-9
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.strippath = False
    for mesh in spec.meshes:
        mesh.file = _find_mesh(mesh.file, path)
    # The file's own floating joint may hang from a link that stands for the world.
    delete(spec, (joint for joint in spec.joints if joint.type == mujoco.mjtJoint.mjJNT_FREE))
    for joint in spec.joints:
        spec.add_actuator(name=joint.name, target=joint.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    spec.worldbody.first_body().add_freejoint()
    # Links overlap at their joints, and a URDF does not say which may touch.
    for geom in spec.geoms:
        geom.contype = 0


def _find_mesh(file: str, urdf: Path) -> str:
    """`package://NAME/meshes/foot.stl` is looked for from each folder above, and then below."""
    parts = Path(file.removeprefix("package://").removeprefix("file://")).parts
    places = (
        folder.joinpath(*parts[start:])
        for start in range(len(parts))
        for folder in urdf.absolute().parents
    )
    home = urdf.absolute().parent
    # MuJoCo 3.3 keeps only the file's name, so a package's usual folder is searched too.
    nearby = itertools.chain(home.rglob("*"), (home.parent / "meshes").rglob("*"))
    namesakes = (place for place in nearby if place.name == parts[-1])
    found = (place for place in itertools.chain(places, namesakes) if place.is_file())
    return str(next(found, file))
