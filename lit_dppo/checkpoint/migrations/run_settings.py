"""Makes the settings of runs comparable, whichever release wrote their `config.yaml`.

Settings here are flat, with keys as they are written in flags: `model.lr`.
"""

from collections.abc import Mapping
from typing import Any

from lit_dppo.checkpoint.migrations.checkpoints import LATER_OFF_POLICY, LATER_PPO, LATER_SAC

# Earlier releases wrote null for these, and `auto` for some of the model's, in place of the value.
_ONCE_UNDECIDED = ("rollout_steps", "overlap", "stagger_episodes")
# Later settings, each with the value that does what a release without it did.
_LATER = LATER_PPO | LATER_OFF_POLICY | LATER_SAC
_AS_BEFORE = [(f"model.{name}", value) for name, value in _LATER.items()]
ONLY_FOR_DEMOS = ("cloning_updates", "cloning_weight", "demo_share")  # of the model's settings


def undecided_keys(settings: Mapping[str, object]) -> list[str]:
    """Those whose value is not in this config, but only in the run's checkpoints."""
    keys = [key for key, value in settings.items() if key.startswith("model.") and value == "auto"]
    return keys + [f"data.{key}" for key in _ONCE_UNDECIDED if settings.get(f"data.{key}") is None]


def with_decided_values(
    settings: Mapping[str, object], checkpoint: Mapping[str, Any]
) -> dict[str, object]:
    """The settings, with the value that the run used for each undecided key."""
    used = {"model": checkpoint["hyper_parameters"], "data": checkpoint["data"]}
    decided = dict(settings)
    for key in undecided_keys(settings):
        section, _, name = key.partition(".")
        decided[key] = used[section].get(name, settings.get(key))
    return decided


def without_unused(settings: Mapping[str, object]) -> dict[str, object]:
    """Drops what has no effect, so that it equals a key that a release did not have."""
    idle = [] if settings.get("data.demos") else [f"model.{name}" for name in ONLY_FOR_DEMOS]
    return {k: v for k, v in settings.items() if k not in idle and not _is_off(k, v)}


def _is_off(key: str, value: object) -> bool:
    is_empty = key.startswith("data.") and value in ([], (), {})
    return value is None or value is False or is_empty or (key, value) in _AS_BEFORE
