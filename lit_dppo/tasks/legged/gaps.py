"""The differences between a file and hardware under which a legged policy is scored."""

from lit_dppo.envs.gaps import Gap, GapFigure
from lit_dppo.tasks.legged.kind import Kind

# Standing still gives errors of about 0.6 m/s and 0.5 rad/s.
FIGURES = {
    "speed_error": GapFigure("m/s", limit=0.25),
    "turn_error": GapFigure("rad/s", limit=0.35),
    "peak_torque": GapFigure("N m", is_peak=True),
    "foot_slip": GapFigure("m/s"),
}


def usual_gaps(kind: Kind, mass: float, height: float, is_rough: bool) -> dict[str, Gap]:
    """Those that a first trial on a level floor would not meet are not essential."""
    payload = float(f"{kind.payload * mass:.2g}")
    bumps = round(kind.tallest_step * height / 2.2, 2)
    gaps = {
        "none": Gap({}),
        "delay of 10 ms": Gap({"delay": 0.01}),
        "delay of 20 ms": Gap({"delay": 0.02}),
        "motors at 80%": Gap({"physics": {"strength": 0.8}}),
        "gains 20% low": Gap({"physics": {"gains": 0.8}}),
        "gains 20% high": Gap({"physics": {"gains": 1.2}}),
        f"{payload:g} kg off centre": Gap({"physics": {"payload": payload}}),
        "joint friction 1 N m": Gap({"physics": {"joint_friction": 1.0}}),
        "joint damping 0.1": Gap({"physics": {"damping": 0.1}}),
        "joint damping 2": Gap({"physics": {"damping": 2.0}}),
        "damping 0.1, friction 0.4, 20 ms": Gap(
            {"physics": {"damping": 0.1, "friction": 0.4}, "delay": 0.02}
        ),
        "delay of 40 ms": Gap({"delay": 0.04}, is_essential=False),
        "shoves of 1 m/s": Gap({"pushes": 1.0}, is_essential=False),
        f"bumps of {100 * bumps:.0f} cm": Gap({"terrain": {"bumps": bumps}}, is_essential=False),
        "slope of 10 degrees": Gap({"terrain": {"slope": 10}}, is_essential=False),
    }
    # Falls on the hardest stairs would otherwise be blamed on every gap.
    level = {"terrain": "flat"} if is_rough else {}
    return {name: Gap({**level, **gap.kwargs}, gap.is_essential) for name, gap in gaps.items()}
