"""Finds what `--resume` means: the checkpoint, the run's own settings, and the folder to use."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_dppo.checkpoint.format import Checkpoint, find_checkpoint, read_checkpoint
from lit_dppo.checkpoint.migrations.configs import upgrade_config
from lit_dppo.checkpoint.migrations.summaries import read_summary
from lit_dppo.config.merging import OUR_CALLBACKS, Config, Source, read_document
from lit_dppo.config.missing_secrets import keep_missing
from lit_dppo.config.recipes import is_recipe
from lit_dppo.envs import naming
from lit_dppo.envs.trust import require_trusted
from lit_dppo.errors import UsageError, tell
from lit_dppo.resume.stored_config import whole_config
from lit_dppo.settings import as_list


class StoredRun:
    """A run folder, or a checkpoint inside or outside one.

    Attributes:
        checkpoint: To resume from. It is None if the run ended before its first.
        folder: The run folder that holds it, if one does.
    """

    def __init__(self, run: Path) -> None:
        self.checkpoint = None if _never_saved(run) else find_checkpoint(run, ("last.ckpt",))
        self.folder = run
        if self.checkpoint is None:
            tell(f"{run} has no checkpoint yet, so it starts from the beginning.")
        elif (folder := self.checkpoint.absolute().parent.parent).resolve() != run.resolve():
            self.folder = folder
        self._is_lone = self.checkpoint is not None and not _is_in_run_folder(self.checkpoint)

    def continues_in(self, out: Path | None) -> bool:
        """Going on from an earlier checkpoint would overwrite later work, so that is a new run."""
        is_latest = self.checkpoint is None or self.checkpoint.name == "last.ckpt"
        is_same_folder = (out or self.folder).resolve() == self.folder.resolve()
        return is_latest and is_same_folder and not self._is_lone

    def config_with(self, sources: Sequence[Source]) -> Config:
        """The run's own settings, overridden by the user's."""
        saved, file = self._settings()
        own_recipes = _own_recipes(saved, sources)
        for path in own_recipes:
            tell(f"This run was made from the recipe {path.stem}, and keeps its own settings.")
        others = [source for source in sources if source[1] not in own_recipes]
        config = Config.merged([(saved, file), *others])
        config.resumed_file = file
        keep_missing(config, Config(saved))
        if config.values.get("init_from") != saved.get("init_from"):
            raise UsageError(
                "--init-from starts a new run, and --resume goes on with one. Choose one."
            )
        _leave_out_objects(config, file)
        if self._is_lone and config.files.get("data.env") == file:
            require_trusted(config.values["data"]["env"])
        return config

    def _settings(self) -> tuple[dict[str, Any], Path]:
        """They, and the file that held them."""
        file = self.folder / "config.yaml"
        if self.checkpoint is None:
            return upgrade_config(read_document(file)), file
        checkpoint = read_checkpoint(self.checkpoint)
        if self._is_lone:
            file = self.checkpoint
            saved = _safe_config(checkpoint)
        else:
            saved = whole_config(file, checkpoint)
        return _without_automatic(upgrade_config(saved), checkpoint, file), file


def _without_automatic(
    saved: dict[str, Any], checkpoint: Checkpoint, file: Path
) -> dict[str, object]:
    """What a rule decided is not the user's choice, unless they have edited it since."""
    config = Config()
    config.add(saved, file)
    used = {"model": checkpoint["hyper_parameters"], "data": checkpoint["data"]}
    for key in checkpoint["automatic"]:
        section, _, name = key.partition(".")
        if name in config.values[section] and config.values[section][name] == used[section][name]:
            del config.values[section][name]
    return config.values


def _own_recipes(saved: dict[str, Any], sources: Sequence[Source]) -> list[Path]:
    """Naming one of these again changes nothing, even if a later release has retuned it."""
    named = [file for _, file in sources if file and is_recipe(file)]
    if saved["recipes"] is not None:
        return [file for file in named if file.stem in saved["recipes"]]
    # They are unknown, so any may be the run's own that leaves the environment and model alone.
    before = Config.preview([(saved, None)])
    now = Config.preview([(saved, None), *sources])
    is_same_env = before.values["data"].get("env") == now.values["data"].get("env")
    return named if is_same_env and before.model_path == now.model_path else []


