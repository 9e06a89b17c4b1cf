"""Brings the config of a stored run or sweep up to date."""

from typing import Any

from lit_dppo.checkpoint.migrations.checkpoints import LATER_OFF_POLICY, LATER_PPO, LATER_SAC

# Each is for the models whose configs have those keys: PPO's, the off-policy ones' and SAC's.
_LATER_MODEL: dict[tuple[str, ...], dict[str, object]] = {
    ("clip_range", "activation"): {"layer_norm": False, **LATER_PPO},
    ("replay_size", "priority_beta"): LATER_OFF_POLICY,
    ("replay_size", "temperature_init"): LATER_SAC,
}


def upgrade_config(config: dict[str, Any]) -> dict[str, Any]:
    """Writes in the settings that were added later, where today's defaults would change the run."""
    config = {"recipes": None} | config  # format 1 did not record them, so they are unknown
    model = config.get("model")
    arguments = model.get("init_args") or {} if isinstance(model, dict) else {}
    added: dict[str, object] = {}
    for signs, later in _LATER_MODEL.items():
        if set(signs) <= set(arguments):
            added |= later
    if added:
        config["model"] = config["model"] | {"init_args": added | arguments}
    data = config.get("data")
    if isinstance(data, dict):
        shortens_episodes = bool(data.get("episode_steps") or data.get("first_episode_steps"))
        config["data"] = {"stagger_episodes": shortens_episodes, "normalize_rewards": False} | data
    return config
