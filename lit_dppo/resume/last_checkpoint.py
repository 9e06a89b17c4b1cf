"""Keeps `last.ckpt`, with the environment state that goes with it."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from lit_dppo.checkpoint.experience import Experience, write_experience
from lit_dppo.data.progress import Progress
from lit_dppo.distributed.ranks import Ranks
from lit_dppo.resume.restore import path_in_folder

_INTERVAL_SECONDS = 25  # leaves a margin below the 30 that are promised


class SavedRun(Protocol):
    """What saving needs of a `Run`."""

    folder: Path
    progress: Progress
    ranks: Ranks

    @property
    def over(self) -> bool:
        """Whether this was its last iteration."""

    def save(self, name: str) -> Path:
        """Write a checkpoint."""


class LastCheckpoint:
    """Every rank must make the same calls."""

    def __init__(self, run: SavedRun, gather_experience: Callable[[], Experience]) -> None:
        self._run = run
        self._gather_experience = gather_experience
        self._due_seconds = -math.inf
        self._saved_iteration = -1

    def save_if_due(self, iteration_seconds: float) -> None:
        """Saves now if another iteration would come too late."""
        run = self._run
        # The last one is saved too, before the final evaluation gets a chance to fail.
        if run.over or run.progress.seconds + iteration_seconds >= self._due_seconds:
            started = time.perf_counter()
            self.save()
            spent = run.ranks.first(time.perf_counter() - started)
            self._due_seconds = run.progress.seconds + spent + _INTERVAL_SECONDS

    def save(self) -> None:
        """The pickle first, so that `last.ckpt` never lacks its own."""
        run = self._run
        folder = self._run.folder / "checkpoints"
        current = path_in_folder(folder, run.progress.iteration)
        if run.progress.iteration != self._saved_iteration:
            experience = self._gather_experience()
            self._saved_iteration = run.progress.iteration
            if run.ranks.rank == 0:
                write_experience(experience, current)
        run.save("last")
        if run.ranks.rank == 0:
            for stale in {*folder.glob("resume-*.pkl"), *folder.glob(".*.partial")} - {current}:
                stale.unlink()
