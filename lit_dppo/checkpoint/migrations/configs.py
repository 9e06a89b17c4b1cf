"""Brings the config of a stored run or sweep up to date."""

from typing import Any


def upgrade_config(config: dict[str, Any]) -> dict[str, Any]:
    """Writes in the settings that were added later, where today's defaults would change the run."""
    config = {"recipes": None} | config  # format 1 did not record them, so they are unknown
    model = config.get("model")
    if isinstance(model, dict) and {"clip_range", "activation"} <= set(
        model.get("init_args") or ()
    ):
        config["model"] = model | {"init_args": {"layer_norm": False} | model["init_args"]}
    data = config.get("data")
    if isinstance(data, dict):
        shortens_episodes = bool(data.get("episode_steps") or data.get("first_episode_steps"))
        config["data"] = {"stagger_episodes": shortens_episodes, "normalize_rewards": False} | data
    return config
