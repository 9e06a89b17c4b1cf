"""Errors that are shown as a short message, without a traceback."""

import difflib
import importlib
import os
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from lit_dppo.redaction import scrub

# Where code is that is not the user's own.
INSTALLED = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    os.path.dirname(__file__) + os.sep,
)


class UsageError(ValueError):
    """A mistake in a command, a config or a file. The command exits with status 2."""


class SettingError(UsageError):
    """A bad value for one key, which lets the command name the file that set it."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key

    def __str__(self) -> str:
        return " ".join(self.args)


class EnvError(UsageError):
    """The environment cannot be trained on truthfully. A new worker would meet it again."""


class RunError(RuntimeError):
    """The work cannot go on, for a reason that is known. The command exits with status 1."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or nothing when none is close."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[close[0]]}?" if close else ""


def describe(error: BaseException) -> str:
    """An error from a user's code, with the last place in that code, or else the last of all."""
    # Code that has travelled to a worker has lost its file name, but its module has not.
    places = [
        (frame.f_globals.get("__file__") or frame.f_code.co_filename, line, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    own = [place for place in places if not place[0].startswith((*INSTALLED, "<frozen"))]
    # Gymnasium appends all of an environment's kwargs.
    text = scrub(str(error).partition(" was raised from the environment creator")[0])
    words = f"{type(error).__name__}: {text}" if text else type(error).__name__
    if not places:
        return words
    file, line, function = (own or places)[-1]
    return f"{words} ({os.path.basename(file)}, line {line}, in {function})"


def require_unchanged(key: str, before: object, now: object) -> None:
    """Refuse a setting that a resume has changed."""
    if before != now:
        raise SettingError(key, f"cannot change on a resume: it was {before}, and is now {now}")


def require_path(path: Path) -> None:
    """Refuse a missing path, and offer the closest one."""
    if not path.exists():
        nearby = map(str, path.parent.iterdir()) if path.parent.is_dir() else []
        raise UsageError(f"{path} does not exist.{suggestion(str(path), nearby)}")


def install_hint(extra: str) -> str:
    """How to get an extra. The project is installed from its source folder."""
    return f'Install it with: pip install ".[{extra}]" (in the lit-dppo source folder)'


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"this needs the {extra} extra ({error}). {install_hint(extra)}") from None


def tell(message: str) -> None:
    """A line for the user. Standard output is kept for results."""
    from tqdm import tqdm

    tqdm.write(scrub(message), file=sys.stderr)  # keeps a progress bar whole
    sys.stderr.flush()
