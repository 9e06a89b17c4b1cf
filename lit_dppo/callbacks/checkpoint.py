"""Keeps `last.ckpt`, with the environment state that goes with it."""

import math
import time

from lit_dppo.algorithms.hooks import RunCallback
from lit_dppo.algorithms.resume import save_experience
from lit_dppo.algorithms.run import Run
from lit_dppo.deploy.checkpoint import write_checkpoint

_INTERVAL_SECONDS = 25  # leaves a margin below the 30 that are promised


class LastCheckpoint(RunCallback):
    order = 3

    def __init__(self) -> None:
        self._due_seconds = -math.inf
        self._saved_iteration = -1

    def on_iteration_end(self, run: Run) -> None:
        # The last one is saved too, before the final evaluation gets a chance to fail.
        if run.over or run.progress.seconds + run.iteration_seconds >= self._due_seconds:
            started = time.perf_counter()
            self._save(run)
            spent = run.ranks.first(time.perf_counter() - started)
            self._due_seconds = run.progress.seconds + spent + _INTERVAL_SECONDS

    def on_run_end(self, run: Run) -> None:
        self._save(run)

    def _save(self, run: Run) -> None:
        folder, iteration = run.folder / "checkpoints", run.progress.iteration
        if iteration != self._saved_iteration:
            self._experience, self._saved_iteration = save_experience(run, folder), iteration
        if run.is_first_rank:
            write_checkpoint(run.checkpoint(), folder / "last.ckpt")
            leftovers = {*folder.glob("resume-*.pkl"), *folder.glob(".*.partial")}
            for stale in leftovers - {self._experience}:
                stale.unlink()
