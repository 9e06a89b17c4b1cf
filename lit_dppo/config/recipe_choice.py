"""Picks the recipe for an environment and a model, or for the ones that they extend."""

import contextlib
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registration

from lit_dppo.config.merging import MODELS, Config, read_document
from lit_dppo.config.recipes import recipe_named
from lit_dppo.envs import naming
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.errors import UsageError, tell
from lit_dppo.settings import whole

# The tasks whose recipes suit a subclass. The others' rely on a registered reward threshold.
_TASK_PACKAGES = ("lit_dppo.tasks.", "gymnasium.envs.mujoco.")
_FOLLOW_COPIES = ("minibatch_size", "updates_per_step", "warmup_steps", "replay_size")
_TUNED_FOR_REWARDS = ("epochs", "minibatch_size")  # a student gains from more updates
_MANY_COPIES = 1024


def recipe_for(asked: Config) -> tuple[dict[str, object], Path] | None:
    """The recipe `<environment>_<model>`. A subclass of either gets that of its base."""
    recipe = _find(asked)
    copies = asked.values["data"].get("num_envs")
    if recipe and whole(1).accepts(copies):
        _scale(recipe[0], int(copies))
    if recipe and asked.values["data"].get("teacher"):
        for name in _TUNED_FOR_REWARDS:
            recipe[0]["model"].get("init_args", {}).pop(name, None)
    return recipe


def _scale(recipe: dict[str, Any], copies: int) -> None:
    """Sizes that were tuned for far fewer copies give way to the defaults, which follow them."""
    if copies >= _MANY_COPIES:
        arguments = recipe["model"].get("init_args", {})
        for name in _FOLLOW_COPIES:
            arguments.pop(name, None)
        recipe.pop("steps", None)


def _find(asked: Config) -> tuple[dict[str, Any], Path] | None:
    env = asked.values["data"].get("env")
    if not env:
        return None
    with contextlib.suppress(UsageError):  # a bad name is reported when the run is built
        algorithm = _algorithm(asked.model_path)
        if path := recipe_named(f"{str(env).removeprefix('lit_dppo.tasks:')}_{algorithm}"):
            return read_document(path), path
        for task in _tasks_extended_by(EnvSpec.of(env).source()):
            if path := recipe_named(f"{task}_{algorithm}"):
                document = read_document(path)
                if "eval_env_kwargs" in document["data"] and not _takes_them(asked, document):
                    left_out = ", ".join(document["data"].pop("eval_env_kwargs"))
                    tell(f"Your task takes no {left_out}, so that part of the recipe is left out.")
                return document, path
    return None


def _algorithm(model_path: str) -> str | None:
    """The name of the one of our algorithms that the model is, or extends."""
    if (name := model_path.removeprefix("lit_dppo.")) in MODELS:
        return name
    for base in naming.import_class(model_path, object).__mro__:
        if base.__module__.startswith("lit_dppo."):
            return base.__name__
    return None


def _tasks_extended_by(source: object) -> list[str]:
    """The ids of the registered tasks among an environment class's bases, nearest first."""
    env_class = source.entry_point if isinstance(source, Registration) else source
    if not isinstance(env_class, type):
        return []
    bases = [f"{base.__module__}:{base.__qualname__}" for base in env_class.__mro__]
    tasks = [base for base in bases if base.startswith(_TASK_PACKAGES)]
    return [id for task in tasks for id, known in gym.registry.items() if known.entry_point == task]


def _takes_them(asked: Config, recipe: dict[str, Any]) -> bool:
    """Whether the task can be built with the recipe's kwargs for evaluation, if it can at all."""
    data = asked.values["data"]
    kwargs = data.get("env_kwargs") or {}
    if not isinstance(kwargs, dict):
        return True
    try:
        EnvSpec.of(data["env"], kwargs | recipe["data"]["eval_env_kwargs"]).inspect()
    except UsageError:
        EnvSpec.of(data["env"], kwargs).inspect()
        return False
    return True
