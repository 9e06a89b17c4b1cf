"""What `fit`, `run` and `lit_dppo.train` are asked to do."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import lit_dppo
from lit_dppo.cli.config import Config
from lit_dppo.cli.recipes import find_config, recipe_named
from lit_dppo.errors import UsageError, tell

Overrides = Sequence[Mapping[str, Any]]


@dataclasses.dataclass
class Request:
    driver: str  # fit or run
    config: Config
    out: Path | None = None
    checkpoint: Path | None = None  # to resume from
    continuing: bool = False  # in the folder that is being resumed
    recipe: str | None = None  # if one was picked unasked


def make_request(
    driver: str, files: Sequence[str], overrides: Overrides, out: Any = None, resume: Any = None
) -> Request:
    """Sources, weakest first: the resumed run or the task's recipe, the files, the overrides."""
    request = Request(driver, Config(), None if out is None else Path(out).expanduser())
    if resume is not None:
        _take_up(Path(resume).expanduser(), request)
    elif not files and (recipe := _recipe_for(overrides)):
        request.config.add_file(recipe)
        request.recipe = recipe.stem
    for file in files:
        request.config.add_file(find_config(str(file)))
    for override in overrides:
        request.config.add(override)
    return request


def _recipe_for(overrides: Overrides) -> Path | None:
    asked = Config()
    for override in overrides:
        asked.add(override)
    model = asked.model_path.removeprefix("lit_dppo.")
    return recipe_named(f"{asked.values['data'].get('env')}_{model}")


def _take_up(run: Path, request: Request) -> None:
    from lit_dppo.deploy.checkpoint import find_checkpoint, read_checkpoint

    if (run / "config.yaml").is_file() and not any((run / "checkpoints").glob("*.ckpt")):
        tell(f"{run} has no checkpoint yet, so it starts from the beginning.")
        folder, is_latest = run, True
    else:
        request.checkpoint = find_checkpoint(run, ("last.ckpt",))
        folder = request.checkpoint.absolute().parent.parent
        is_latest = request.checkpoint.parts[-2:] == ("checkpoints", "last.ckpt")
    has_config = (folder / "config.yaml").is_file()
    if request.checkpoint is None or (
        has_config and request.checkpoint.absolute().parent.name == "checkpoints"
    ):
        request.config.add_file(folder / "config.yaml")
    else:
        request.config.add(_safe_config(read_checkpoint(request.checkpoint)), request.checkpoint)
    # Going on from an earlier checkpoint would overwrite later work, so that takes a new folder.
    if (
        is_latest
        and has_config
        and (request.out is None or request.out.resolve() == folder.resolve())
    ):
        request.out, request.continuing = run if run.is_dir() else folder, True


def _safe_config(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """A lone checkpoint is not trusted to name loggers, plugins, callbacks or a cluster."""
    config, data = checkpoint.get("config") or {}, dict(checkpoint["data"], ray=None)
    callbacks = config.get("trainer", {}).get("callbacks") or []
    ours = {f"lit_dppo.{name}" for name in lit_dppo.__all__}
    listed = callbacks if isinstance(callbacks, list) else [callbacks]
    arguments = checkpoint["hyper_parameters"]
    if "class_path" in repr(arguments):
        raise UsageError("this checkpoint's settings name classes: resume it from its run folder")
    return {
        "seed_everything": data.pop("seed"),
        "steps": data.pop("steps"),
        "eval_every": config.get("eval_every"),
        "model": {
            **arguments,
            "class_path": config.get("model", {}).get("class_path", checkpoint["algorithm"]),
        },
        "data": data,
        "trainer": {
            "callbacks": [c for c in listed if isinstance(c, dict) and c.get("class_path") in ours]
        },
    }
