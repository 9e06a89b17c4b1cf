"""Reads a path that a user has typed."""

import os
from pathlib import Path

from lit_dppo.errors import UsageError


def user_path(given: str | os.PathLike[str]) -> Path:
    """With `~` or `~user` expanded. Refuses a user with no home, and a name it cannot encode."""
    path = Path(os.path.expanduser(given))
    try:
        os.fsencode(path)
    except UnicodeEncodeError:
        raise UsageError(f"this locale cannot name the file {path}. Set PYTHONUTF8=1.") from None
    first = str(given).partition("/")[0]
    if first.startswith("~") and first != "~" and not os.path.exists(os.path.expanduser(first)):
        raise UsageError(f"{given}: no home folder is known for {first}. Give the whole path.")
    return path


def check_for_tensorboard(folder: Path) -> None:
    """Refuses a name whose bytes the locale could not decode, as TensorBoard would fail on it."""
    try:
        str(folder).encode()
    except UnicodeEncodeError:
        raise UsageError(
            f"TensorBoard cannot use {folder}, whose name is not text in this locale. "
            "Set PYTHONUTF8=1, or use another name."
        ) from None
