"""Brings a stored `sweep.yaml` up to date."""

from typing import Any

from lit_dppo.checkpoint.migrations.configs import upgrade_config
from lit_dppo.checkpoint.migrations.quadrupeds import with_task_written_out


def upgrade_sweep(stored: dict[str, Any]) -> dict[str, Any]:
    """With today's keys. Format 1 did not record which settings the command itself gave."""
    config = upgrade_config(with_task_written_out(stored["config"]))
    return {"given": []} | stored | {"config": config}
