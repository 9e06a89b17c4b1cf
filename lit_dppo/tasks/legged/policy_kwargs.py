"""Keeps a trained policy's joint order, pose and gains, whichever file it is later given."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lit_dppo.envs.inheritance import Inheritance
from lit_dppo.tasks.legged.assembly import Robot
from lit_dppo.tasks.legged.settings import LeggedSettings

_GAINS = ("kp", "kd")
_READ_AGAINST_A_FILE = ("joints", "pose", *_GAINS)


def with_inherited(
    options: Mapping[str, Any], inherited: Inheritance
) -> tuple[dict[str, Any], Mapping[str, float]]:
    """The kwargs to build with, and the legs' standing angles if the policy decides them."""
    kept = inherited.interface | inherited.controller
    # The run's own kwargs, such as a list of gains, would mean something else in another file.
    stale = {key for key, value in _given(options).items() if inherited.given.get(key) == value}
    new = {key: value for key, value in options.items() if key not in stale & kept.keys()}
    angles = inherited.pose if options.get("pose") is None or "pose" in stale else {}

    names = _new_names(kept.get("joints"), new.get("joints"))
    for key in kept.keys() & _GAINS:
        kept[key] = _renamed(kept[key], names)
        if isinstance(new.get(key), Mapping):
            new[key] = kept[key] | new[key]
    return kept | new, _renamed(angles, names)


def inheritance_of(
    robot: Robot,
    settings: LeggedSettings,
    options: Mapping[str, Any],
    path: Path,
    earlier: Inheritance,
) -> Inheritance:
    """For a policy that is trained on this robot. Gains that the user chose outlast fine-tuning."""
    servos = robot.servos

    def by_joint(values: np.ndarray) -> dict[str, float]:
        return dict(zip(servos.joints, values.tolist(), strict=True))

    controller = {"kp": by_joint(servos.kp), "kd": by_joint(servos.kd), "height": robot.height}
    given = _given(options)
    interface = earlier.interface | {"joints": servos.joints}
    interface |= {key: settings[key] for key in ("history", "privileged", "clip_targets")}
    interface |= {key: controller[key] for key in _GAINS if key in given}
    files = {} if settings.robot is None else {str(settings.robot): str(path.absolute())}
    return Inheritance(interface, by_joint(servos.pose), controller, files, given)


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    """As plain data, which a checkpoint can hold."""
    named = {key: options[key] for key in _READ_AGAINST_A_FILE if options.get(key) is not None}
    return json.loads(json.dumps(named, default=lambda value: np.asarray(value).tolist()))


def _new_names(old: object, new: object) -> dict[str, str]:
    """Joints that the user lists under other names are the policy's, in its order."""
    if isinstance(old, list) and isinstance(new, list | tuple) and set(old) != set(map(str, new)):
        return dict(zip(old, new, strict=False))
    return {}


def _renamed(by_joint: Mapping[str, float], names: Mapping[str, str]) -> dict[str, float]:
    return {names.get(joint, joint): value for joint, value in by_joint.items()}
