"""Brings a stored checkpoint up to date."""

from typing import Any


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> dict[str, Any]:
    if checkpoint["format_version"] == 1:
        checkpoint = _checkpoint_from_1(checkpoint)
    return checkpoint


def _checkpoint_from_1(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had the critics in the architecture, filtered pictures, and left normalisers on."""
    architecture = dict(checkpoint["architecture"])
    q_critics, shared_trunk = architecture.pop("q_critics"), architecture.pop("shared_trunk")
    if q_critics:
        class_path, arguments = "lit_dppo.DDPG", {"twin_critics": q_critics == 2}
    else:
        class_path, arguments = "lit_dppo.PPO", {"shared_trunk": shared_trunk}
    builder = {"class_path": class_path, "arguments": arguments, "hooks": []}
    architecture |= {"pictures": [], "builder": builder}
    learner = checkpoint.get("learner", {}) | {"optimization": None}  # the rates were always ours
    env = checkpoint["env"] | {"keeps_normalizer": True}
    settings = {"layer_norm": False} | checkpoint["hyper_parameters"]
    changes = {"architecture": architecture, "learner": learner, "env": env}
    return checkpoint | changes | {"hyper_parameters": settings, "format_version": 2}
