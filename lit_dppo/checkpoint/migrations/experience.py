"""Brings a resume's pickle up to date: the replay, any rollout made ahead, and the environments."""

from typing import Any

import numpy as np

from lit_dppo.checkpoint.migrations.environments import upgrade_environments
from lit_dppo.envs.spaces.observations import Observations

# Columns that a replay has gained, and their type. Every old transition has zero in them.
_LATER_COLUMNS: dict[str, type[np.generic]] = {"skipped": np.bool_, "extra_rewards": np.float32}


def upgrade_experience(saved: dict[str, Any], layout: Observations) -> dict[str, Any]:
    """The contents of a resume's pickle, changed in place."""
    version = saved.setdefault("format_version", 1)
    saved.setdefault("seconds", None)
    replay = saved["replay"]
    if version == 1 and "ahead" in saved:
        _observations_as_records(saved["ahead"]["segment"], layout)
    if version == 1 and replay:
        _observations_as_records(replay["arrays"], layout)
        _keep_only_final_observations(replay)
    if replay:
        count = len(replay["arrays"]["rewards"])
        for name, dtype in _LATER_COLUMNS.items():
            replay["arrays"].setdefault(name, np.broadcast_to(dtype(0), count))
    upgrade_environments(saved["states"], version, layout)
    return saved


def _observations_as_records(arrays: dict[str, np.ndarray], layout: Observations) -> None:
    """Format 1 held flat observations."""
    for name in arrays.keys() & {"observations", "final_observations", "next_observations"}:
        arrays[name] = layout.from_flat(arrays[name])


def _keep_only_final_observations(replay: dict[str, Any]) -> None:
    """Format 1 held every observation twice."""
    following = replay["arrays"].pop("next_observations")
    unlinked = np.flatnonzero(~replay["arrays"]["linked"]).tolist()
    replay["finals"] = {row: following[row].tobytes() for row in unlinked}