def _leave_out_objects(config: Config, file: Path) -> None:
    """Python objects that the run was given, and that have not been passed again."""
    env = config.values["data"].get("env")
    if naming.is_object(env):  # another function may have its name by now: all lambdas do
        raise UsageError(
            f"this run's environment was {env}. Resume it with lit_dppo.train(function, "
            "resume=RUN), or name the environment with --env."
        )
    trainer = config.values["trainer"]
    for key, value in list(trainer.items()):
        if lost := [item for item in as_list(value) if not naming.is_plain(item)]:
            tell(
                f"trainer.{key} had {', '.join(map(str, lost))}, which {file.name} cannot hold. "
                "The run goes on without it, unless you pass it to lit_dppo.train again."
            )
            trainer[key] = [item for item in as_list(value) if item not in lost]
            if not trainer[key]:
                del trainer[key], config.files[f"trainer.{key}"]


def _safe_config(checkpoint: Checkpoint) -> dict[str, object]:
    """A lone checkpoint is not trusted to name loggers, plugins, callbacks or a cluster."""
    config = checkpoint["config"]
    data = dict(checkpoint["data"], ray=None)
    listed = as_list(config.get("trainer", {}).get("callbacks"))
    ours = {f"lit_dppo.{name}" for name in OUR_CALLBACKS}
    hparams = {key: value for key, value in checkpoint["hyper_parameters"].items() if key[0] != "_"}
    model = config.get("model", {"class_path": checkpoint["algorithm"], "init_args": hparams})
    optimization = {key: config[key] for key in ("optimizer", "lr_scheduler") if key in config}
    arguments = [section.get("init_args") for section in (model, *optimization.values())]
    stock = ("torch.optim.", "lightning.pytorch.cli.")
    are_stock = all(section["class_path"].startswith(stock) for section in optimization.values())
    if "class_path" in repr([hparams, *arguments]) or not are_stock:
        raise UsageError("this checkpoint's settings name classes: resume it from its run folder")
    return {
        "seed_everything": data.pop("seed"),
        "steps": data.pop("steps"),
        **{key: config[key] for key in ("eval_every", "recipes") if key in config},
        "model": model,
        "data": data,
        "trainer": {
            "callbacks": [c for c in listed if isinstance(c, dict) and c.get("class_path") in ours]
        },
        **optimization,
    }


def _never_saved(folder: Path) -> bool:
    """Whether it is a run of ours that ended before its first checkpoint was due."""
    is_ours = (folder / "config.yaml").is_file() and (folder / ".lock").exists()
    if not is_ours or any(folder.rglob("last.ckpt")):
        return False
    if _has_got_further(folder):
        others = sorted(map(str, folder.glob("checkpoints/*.ckpt")))
        advice = f"Resume from {others[0]}" if others else "Restore it, or start anew with --config"
        raise UsageError(f"{folder} has trained, but has lost its checkpoints/last.ckpt. {advice}.")
    return True


def _has_got_further(folder: Path) -> bool:
    """Whether it got past its first iteration, after which the first checkpoint is written."""
    if {path.name for path in folder.glob("checkpoints/resume-*.pkl")} - {"resume-1.pkl"}:
        return True
    if not (folder / "summary.json").exists():  # it is written before the first rollout
        return any(folder.glob("checkpoints/*"))
    try:
        summary = read_summary(folder)
    except ValueError:
        return True
    has_ended = summary["status"] not in ("running", "failed")
    has_gone_on = summary["iterations"] > 1 or any(folder.rglob("*.ckpt"))
    return summary["env_steps"] > 0 and (has_ended or has_gone_on)


def _is_in_run_folder(checkpoint: Path) -> bool:
    """A stock LightningCLI's folder is laid out like ours, but it signs its config."""
    config = checkpoint.absolute().parent.parent / "config.yaml"
    is_beside = checkpoint.absolute().parent.name == "checkpoints" and config.is_file()
    return is_beside and not config.read_bytes().startswith(b"# lightning")
