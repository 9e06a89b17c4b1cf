"""Sees to it that a resumed run's folder stands for a policy of its present task."""

import itertools
from pathlib import Path

from lit_dppo.checkpoint.format import Checkpoint, read_checkpoint, write_checkpoint
from lit_dppo.checkpoint.secrets import without_secrets
from lit_dppo.errors import UsageError, tell
from lit_dppo.resume.task import is_same_task
from lit_dppo.runtime.run import Run, RunCallback


def read_kept(run: Run, name: str) -> Checkpoint | None:
    """On rank 0, that checkpoint of the run folder, if it is whole and of the present task."""
    path = run.checkpoint_path(name)
    if not (run.is_first_rank and path.exists()):
        return None
    try:
        checkpoint = read_checkpoint(path)
    except UsageError:
        return None
    return checkpoint if is_same_task(checkpoint, run.spec) else None


def copy_checkpoint(source: Path, target: Path) -> None:
    """Without the secrets that an earlier release may have stored in it."""
    write_checkpoint(without_secrets(read_checkpoint(source)), target)


class OutdatedCheckpoints(RunCallback):
    """Renames the checkpoints that would hide a resumed run's later work. It deletes none.

    Those are the ones of another task, and any that no callback has listed in `run.kept`.
    It waits for the first iteration, so a resume that fails changes nothing.
    """

    order = -1

    def on_run_start(self, run: Run) -> None:
        """Notes where the earlier work ended."""
        self._is_due = run.resumed and run.is_first_rank
        self._steps = run.progress.env_steps

    def on_iteration_end(self, run: Run) -> None:
        """Renames them, before any callback can write over one."""
        if not self._is_due:
            return
        self._is_due = False
        for name in ("solved", "best", "peak"):
            path = run.checkpoint_path(name)
            if name in run.kept or not path.exists():
                continue
            checkpoint = read_kept(run, name)
            if checkpoint is None:
                reason = "is not a policy for the task as it is set now"
            elif _is_ours(checkpoint):
                reason = "is not compared with later policies under these settings"
            else:
                continue
            target = path.rename(self._free_path(run, name))
            tell(f"{path.name} {reason}, so it is renamed to {target.name}.")
        last = run.checkpoint_path("last")
        if run.has_new_task and last.exists():
            copy_checkpoint(last, self._free_path(run, "last"))

    def _free_path(self, run: Run, name: str) -> Path:
        suffixes = itertools.chain([""], (f"-v{number}" for number in itertools.count(1)))
        paths = (run.checkpoint_path(f"{name}-until-{self._steps}{each}") for each in suffixes)
        return next(path for path in paths if not path.exists())


def _is_ours(checkpoint: Checkpoint) -> bool:
    """A user's own callback may keep a `best.ckpt` too."""
    return "gate" in checkpoint or "Evaluation" in checkpoint.get("callbacks", {})
