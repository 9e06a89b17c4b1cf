"""A progress bar on a terminal, and plain lines anywhere else."""

import math
import shutil
import sys
from typing import Any

from tqdm import tqdm

from lit_dppo.runtime.run import Run, RunCallback

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_FRAMES = 0.2


class ProgressDisplay(RunCallback):
    order = 5
    _rows: list[Any] = []  # a run may fail before this callback's start

    def on_run_start(self, run: Run) -> None:
        self._shown_seconds = -math.inf
        self._rows = []
        if run.is_first_rank and sys.stdout.isatty():
            columns, lines = shutil.get_terminal_size()  # it copes with a terminal of no size
            options: Any = {"total": 1.0, "file": sys.stdout, "ncols": columns - 1, "nrows": lines}
            layouts = ("{percentage:3.0f}%|{bar:8}| {desc}", "{desc}")
            self._rows = [tqdm(bar_format=layout, **options) for layout in layouts]

    def on_iteration_end(self, run: Run) -> None:
        interval = _SECONDS_BETWEEN_FRAMES if self._rows else _SECONDS_BETWEEN_LINES
        if run.progress.seconds >= self._shown_seconds + interval and not run.over:
            self._show(run)

    def on_run_end(self, run: Run) -> None:
        self._show(run)

    def on_run_closed(self, run: Run) -> None:
        for row in self._rows:
            row.close()

    def _show(self, run: Run) -> None:
        self._shown_seconds = run.progress.seconds
        texts = _figures(run), " | ".join(f"{name} {stage}" for name, stage in run.stages.items())
        for row, text in zip(self._rows, texts, strict=False):
            row.n = run.fraction_done
            row.set_description_str(text)
        if run.is_first_rank and not self._rows:
            print(" | ".join([f"{run.fraction_done:4.0%}", *filter(None, texts)]), flush=True)


def _figures(run: Run) -> str:
    progress = run.progress
    speed = progress.env_steps / (progress.seconds or math.inf)
    steps_left = 0 if run.over else run.data["steps"] - progress.env_steps
    mean = progress.return_mean
    parts = [
        f"{progress.env_steps:,} steps",
        f"{speed:,.0f} steps/s",
        f"return {'-' if mean is None else format(mean, ',.1f')}",
        f"{tqdm.format_interval(steps_left / (speed or math.inf))} left",
    ]
    return " | ".join(parts)
