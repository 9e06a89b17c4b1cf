"""Brings a stored checkpoint up to date."""

from typing import Any

from lit_dppo.checkpoint.migrations.quadrupeds import inheritance_of

Checkpoint = dict[str, Any]

# Settings that were added later, with the values that describe runs from before.
_LATER_MODEL = {"layer_norm": False}
LATER_PPO = {
    "final_gamma": None,
    "novelty_weight": 0.0,
    "max_lr_factor": 5.0,
    "entropy_decay": False,
}
LATER_OFF_POLICY: dict[str, object] = {"hindsight": 0.0}
LATER_SAC: dict[str, object] = {"pessimism": 0.0, "weight_decay": 0.0, "balance_inputs": False}
_LATER_DATA: dict[str, object] = {
    "eval_env_kwargs": None,
    "second_simulator": None,
    "exclusive": False,
    "index_kwarg": None,
    "action_mask": False,
    "info_keys": [],
    "demos": None,
    "teacher": None,
    "episode_steps": None,
    "first_episode_steps": None,
    "final_reward_min": None,
    "normalize_rewards": False,
}
_LATER_LEARNER = {
    "value_units": {"offset": 0.0, "scale": 1.0, "is_centered": True},
    "novelty": {},
    "has_terminated": False,
}
# Those that a rule could decide in 0.1.0. Its configs hold `auto` or null for the ones that it did.
_RULED_MODEL = ("lr", "adaptive_kl", "gae_lambda", "entropy_weight", "layer_norm", "n_step")
_RULED_DATA = ("rollout_steps", "overlap", "stagger_episodes")


def upgrade_checkpoint(checkpoint: Checkpoint) -> Checkpoint:
    """With every key and every setting that is written today."""
    if checkpoint["format_version"] == 1:
        checkpoint = _from_format_1(checkpoint)
    data = _LATER_DATA | checkpoint["data"]
    data.setdefault("stagger_episodes", bool(data["episode_steps"] or data["first_episode_steps"]))
    settings = _LATER_MODEL | checkpoint["hyper_parameters"]
    if "replay_size" in settings:
        settings = LATER_OFF_POLICY | settings
    if "temperature_init" in settings:
        settings = LATER_SAC | settings
    if "clip_range" in settings:
        settings = LATER_PPO | settings
    history = {"returns": checkpoint["progress"].get("recent_returns", [])}
    later = {"config": {}, "env_metadata": {}, "history": history, "backend": None}
    checkpoint = later | checkpoint
    checkpoint |= {"data": data, "hyper_parameters": settings}
    checkpoint["env"] = {"unchecked": True} | checkpoint["env"]
    if "inheritance" not in checkpoint["env"]:
        checkpoint["env"]["inheritance"] = inheritance_of(checkpoint["env_metadata"])
    checkpoint["learner"] = _LATER_LEARNER | checkpoint.get("learner", {})
    if "automatic" not in checkpoint:
        checkpoint["automatic"] = _automatic_settings(checkpoint)
    return checkpoint


def _automatic_settings(checkpoint: Checkpoint) -> list[str]:
    """Without a config, as in a user's own Trainer, all were decided anew on each resume."""
    model = checkpoint["config"].get("model", {}).get("init_args", {})
    data = checkpoint["config"].get("data", {})
    names = [name for name in _RULED_MODEL if name in checkpoint["hyper_parameters"]]
    keys = [f"model.{name}" for name in names if model.get(name, "auto") == "auto"]
    return keys + [f"data.{name}" for name in _RULED_DATA if data.get(name) is None]


def _from_format_1(checkpoint: Checkpoint) -> Checkpoint:
    """Format 1 had the critics in the architecture, filtered pictures, and left normalisers on."""
    architecture = dict(checkpoint["architecture"])
    q_critics = architecture.pop("q_critics")
    shared_trunk = architecture.pop("shared_trunk")
    family = "DDPG" if q_critics else "PPO"
    name = checkpoint["algorithm"] if checkpoint["algorithm"] in ("A2C", "TD3") else family
    arguments = {"twin_critics": q_critics == 2} if q_critics else {"shared_trunk": shared_trunk}
    builder = {"class_path": f"lit_dppo.{name}", "arguments": arguments, "hooks": []}
    return checkpoint | {
        "format_version": 2,
        "architecture": architecture | {"pictures": [], "builder": builder},
        "learner": checkpoint.get("learner", {}) | {"optimization": _optimization(checkpoint)},
        "env": checkpoint["env"] | {"keeps_normalizer": True},
    }


def _optimization(checkpoint: Checkpoint) -> dict[str, object]:
    """Format 1 always set the rates itself, and did not record the optimiser's class."""
    groups = [state["param_groups"] for state in checkpoint.get("optimizer_states", [])]
    configured = {"groups": groups, "schedulers": []}
    return {"classes": {}, "configured": configured, "controls_rate": True}
