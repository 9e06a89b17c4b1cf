"""Finds what `--resume` means: the checkpoint, the run's own settings, and the folder to use."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lit_dppo.checkpoint.format import Checkpoint, PathLike, find_checkpoint, read_checkpoint
from lit_dppo.checkpoint.migrations.configs import upgrade_config
from lit_dppo.config.building import OUR_CALLBACKS
from lit_dppo.config.merging import Config, read_document
from lit_dppo.config.request import Request, make_request
from lit_dppo.envs import naming
from lit_dppo.errors import UsageError, tell
from lit_dppo.resume.stored_config import read_whole_config
from lit_dppo.runtime.folder import is_in_run_folder, never_saved
from lit_dppo.settings import as_list


def resume_request(
    driver: str,
    files: Sequence[str],
    overrides: Sequence[Mapping[str, Any]],
    out: PathLike | None,
    run: PathLike,
) -> Request:
    folder = run = Path(run).expanduser()
    checkpoint = None
    if never_saved(run):
        tell(f"{run} has no checkpoint yet, so it starts from the beginning.")
    else:
        checkpoint = find_checkpoint(run, ("last.ckpt",))
        folder = checkpoint.absolute().parent.parent
    file = folder / "config.yaml"
    if checkpoint and not is_in_run_folder(checkpoint):
        file, saved = checkpoint, _safe_config(read_checkpoint(checkpoint))
    else:
        saved = read_whole_config(file, checkpoint) if checkpoint else read_document(file)
    request = make_request(driver, files, overrides, out, (upgrade_config(saved), file))
    if request.config.values.get("init_from") != saved.get("init_from"):
        raise UsageError("--init-from starts a new run, and --resume goes on with one. Choose one.")
    request.checkpoint = checkpoint
    _leave_out_objects(request.config, file)
    # Going on from an earlier checkpoint would overwrite later work, so that takes a new folder.
    is_latest = file != checkpoint and (checkpoint is None or checkpoint.name == "last.ckpt")
    if is_latest and (request.out or folder).resolve() == folder.resolve():
        request.out, request.continuing = run if run.resolve() == folder.resolve() else folder, True
    return request


def _leave_out_objects(config: Config, file: Path) -> None:
    """Python objects that the run was given, and that have not been passed again."""
    env, trainer = config.values["data"].get("env"), config.values["trainer"]
    if naming.is_object(env):  # another function may have its name by now: all lambdas do
        raise UsageError(
            f"this run's environment was {env}. Resume it with lit_dppo.train(function, "
            "resume=RUN), or name the environment with --env."
        )
    for key, value in list(trainer.items()):
        if lost := [item for item in as_list(value) if not naming.is_plain(item)]:
            tell(
                f"trainer.{key} had {', '.join(map(str, lost))}, which {file.name} cannot hold. "
                "The run goes on without it, unless you pass it to lit_dppo.train again."
            )
            trainer[key] = [item for item in as_list(value) if item not in lost]
            if not trainer[key]:
                del trainer[key], config.files[f"trainer.{key}"]


def _safe_config(checkpoint: Checkpoint) -> dict[str, Any]:
    """A lone checkpoint is not trusted to name loggers, plugins, callbacks or a cluster."""
    config, data = checkpoint.get("config") or {}, dict(checkpoint["data"], ray=None)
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
