"""A run that began under former defaults keeps them, unless the program now sets its own."""

import dataclasses

from lit_dppo.algorithms.agent import Agent
from lit_dppo.checkpoint.format import Checkpoint
from lit_dppo.runtime.rollouts import Rollouts

DATA = {"num_envs": 16, "rollout_steps": 128, "overlap": False, "stagger_episodes": False}
SHAPE = {"hidden_sizes": [64, 64], "activation": "tanh", "layer_norm": False}
_LEARNING = {
    "optimizer": "adam",
    "lr": 1e-3,
    "adaptive_kl": None,
    "epochs": 5,
    "gae_lambda": 0.95,
    "entropy_weight": 0.0,
    "bounds_weight": 0.0,
}
_MODELS: dict[str, dict[str, object]] = {"PPO": SHAPE | _LEARNING, "SAC": {"n_step": 3}}


def keep_for_model(agent: Agent, checkpoint: Checkpoint, only_shape: bool = False) -> None:
    saved = checkpoint["hyper_parameters"]
    for name, former in _MODELS.get(agent._stock_class.__name__, {}).items():
        is_open = name not in agent._given_settings and (name in SHAPE or not only_shape)
        if is_open and saved.get(name, former) == former:
            agent.settings[name] = former


def keep_for_data(
    agent: Agent, rollouts: Rollouts, open_keys: list[str], checkpoint: Checkpoint
) -> None:
    """`open_keys` are those of `DATA` that the user has not set."""
    if agent._stock_class.__name__ != "PPO":
        return
    data, saved = rollouts.settings, checkpoint["data"]
    kept = {key: DATA[key] for key in open_keys if saved.get(key, DATA[key]) == DATA[key]}
    if rollouts.job.backend == "tensor":
        kept.pop("num_envs", None)  # its copies are made already
    if data.shortens_episodes:
        kept.pop("stagger_episodes", None)  # those were always staggered
    data |= kept
    rollouts.job = dataclasses.replace(
        rollouts.job,
        envs=range(data["num_envs"]),
        total_envs=data["num_envs"],
        rollout_steps=data["rollout_steps"],
        staggers=data["stagger_episodes"],
    )
