"""Checks a run folder's `config.yaml` against the copy that its checkpoint holds."""

import contextlib
from pathlib import Path
from typing import Any

from lit_dppo.checkpoint.format import Checkpoint, read_checkpoint
from lit_dppo.config import yaml_text
from lit_dppo.config.merging import Config, read_document
from lit_dppo.errors import UsageError, tell


def whole_config(file: Path, checkpoint: Checkpoint) -> dict[str, Any]:
    """The file, which a user may have edited, unless it was cut short."""
    own = checkpoint["config"]
    if own and _is_cut_short(file, own):
        tell(f"{file} was cut short, so the checkpoint's own copy of it is used.")
        return own
    return read_document(file)


def warn_of_cut_files(config: Config) -> None:
    """For a new run that is given an earlier run's `config.yaml`."""
    for file in {file for file in config.files.values() if file and file.name == "config.yaml"}:
        with contextlib.suppress(UsageError):
            checkpoint = file.parent / "checkpoints" / "last.ckpt"
            if (own := read_checkpoint(checkpoint)["config"]) and _is_cut_short(file, own):
                tell(f"Warning: {file} was cut short. It lacks settings that {checkpoint} has.")


def _is_cut_short(file: Path, own: object) -> bool:
    whole = yaml_text.dump(own).encode().rstrip()
    content = file.read_bytes().rstrip(b"\0").replace(b"\r\n", b"\n")  # a crash may leave zeros
    if whole.startswith(content):
        return content != whole
    # One that was edited first has lost the section that every run's config ends with.
    return not any(str(key).startswith("trainer") for key in read_document(file))
