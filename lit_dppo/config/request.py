"""What `fit`, `run` and `lit_dppo.train` are asked to do."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lit_dppo.config.fine_tuning import inherited
from lit_dppo.config.merging import Config, read_document
from lit_dppo.config.recipes import find_config, is_recipe, recipe_named
from lit_dppo.errors import tell

Source = tuple[Mapping[str, Any], Path | None]  # a document, and the file that held it


@dataclasses.dataclass
class Request:
    driver: str  # fit or run
    config: Config
    out: Path | None = None
    checkpoint: Path | None = None  # to resume from
    continuing: bool = False  # in the folder that is being resumed
    recipe: str | None = None  # if one was picked unasked
    instances: dict[str, Any] = dataclasses.field(default_factory=dict)  # `model` and `data`


def make_request(
    driver: str,
    files: Sequence[str],
    overrides: Sequence[Mapping[str, Any]],
    out: Any = None,
    saved: Source | None = None,
    may_pick_recipe: bool = True,
) -> Request:
    """Weakest first: the saved run or else the recipe and `init_from`, the files, overrides."""
    request = Request(driver, Config(), None if out is None else Path(out).expanduser())
    paths = [find_config(str(file)) for file in files]
    sources: list[Source] = [(read_document(path), path) for path in paths]
    sources += [(override, None) for override in overrides]
    if saved:
        own = _recipes_of(saved, sources)
        for path in own:
            tell(f"This run was made from the recipe {path.stem}, and keeps its own settings.")
        sources = [saved, *(source for source in sources if source[1] not in own)]
    elif (asked := _merged(sources)).values.get("init_from"):
        earlier = inherited(asked)
        sources = [earlier, *sources]
        # Kwargs are laid over its own, as in `evaluate`, or naming one would drop the robot.
        for key in earlier[0]["data"].keys() & {"env_kwargs", "eval_env_kwargs"}:
            if isinstance(given := asked.values["data"].get(key), Mapping):
                sources.append(({f"data.{key}": earlier[0]["data"][key] | dict(given)}, None))
    if may_pick_recipe and not (files or saved):
        env, model = _task(sources)
        if recipe := recipe_named(
            f"{str(env).removeprefix('lit_dppo.tasks:')}_{model.removeprefix('lit_dppo.')}"
        ):
            sources, request.recipe = [(read_document(recipe), recipe), *sources], recipe.stem
    config = request.config
    for document, file in sources:
        config.add(document, file)
        if file and is_recipe(file):
            config.values["recipes"] = [*(config.values.get("recipes") or []), file.stem]
    # An explicit episode length turns off the recipe's length schedule.
    explicit = {key for key, file in config.files.items() if not is_recipe(file)}
    whole = "data.whole_episodes" in explicit and config.values["data"]["whole_episodes"]
    if (whole or "data.episode_steps" in explicit) and "data.first_episode_steps" not in explicit:
        config.values["data"]["first_episode_steps"] = None
    return request


def _recipes_of(saved: Source, sources: Sequence[Source]) -> list[Path]:
    """Naming one of these again changes nothing, even if a later release has retuned it."""
    named = [file for _, file in sources if file and is_recipe(file)]
    if (recorded := saved[0].get("recipes", [])) is None:  # then any that asks for the same task
        return named if _task([saved, *sources]) == _task([saved]) else []
    return [file for file in named if file.stem in recorded]


def _task(sources: Sequence[Source]) -> tuple[Any, str]:
    """The environment and the model."""
    config = _merged(sources)
    return config.values["data"].get("env"), config.model_path


def _merged(sources: Sequence[Source]) -> Config:
    """Lists may be added to, so they start out empty."""
    config = Config({"model": {"hidden_sizes": [], "actor_keys": [], "critic_keys": []}})
    for source in sources:
        config.add(*source)
    return config
