"""Finds an observation or a reward that is NaN, infinite or huge, and says where it arose."""

import numpy as np

from lit_dppo.envs.spaces.observations import Observations

LARGEST = 1e30  # beyond this, squares and float32 overflow


def first_fault(
    layout: Observations, records: np.ndarray, rewards: np.ndarray
) -> tuple[int, str] | None:
    """The row of the first such value, and the value with its name. None if all is well."""
    observations = layout.vectors(records)
    if np.vdot(observations, observations) + np.vdot(rewards, rewards) < LARGEST:
        return None  # the quickest way to see that all is well
    values = np.column_stack([observations, rewards])
    if np.abs(values).max() < LARGEST:
        return None
    row, column = np.argwhere(~(np.abs(values) < LARGEST))[0]
    field = layout.label(column) if column < observations.shape[1] else "reward"
    return row, f"{field} = {values[row, column]}"


def fault_message(name: str, env: int, value: str, earlier_steps: int, length: int) -> str:
    """Says which copy gave that value, and when. `length` is that of its episode so far."""
    moment = f"step {length} of its episode" if length else "a reset"
    return f"{name} (environment {env}) gave {value} at step {earlier_steps + length} ({moment})"
