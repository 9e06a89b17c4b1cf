"""Claims a run folder, so that no run is overwritten and no two runs share one."""

import contextlib
import fcntl
import itertools
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from lit_dppo.errors import UsageError

_TRACES = ("config.yaml", "summary.json", "checkpoints")


@contextlib.contextmanager
def claim(out: Path | None, home: Path, continuing: bool = False) -> Iterator[Path]:
    """`out`, or the next free `version_N` in `home`. The lock ends with this process."""
    is_new = out is None or not out.exists()
    try:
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


def never_saved(folder: Path) -> bool:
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
    """Than its first iteration, after which the first checkpoint is written."""
    if {path.name for path in folder.glob("checkpoints/resume-*.pkl")} - {"resume-1.pkl"}:
        return True
    if not (folder / "summary.json").exists():  # it is written before the first rollout
        return any(folder.glob("checkpoints/*"))
    try:
        summary = json.loads((folder / "summary.json").read_text())
    except ValueError:
        return True
    has_ended = summary["status"] not in ("running", "failed")
    # Format 1 did not count iterations.
    has_gone_on = summary.get("iterations", 2) > 1 or any(folder.rglob("*.ckpt"))
    return summary["env_steps"] > 0 and (has_ended or has_gone_on)


def is_in_run_folder(checkpoint: Path) -> bool:
    """Of ours. A stock LightningCLI's is laid out alike, and signs its config."""
    config = checkpoint.absolute().parent.parent / "config.yaml"
    is_beside = checkpoint.absolute().parent.name == "checkpoints" and config.is_file()
    return is_beside and not config.read_bytes().startswith(b"# lightning")


def _new_version(home: Path) -> Path:
    home.mkdir(parents=True, exist_ok=True)
    numbers = [path.name.removeprefix("version_") for path in home.glob("version_*")]
    for number in itertools.count(max((int(n) + 1 for n in numbers if n.isdigit()), default=0)):
        with contextlib.suppress(FileExistsError):  # another run may take it first
            (folder := home / f"version_{number}").mkdir()
            break
    return folder
