"""The switch for the two shortcuts, which change only speed and rounding."""

import os

from lit_dppo.errors import UsageError, suggestion, tell

NAMES = ("numpy_actor", "profiler_off")


def is_enabled(name: str) -> bool:
    """`LIT_DPPO_WITHOUT=numpy_actor` switches that one off, in workers too."""
    return not {name, "all"} & _switched_off()


def check_names() -> None:
    """Refuse a misspelt shortcut. Any other unknown name has nothing to switch off."""
    for unknown in sorted(_switched_off() - {*NAMES, "all"}):
        problem = f"LIT_DPPO_WITHOUT names {unknown}, which is no shortcut."
        if hint := suggestion(unknown, NAMES):
            raise UsageError(problem + hint)
        tell(f"{problem} There are: {', '.join(NAMES)}, and all.")


def _switched_off() -> set[str]:
    return set(os.environ.get("LIT_DPPO_WITHOUT", "").replace(",", " ").split())
