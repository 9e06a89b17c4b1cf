"""What `fit`, `run` and `lit_dppo.train` are asked to do."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import lit_dppo
from lit_dppo.cli.config import Config
from lit_dppo.cli.recipes import find_config, is_recipe, recipe_named
from lit_dppo.errors import UsageError, tell
from lit_dppo.settings import as_list

Overrides = Sequence[Mapping[str, Any]]
# What the task recipes set, and a resume cannot change.
_FIXED_FOR_A_RUN = ("optimizer", "hidden_sizes", "activation", "log_std_init")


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
    paths = [find_config(str(file)) for file in files]
    if resume is not None:
        _take_up(Path(resume).expanduser(), request)
        _require_function_again(request.config.values["data"].get("env"), overrides)
        for path in _retuned_recipes(request.config, paths, overrides):
            tell(f"The recipe {path.stem} no longer fits this run, which keeps its own settings.")
            paths.remove(path)
    elif not files and (recipe := task_recipe(_merged([], overrides))):
        paths, request.recipe = [recipe], recipe.stem
    for path in paths:
        request.config.add_file(path)
        if is_recipe(path) and _sets_episode_length(paths, overrides):
            request.config.add({"data.first_episode_steps": None})
    for override in overrides:
        request.config.add(override)
    return request


def _merged(paths: Sequence[Path], overrides: Overrides) -> Config:
    """A look ahead at some of the sources. Pipes are left out, as they can be read only once."""
    asked = Config(partial=True)
    for path in filter(Path.is_file, paths):
        asked.add_file(path)
    for override in overrides:
        asked.add(override)
    return asked


def _sets_episode_length(paths: Sequence[Path], overrides: Overrides) -> bool:
    """Who asks for episodes of some length does not mean a recipe to start them shorter."""
    own = _merged([path for path in paths if not is_recipe(path)], overrides)
    return "episode_steps" in own.values["data"] or bool(own.values["data"].get("whole_episodes"))


def _require_function_again(env: Any, overrides: Overrides) -> None:
    """Another function may have the same name by now: all lambdas do."""
    from lit_dppo.envs.naming import is_object

    if is_object(env) and "env" not in _merged([], overrides).values["data"]:
        raise UsageError(
            f"this run's environment was {env}. Resume it with lit_dppo.train(function, "
            "resume=RUN), or name the environment with --env."
        )


def task_recipe(config: Config) -> Path | None:
    model = config.model_path.removeprefix("lit_dppo.")
    return recipe_named(f"{config.values['data'].get('env')}_{model}")


def recipes_of(saved: Config, paths: Sequence[Path], asked: Config) -> list[Path]:
    """The recipes among the paths, unless they ask for another task or model than the saved."""
    others = [
        asked.file_of(f"{section}.{key}")
        for section, key in (("data", "env"), ("model", "class_path"))
        if asked.values[section].get(key) != saved.values[section].get(key)
    ]
    return [path for path in paths if is_recipe(path) and path not in others]


def _retuned_recipes(saved: Config, paths: Sequence[Path], overrides: Overrides) -> list[Path]:
    """A job that names its recipe again when it resumes must outlive a release that changes it."""
    asked = _merged(paths, overrides)
    before, now = saved.values["model"], asked.values["model"]
    changed = [key for key in _FIXED_FOR_A_RUN if key in now and now[key] != before.get(key)]
    causes = [asked.file_of(f"model.{key}") for key in changed]
    return [path for path in recipes_of(saved, paths, asked) if path in causes]


def _take_up(run: Path, request: Request) -> None:
    from lit_dppo.deploy.checkpoint import find_checkpoint, read_checkpoint

    folder = run
    if _never_saved(run):
        tell(f"{run} has no checkpoint yet, so it starts from the beginning.")
    else:
        request.checkpoint = find_checkpoint(run, ("last.ckpt",))
        home = request.checkpoint.absolute().parent
        folder = home.parent
        if not (home.name == "checkpoints" and (folder / "config.yaml").is_file()):
            request.config.add(
                _safe_config(read_checkpoint(request.checkpoint)), request.checkpoint
            )
            return
    request.config.add_file(folder / "config.yaml")
    # Going on from an earlier checkpoint would overwrite later work, so that takes a new folder.
    is_latest = request.checkpoint is None or request.checkpoint.name == "last.ckpt"
    if is_latest and (request.out or folder).resolve() == folder.resolve():
        request.out, request.continuing = run if run.resolve() == folder.resolve() else folder, True


def _never_saved(run: Path) -> bool:
    """Whether it is a run of ours that ended before its first checkpoint."""
    is_ours = (run / "config.yaml").is_file() and (run / ".lock").exists()
    if not is_ours or any(run.rglob("last.ckpt")):
        return False
    summary = run / "summary.json"
    has_learnt = summary.exists() and json.loads(summary.read_text())["env_steps"] > 0
    return not (has_learnt and any(run.rglob("*.ckpt")))


def _safe_config(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """A lone checkpoint is not trusted to name loggers, plugins, callbacks or a cluster."""
    config, data = checkpoint.get("config") or {}, dict(checkpoint["data"], ray=None)
    listed = as_list(config.get("trainer", {}).get("callbacks"))
    ours = {f"lit_dppo.{name}" for name in lit_dppo.__all__}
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
