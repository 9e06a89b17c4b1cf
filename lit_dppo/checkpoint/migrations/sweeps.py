"""Brings a stored `sweep.yaml` up to date."""

from typing import Any

from lit_dppo.checkpoint.migrations.configs import upgrade_config


def upgrade_sweep(stored: dict[str, Any]) -> dict[str, Any]:
    """With today's keys. Format 1 did not record which settings the command itself gave."""
    return {"given": []} | stored | {"config": upgrade_config(stored["config"])}
