"""`sweep.yaml`, which keeps the runs of one sweep to one set of settings."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_dppo.cli import yaml_text
from lit_dppo.cli.config import Config
from lit_dppo.cli.recipes import find_config
from lit_dppo.cli.request import Overrides, Request, make_request, recipes_of, task_recipe
from lit_dppo.errors import UsageError, tell


def planned_request(folder: Path, files: Sequence[str], overrides: Overrides) -> Request:
    """If a release has retuned the task's recipe, the sweep's saved settings stand in for it."""
    request, path = make_request("run", files, overrides), folder / "sweep.yaml"
    if not path.exists():
        return request
    saved, paths = yaml_text.read(path), [find_config(str(file)) for file in files]
    config = _config_of(saved["config"])
    recipes = recipes_of(config, paths, request.config)
    if (recipe := task_recipe(config)) and request.recipe == recipe.stem:
        recipes = [recipe]
    if all(saved.get("recipe") == _digest(recipe) for recipe in recipes):
        return request
    tell(f"The recipe may have changed since, so this sweep keeps the settings in {path}.")
    for file in paths:
        if file not in recipes:
            config.add_file(file)
    for override in overrides:
        config.add(override)
    return Request("run", config)


def keep_plan(folder: Path, plan: dict[str, Any]) -> None:
    from lit_dppo.cli.session import resolve
    from lit_dppo.deploy.files import write_whole

    path = folder / "sweep.yaml"
    if not path.exists():
        recipe = _digest(task_recipe(_config_of(plan["config"])))
        write_whole(path, yaml_text.dump(plan | {"recipe": recipe}).encode())
        return
    saved = yaml_text.read(path)
    # Keys that a later release has added to configs do not make it another sweep.
    saved["config"] = resolve(_config_of(saved["config"]))
    if any(saved.get(key) != value for key, value in plan.items()):
        raise UsageError(
            f"{folder} holds a sweep with other settings (see {path}). Name another --out."
        )


def _config_of(values: dict[str, Any]) -> Config:
    config = Config()
    config.add(values)
    return config


def _digest(recipe: Path | None) -> str | None:
    return hashlib.sha256(recipe.read_bytes()).hexdigest() if recipe else None
