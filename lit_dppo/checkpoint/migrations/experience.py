"""Brings a resume's pickle up to date: the environments' states and the replay."""

from typing import Any

from lit_dppo.envs.spaces.observations import Observations


def upgrade_experience(saved: dict[str, Any], layout: Observations) -> dict[str, Any]:
    """The contents of a resume's pickle, changed in place."""
    if saved.get("format_version", 1) == 1:
        _experience_from_1(saved, layout)
    replay = saved["replay"]
    if replay and "finals" not in replay:  # it held every observation twice
        arrays, rows = replay["arrays"], slice(0, len(replay["arrays"]["linked"]))
        following, cuts = arrays.pop("next_observations")[rows], ~arrays["linked"][rows]
        replay["finals"] = {int(row): following[row].tobytes() for row in cuts.nonzero()[0]}
    return saved


def _experience_from_1(saved: dict[str, Any], layout: Observations) -> None:
    """Format 1 held flat observations."""
    for state in filter(None, saved["states"]):
        state["episode"][1] = layout.from_flat(state["episode"][1])
    tables = [saved.get("ahead", {}).get("segment", {}), (saved["replay"] or {}).get("arrays", {})]
    for table in tables:
        for name in table.keys() & {"observations", "final_observations", "next_observations"}:
            table[name] = layout.from_flat(table[name])
