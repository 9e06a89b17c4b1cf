"""The differences between a file and hardware under which a legged policy is scored."""

from collections.abc import Sequence

import numpy as np

from lit_dppo.envs.gaps import Gap, GapFigure
from lit_dppo.tasks.legged.assembly import Robot
from lit_dppo.tasks.legged.kind import STILL, Kind
from lit_dppo.tasks.legged.settings import LeggedSettings

FIGURES = ("speed_error", "turn_error", "peak_torque", "foot_slip")
_SMALL = 20  # N m of weight x height, below which a robot's joints have less friction and damping


def figures(held: Sequence[float] | None, limits: np.ndarray) -> dict[str, GapFigure]:
    """The speed's limit is about half the error of standing still, whatever the commands."""
    mean_speed = limits[:2].max() / 2 if held is None else np.hypot(held[0], held[1])
    speed = GapFigure("m/s", limit=float(mean_speed / 2) if mean_speed > STILL else 0.1)
    others = GapFigure("rad/s", limit=0.35), GapFigure("N m", is_peak=True), GapFigure("m/s")
    return dict(zip(FIGURES, (speed, *others), strict=True))


def usual_gaps(kind: Kind, robot: Robot, settings: LeggedSettings) -> dict[str, Gap]:
    """Those that a first trial on a level floor would not meet are not essential."""
    size = min(1, robot.mass * 9.81 * robot.height / _SMALL)
    friction = round(size, 2)
    damping = round(2 * size, 2)
    payload = float(f"{kind.payload * robot.mass:.2g}")
    bumps = round(kind.tallest_step * robot.height / 2.2, 2)

    def physics(**changes: float) -> dict[str, object]:
        return {"physics": {**settings.physics, **changes}}

    gaps = {
        "none": Gap({}),
        "delay of 10 ms": Gap({"delay": 0.01}),
        "delay of 20 ms": Gap({"delay": 0.02}),
        "motors at 80%": Gap(physics(strength=0.8)),
        "gains 20% low": Gap(physics(gains=0.8)),
        "gains 20% high": Gap(physics(gains=1.2)),
        f"{payload:g} kg off centre": Gap(
            physics(payload=payload + settings.physics.get("payload", 0))
        ),
        f"joint friction {friction:g} N m": Gap(physics(joint_friction=friction)),
        "joint damping 0.1": Gap(physics(damping=0.1)),
        f"joint damping {damping:g}": Gap(physics(damping=damping)),
        "damping 0.1, friction 0.4, 20 ms": Gap(
            physics(damping=0.1, friction=0.4) | {"delay": 0.02}
        ),
        "delay of 40 ms": Gap({"delay": 0.04}, is_essential=False),
        "shoves of 1 m/s": Gap({"pushes": 1.0}, is_essential=False),
        f"bumps of {100 * bumps:.0f} cm": Gap({"terrain": {"bumps": bumps}}, is_essential=False),
        "slope of 10 degrees": Gap({"terrain": {"slope": 10}}, is_essential=False),
    }
    # Falls on the hardest stairs would otherwise be blamed on every gap.
    level = {"terrain": "flat"} if settings.terrain == "rough" else {}
    return {name: Gap({**level, **gap.kwargs}, gap.is_essential) for name, gap in gaps.items()}
