"""Claims a run folder, so that no run is overwritten and no two runs share one."""

import contextlib
import fcntl
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path

from lit_dppo.errors import UsageError
from lit_dppo.paths import check_for_tensorboard

_TRACES = ("config.yaml", "summary.json", "checkpoints")


@contextlib.contextmanager
def claim(out: Path | None, home: Path, continuing: bool = False) -> Iterator[Path]:
    """`out`, or the next free `version_N` in `home`. The lock ends with this process."""
    check_for_tensorboard((out or home).absolute())
    try:
        is_new = out is None or not out.exists()
        folder = out or _new_version(home)
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("a")
    except OSError as error:
        raise UsageError(f"cannot write to {out or home}: {error.strerror}") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another run is writing to {folder}") from None
        except OSError:
            pass  # some cluster file systems have no locks, which is no reason not to train
        if not continuing and any((folder / name).exists() for name in _TRACES):
            raise UsageError(
                f"{folder} already holds a run. Continue it with --resume, or name another --out."
            )
        try:
            yield folder
        except UsageError:
            if is_new and not any(folder.rglob("checkpoints")):
                shutil.rmtree(folder)  # so that the corrected command can use the same name
            raise


def _new_version(home: Path) -> Path:
    home.mkdir(parents=True, exist_ok=True)
    numbers = [path.name.removeprefix("version_") for path in home.glob("version_*")]
    for number in itertools.count(max((int(n) + 1 for n in numbers if n.isdigit()), default=0)):
        with contextlib.suppress(FileExistsError):  # another run may take it first
            (folder := home / f"version_{number}").mkdir()
            break
    return folder
