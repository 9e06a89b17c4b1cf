"""Keeps `last.ckpt`, with the environment state that goes with it."""

from lit_dppo.algorithms.hooks import RunCallback
from lit_dppo.algorithms.resume import save_experience
from lit_dppo.algorithms.run import Run
from lit_dppo.deploy.checkpoint import write_checkpoint

_INTERVAL_SECONDS = 25  # leaves a margin below the 30 that are promised


class LastCheckpoint(RunCallback):
    order = 3

    def __init__(self) -> None:
        self._saved_seconds: float | None = None

    def on_iteration_end(self, run: Run) -> None:
        next_chance = run.progress.seconds + run.iteration_seconds
        is_due = (
            self._saved_seconds is None or next_chance >= self._saved_seconds + _INTERVAL_SECONDS
        )
        if is_due and not run.over:
            self._save(run)

    def on_run_end(self, run: Run) -> None:
        self._save(run)

    def _save(self, run: Run) -> None:
        self._saved_seconds = run.progress.seconds
        folder = run.folder / "checkpoints"
        current = save_experience(run, folder)
        if run.is_first_rank:
            write_checkpoint(run.checkpoint(), folder / "last.ckpt")
            for stale in {*folder.glob("resume-*.pkl"), *folder.glob(".*.partial")} - {current}:
                stale.unlink()
