"""Finds, reads and writes checkpoints. docs/reliability.md describes the format."""

import io
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning_utilities import apply_to_collection

from lit_dppo.checkpoint.files import write_whole
from lit_dppo.checkpoint.migrations import FORMAT_VERSION
from lit_dppo.checkpoint.migrations.checkpoints import upgrade_checkpoint
from lit_dppo.errors import RunError, UsageError, require_path, suggestion
from lit_dppo.paths import user_path

BEST_FIRST = ("solved.ckpt", "best.ckpt", "last.ckpt")
_REQUIRED = ("state_dict", "architecture", "filter", "env", "data", "progress", "hyper_parameters")

Checkpoint = dict[str, Any]
PathLike = str | os.PathLike[str]


def find_checkpoint(run: PathLike, names: tuple[str, ...] = BEST_FIRST) -> Path:
    """`run` is a checkpoint, or a run folder, in which the first of `names` is taken."""
    path = user_path(run)
    if path.is_file():
        return path
    require_path(path)
    for name in names:
        for candidate in (path / "checkpoints" / name, path / name):
            if candidate.is_file():
                return candidate
    inner = sorted(path.glob("*/checkpoints"), key=os.path.getmtime)
    hint = f" Did you mean {inner[-1].parent}?" if inner else ""
    raise UsageError(f"{path} holds no checkpoint ({' or '.join(names)}).{hint}")


def read_checkpoint(path: Path) -> Checkpoint:
    """Unpickles no objects."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch does not look at the checksums
                raise zipfile.BadZipFile
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except Exception:
        others = [str(other) for other in path.parent.glob("*.ckpt") if other != path]
        raise UsageError(
            f"{path} is damaged, or is not a lit_dppo checkpoint.{suggestion(str(path), others)}"
        ) from None
    return up_to_date(checkpoint, str(path))


def up_to_date(checkpoint: object, source: str) -> Checkpoint:
    """In today's format. `source` names it in messages."""
    version = checkpoint.get("format_version") if isinstance(checkpoint, dict) else None
    if not (isinstance(checkpoint, dict) and isinstance(version, int)):
        raise UsageError(f"{source} is not a lit_dppo checkpoint: it has no format_version")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{source} has checkpoint format {version}, which is newer than this release reads "
            f"({FORMAT_VERSION}). Upgrade lit_dppo."
        )
    if missing := [key for key in _REQUIRED if key not in checkpoint]:
        raise UsageError(f"{source} is damaged: it lacks {', '.join(missing)}")
    return upgrade_checkpoint(checkpoint)


def write_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    """Refuses what `read_checkpoint` could not open, as users' hooks may add anything."""
    content = _serialised(checkpoint)
    kinds = _unsafe_kinds(content)
    if kinds:  # most often NumPy's numbers, as from a schedule with `np.cos`
        checkpoint = apply_to_collection(checkpoint, np.generic, lambda number: number.item())
        kinds = _unsafe_kinds(content := _serialised(checkpoint))
    if kinds:
        parts = checkpoint | checkpoint.get("callbacks", {}) | {"callbacks": None}
        keys = [str(key) for key, part in parts.items() if _unsafe_kinds(_serialised(part))]
        raise RunError(
            f"cannot write {path}: its entry {', '.join(keys)} holds {', '.join(kinds)}. "
            "A checkpoint takes only tensors, numbers, text, lists and dicts."
        )
    write_whole(path, content)


def _serialised(thing: object) -> bytes:
    content = io.BytesIO()
    torch.save(thing, content)
    return content.getvalue()


def _unsafe_kinds(content: bytes) -> list[str]:
    return sorted(torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(content)))
