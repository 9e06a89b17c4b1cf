"""What an environment's `gaps` method and its `gap_figures` hold, for `evaluate --gaps`."""

import dataclasses
from collections.abc import Mapping


@dataclasses.dataclass(frozen=True)
class Gap:
    """One way in which the real system may differ from its simulation.

    Attributes:
        kwargs: Those with which the environment simulates it.
        is_essential: Whether a policy that fails under it should stay off hardware.
    """

    kwargs: Mapping[str, object]
    is_essential: bool = True


@dataclasses.dataclass(frozen=True)
class GapFigure:
    """An entry of `info` to report under each gap.

    Attributes:
        unit: For the table's heading.
        limit: A policy fails under a gap where the figure is above this.
        is_peak: Report the largest value of any step, and not the mean.
    """

    unit: str = ""
    limit: float | None = None
    is_peak: bool = False
