"""What `fit`, `run` and `lit_dppo.train` are asked to do."""

import dataclasses
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from lit_dppo.config.merging import Config, Source, read_document
from lit_dppo.config.recipe_choice import recipe_for
from lit_dppo.config.recipes import find_config
from lit_dppo.paths import user_path


@dataclasses.dataclass
class Request:
    """One run's config, and where it starts from and is written to.

    Attributes:
        driver: `fit` or `run`.
        config: Everything that the user has asked for, merged.
        out: The run folder, if one is named.
        checkpoint: To resume from.
        continuing: Whether it goes on in the folder that is being resumed.
        instances: A `model` and a `data` that the user has built.
        unused_recipe: The one that a model's class would have got, in place of its instance.
        home: What relative paths start from. A user's code may change the working directory.
    """

    driver: str
    config: Config
    out: Path | None = None
    checkpoint: Path | None = None
    continuing: bool = False
    instances: dict[str, Any] = dataclasses.field(default_factory=dict)
    unused_recipe: str | None = None
    home: Path = dataclasses.field(default_factory=Path.cwd)

    @property
    def recipe(self) -> str | None:
        """The name of a recipe that was picked because the user named no config."""
        return self.config.picked_recipe.stem if self.config.picked_recipe else None


def make_request(
    driver: str,
    files: Sequence[str],
    overrides: Sequence[Mapping[str, object]],
    out: str | PathLike[str] | None = None,
    model_is_instance: bool = False,
) -> Request:
    """For a new run. Later sources win: a recipe, `init_from`, the files, then the overrides."""
    request = Request(driver, Config(), None if out is None else user_path(out))
    sources = _sources(files, overrides)
    asked = Config.preview(sources)
    if asked.values.get("init_from"):
        from lit_dppo.resume.fine_tuning import with_inherited  # it needs torch

        sources = with_inherited(asked, sources)
        asked = Config.preview(sources)
    elif asked.values["data"].get("teacher"):
        from lit_dppo.resume.fine_tuning import with_teachers_task

        sources = with_teachers_task(asked, sources)
        asked = Config.preview(sources)
    recipe = None if files else recipe_for(asked)
    if recipe and model_is_instance:
        request.unused_recipe = recipe[1].stem
        recipe = None
    request.config = Config.merged([recipe, *sources] if recipe else sources)
    request.config.picked_recipe = recipe[1] if recipe else None
    return request


def resume_request(
    driver: str,
    files: Sequence[str],
    overrides: Sequence[Mapping[str, object]],
    out: str | PathLike[str] | None,
    run: str | PathLike[str],
) -> Request:
    """For `--resume`. The files and then the overrides win over the run's own settings."""
    from lit_dppo.resume.stored_run import StoredRun  # it needs torch

    request = Request(driver, Config(), None if out is None else user_path(out))
    stored = StoredRun(user_path(run))
    request.config = stored.config_with(_sources(files, overrides))
    request.checkpoint = stored.checkpoint
    if stored.continues_in(request.out):
        request.out = stored.folder
        request.continuing = True
    return request


def _sources(files: Sequence[str], overrides: Sequence[Mapping[str, object]]) -> list[Source]:
    paths = [find_config(str(file)) for file in files]
    sources: list[Source] = [(read_document(path), path) for path in paths]
    return sources + [(override, None) for override in overrides]
