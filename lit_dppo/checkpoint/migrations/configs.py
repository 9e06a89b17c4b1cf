"""Brings the config of a stored run or sweep up to date."""

from typing import Any


def upgrade_config(config: dict[str, Any]) -> dict[str, Any]:
    """A run's or a sweep's. Format 1 did not record its recipes, so they are unknown: null."""
    return {"recipes": None} | _with_later_settings(config)


def _with_later_settings(config: dict[str, Any]) -> dict[str, Any]:
    """PPO's defaults for these differ from what it did before they were settings."""
    model, data = config.get("model"), config.get("data")
    if isinstance(model, dict) and {"clip_range", "activation"} <= set(
        model.get("init_args") or ()
    ):
        config = config | {
            "model": model | {"init_args": {"layer_norm": False} | model["init_args"]}
        }
    if isinstance(data, dict) and not (
        data.get("episode_steps") or data.get("first_episode_steps")
    ):
        config = config | {"data": {"stagger_episodes": False} | data}
    return config
