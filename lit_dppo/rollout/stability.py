"""What to say, and when to give up, where MuJoCo's simulation keeps diverging."""

from collections.abc import Sequence

from lit_dppo.errors import RunError

ADVICE = (
    "Shorten the model's timestep, use the implicitfast integrator, add damping or armature to its "
    "joints, or weaken its actuators."
)
_TOLERATED = 20  # episodes, below which even a large share may be chance


class UnstableError(RunError):
    """The simulation diverges too often. Replacing the worker would not help."""


def notice(name: str) -> str:
    """The warning for the first time that a simulation diverges."""
    return (
        f"the simulation of {name} went unstable, and MuJoCo reset it. Such a step ends the "
        f"episode, and is neither learnt from nor scored. {ADVICE}"
    )


def require_stable(name: str, unstable: Sequence[bool], tolerated: int = _TOLERATED) -> None:
    """Raises if over a quarter of the recent episodes diverged. `unstable` has a flag for each."""
    count = sum(unstable)
    if count >= tolerated and count > len(unstable) / 4:
        raise UnstableError(
            f"the simulation of {name} went unstable in {count:,} of the last {len(unstable):,} "
            f"episodes. {ADVICE}"
        )
