"""Quicker routes to what torch itself gives. Removing one changes only speed and rounding.

Each applies only to what it recognises exactly, and stands down where a private function that it
needs is missing. None is chosen by timing, so a seed repeats.
"""

import os

from lit_dppo.errors import UsageError, suggestion

NAMES = ("numpy_actor", "direct_gradients", "lean_adam", "amd_kernels", "profiler_off")


def is_enabled(name: str) -> bool:
    """`LIT_DPPO_WITHOUT=numpy_actor,lean_adam` switches those off, in workers too."""
    without = os.environ.get("LIT_DPPO_WITHOUT", "").replace(",", " ").split()
    for unknown in set(without) - {*NAMES, "all"}:
        hint = suggestion(unknown, NAMES) or f" There are: {', '.join(NAMES)}, and all."
        raise UsageError(f"LIT_DPPO_WITHOUT names {unknown}, which is no shortcut.{hint}")
    return name not in without and "all" not in without
