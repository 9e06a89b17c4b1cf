"""Keeps `last.ckpt`, with the environment state that goes with it."""

import math
import time
from collections.abc import Callable

from lit_dppo.checkpoint.experience import Experience, write_experience
from lit_dppo.resume.restore import path_in_folder
from lit_dppo.runtime.run import Run

_INTERVAL_SECONDS = 25  # leaves a margin below the 30 that are promised


class LastCheckpoint:
    def __init__(self, run: Run, gather_experience: Callable[[], Experience]) -> None:
        self._run, self._gather_experience = run, gather_experience
        self._due_seconds = -math.inf
        self._saved_iteration = -1

    def save_if_due(self, iteration_seconds: float) -> None:
        run = self._run
        # The last one is saved too, before the final evaluation gets a chance to fail.
        if run.over or run.progress.seconds + iteration_seconds >= self._due_seconds:
            started = time.perf_counter()
            self.save()
            spent = run.ranks.first(time.perf_counter() - started)
            self._due_seconds = run.progress.seconds + spent + _INTERVAL_SECONDS

    def save(self) -> None:
        run, folder = self._run, self._run.folder / "checkpoints"
        current = path_in_folder(folder, run.progress.iteration)
        if run.progress.iteration != self._saved_iteration:
            experience, self._saved_iteration = self._gather_experience(), run.progress.iteration
            if run.is_first_rank:
                write_experience(experience, current)
        run.save("last")
        if run.is_first_rank:
            for stale in {*folder.glob("resume-*.pkl"), *folder.glob(".*.partial")} - {current}:
                stale.unlink()
