"""Small edits to an `MjSpec`."""

from collections.abc import Iterable
from typing import Any

import mujoco


def add_plain_geom(body: mujoco.MjsBody, **attributes: object) -> mujoco.MjsGeom:
    """Without the file's defaults, which are meant for the robot's shapes."""
    plain = mujoco.MjSpec()
    names = "condim", "friction", "solref", "solimp", "priority", "margin", "group", "rgba"
    defaults = {name: getattr(plain.default.geom, name) for name in names}
    geom = body.add_geom(**defaults | attributes)
    geom.material = ""
    return geom


def delete(spec: mujoco.MjSpec, elements: Iterable[Any]) -> None:
    """Remove joints, sensors and the like."""
    for element in list(elements):
        if hasattr(spec, "delete"):
            spec.delete(element)
        else:  # MuJoCo 3.3.0
            element.delete()
