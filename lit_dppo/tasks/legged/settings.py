"""The kwargs of the legged tasks. docs/legged.md describes them for users."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lit_dppo.settings import (
    FLAG,
    NOT_NEGATIVE,
    NUMBER,
    POSITIVE,
    TEXT,
    BaseSettings,
    Rule,
    Setting,
    list_of,
    number,
    one_of,
    whole,
)
from lit_dppo.tasks.legged.randomization import CHANGES, DRAWS
from lit_dppo.tasks.legged.terrain import KINDS, STEEPEST_SLOPE


def _rule(description: str, accepts: Callable[[Any], bool]) -> Rule[Any]:
    """It takes arrays as lists."""

    def plain(value: object) -> object:
        return value.tolist() if isinstance(value, np.ndarray) else value

    return Rule(object, description, lambda value: accepts(plain(value)), plain)


def _three(rule: Rule[float]) -> Rule[Any]:
    return _rule(
        f"[forward, left, turn], each {rule.description}",
        lambda value: list_of(rule).accepts(value) and len(value) == 3,
    )


def _are_all(rule: Rule[float], value: object) -> bool:
    """Whether it is a list of such numbers, or has them by name."""
    return list_of(rule).accepts([*value.values()] if isinstance(value, Mapping) else value)


def _are_named(names: tuple[str, ...], value: object) -> bool:
    return isinstance(value, Mapping) and set(value) <= set(names) and _are_all(NOT_NEGATIVE, value)


def _is_terrain(value: Any) -> bool:
    if _are_named(KINDS, value):
        return len(value) == 1 and value.get("slope", 0) <= STEEPEST_SLOPE
    return value in ("flat", "rough")


COMMAND = _three(NUMBER)
_PATH = _rule("the path of an MJCF or a URDF", lambda value: isinstance(value, str | os.PathLike))
_POSE = _rule(
    "a keyframe's name, or angles as a list or by joint",
    lambda value: TEXT.accepts(value) or _are_all(NUMBER, value),
)
_GAINS = _rule(
    "one number of at least 0, or such numbers as a list or by joint",
    lambda value: NOT_NEGATIVE.accepts(value) or _are_all(NOT_NEGATIVE, value),
)
_JOINTS = _rule(
    "a list of joints' names, or actuators",
    lambda value: value == "actuators" or list_of(TEXT).accepts(value),
)
_TERRAIN = _rule(
    f'flat, rough, or one of {{"slope": DEGREES}} up to {STEEPEST_SLOPE}, {{"bumps": METRES}} '
    'and {"stairs": METRES}',
    _is_terrain,
)
_PHYSICS = _rule(
    f"a mapping from some of {', '.join(CHANGES)} to numbers of at least 0",
    lambda value: _are_named(CHANGES, value),
)
_DELAY = number("from 0 to 0.5 seconds", lambda value: 0 <= value <= 0.5)


class LeggedSettings(BaseSettings):
    """Null leaves a setting to the robot's file, or to its kind."""

    robot = Setting(_PATH.or_null(), None, "The robot's file, in place of the class's `mjcf`.")
    terrain = Setting(_TERRAIN, "flat", "Generated ground, on top of the scene's own.")
    command = Setting(COMMAND.or_null(), None, "Held, in place of drawn ones.")
    command_limits = Setting(_three(NOT_NEGATIVE).or_null(), None, "Of the drawn commands.")
    pushes = Setting(NOT_NEGATIVE.or_null(), None, "The largest push along each axis, in m/s.")
    noise = Setting(NOT_NEGATIVE, 1.0, "Scales the sensor noise.")
    delay = Setting(_DELAY.or_null(), None, "From an action to the motors, held.")
    history = Setting(whole(0, 50), 0, "How many past frames the actor reads.")
    randomize = Setting(FLAG.or_null(), None, "Null is true in training's batches alone.")
    draws = Setting(list_of(one_of(*DRAWS)), DRAWS, "What `randomize` draws.")
    physics = Setting(_PHYSICS, {}, "Changes to the file's physics.")
    full_physics = Setting(FLAG.or_null(), None, "Train with every contact, joint and sensor.")
    privileged = Setting(FLAG, True, "The critic reads the draws and the ground.")
    pose = Setting(_POSE.or_null(), None, "The pose in which it stands.")
    feet = Setting(list_of(TEXT).or_null(), None, "The feet's shapes or bodies.")
    joints = Setting(_JOINTS.or_null(), None, "The legs' joints, in the order of the actions.")
    height = Setting(POSITIVE.or_null(), None, "Scales the gains, the gait and what a fall is.")
    kp = Setting(_GAINS.or_null(), None, "The servos' stiffness.")
    kd = Setting(_GAINS.or_null(), None, "The servos' damping.")
    clip_targets = Setting(FLAG, True, "Keep the servos' targets within the joints' ranges.")
    max_stride = Setting(POSITIVE.or_null(), None, "In metres. Beyond it, the clock speeds up.")
