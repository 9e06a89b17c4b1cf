"""The one place that brings stored files up to date. Everything else sees today's format."""

from typing import Any

from lit_dppo.envs.observations import Observations

FORMAT_VERSION = 2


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


def upgrade_experience(saved: dict[str, Any], layout: Observations) -> dict[str, Any]:
    """The contents of a resume's pickle, changed in place."""
    if saved.get("format_version", 1) == 1:
        _experience_from_1(saved, layout)
    replay = saved["replay"]
    if replay and "finals" not in replay:  # it held every observation twice
        arrays, rows = replay["arrays"], slice(0, len(replay["arrays"]["linked"]))
        following, cuts = arrays.pop("next_observations")[rows], ~arrays["linked"][rows]
        replay["finals"] = {int(row): following[row].tobytes() for row in cuts.nonzero()[0]}
    return saved


def _experience_from_1(saved: dict[str, Any], layout: Observations) -> None:
    """Format 1 held flat observations."""
    for state in filter(None, saved["states"]):
        state["episode"][1] = layout.from_flat(state["episode"][1])
    tables = [saved.get("ahead", {}).get("segment", {}), (saved["replay"] or {}).get("arrays", {})]
    for table in tables:
        for name in table.keys() & {"observations", "final_observations", "next_observations"}:
            table[name] = layout.from_flat(table[name])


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
