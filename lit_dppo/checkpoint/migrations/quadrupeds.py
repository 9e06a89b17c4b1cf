"""Writes out what `Quadruped-v0` was in 0.1.0, for the runs and sweeps that were made on it."""

from collections.abc import Mapping
from typing import Any

_KWARGS = {
    "history": 0,
    "privileged": False,
    "draws": ["friction", "trunk_mass"],
    "joints": "actuators",
    "clip_targets": False,
    "max_stride": 1e9,
    "stride_weight": 0,
    "scuffing_weight": 0,
    "height_weight": 0,
    "speed_weight": 4,
    "drift_weight": 0,
    "torque_weight": 0,
    "slip_weight": 0,
    "joint_limits_weight": 0,
}


def inheritance_of(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """For a checkpoint that has none, from its task's export metadata."""
    if not {"clock_frequency", "standing_pose", "joints"} <= metadata.keys():
        return {}
    joints = metadata["joints"]
    if not all(joints):  # they have no names
        return {"interface": dict(_KWARGS)}

    def by_joint(key: str) -> dict[str, float]:
        return dict(zip(joints, metadata[key], strict=True))

    gains = {"kp": by_joint("kp"), "kd": by_joint("kd")}
    return {
        "interface": _KWARGS | {"joints": joints},
        "pose": by_joint("standing_pose"),
        "controller": gains | {"height": metadata["standing_height"]},
    }


def with_task_written_out(config: dict[str, Any]) -> dict[str, Any]:
    """A sweep's config as 0.1.0 stored it, so that its remaining runs get the same task."""
    data = config.get("data", {})
    if "normalize_rewards" in data or not str(data.get("env")).endswith("Quadruped-v0"):
        return config
    model = config["model"]
    if model["class_path"] in ("lit_dppo.PPO", "lit_dppo.A2C"):
        config = config | {"model": model | {"init_args": model["init_args"] | {"symmetry": False}}}
    return config | {"data": data | {"env_kwargs": _KWARGS | (data.get("env_kwargs") or {})}}


def without_written_out(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Flat settings without those kwargs, to compare with a sweep's command or its first runs."""
    kwargs = settings.get("data.env_kwargs")
    if not (isinstance(kwargs, Mapping) and _KWARGS.items() <= kwargs.items()):
        return dict(settings)
    others = {key: value for key, value in kwargs.items() if key not in _KWARGS}
    return {**settings, "data.env_kwargs": others}
