"""Reads a run's `summary.json`, and brings it up to date."""

import json
from pathlib import Path
from typing import Any

# Format 1 did not count iterations. Such a run is taken to be past its first, so that a resume
# never starts it again from nothing.
_UNCOUNTED_ITERATIONS = 2
_VERDICT_FIGURES = ("policy_return", "random_return", "idle_return", "threshold", "cause")


def read_summary(folder: Path) -> dict[str, Any]:
    """The run's summary, with today's keys.

    Raises:
        FileNotFoundError: The run has not written one yet.
        ValueError: The file is not JSON.
    """
    stored = json.loads((folder / "summary.json").read_text())
    unjudged = dict.fromkeys(_VERDICT_FIGURES) | {"verdict": "unknown", "verdict_lines": []}
    later = {"iterations": _UNCOUNTED_ITERATIONS, "judged_by": "evaluation", "demo_return": None}
    return later | unjudged | stored
