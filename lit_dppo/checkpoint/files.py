"""Writes files so that a crash or a full disk leaves the previous version whole."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from lit_dppo.errors import RunError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a sibling path to write to, which takes the place of `path` once it is complete."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise RunError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_whole(path: Path, content: bytes) -> None:
    """A crash leaves any previous file whole."""
    with replacing(path) as partial:
        partial.write_bytes(content)
