"""A progress bar on a terminal, and plain lines anywhere else."""

import math
import sys
from typing import Any

from tqdm import tqdm

from lit_dppo.algorithms.hooks import RunCallback
from lit_dppo.algorithms.run import Run

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_FRAMES = 0.2


class ProgressDisplay(RunCallback):
    order = 5

    def on_run_start(self, run: Run) -> None:
        self._bar: Any = None
        self._shown_seconds = -math.inf
        if run.is_first_rank and sys.stdout.isatty():
            layout = "{percentage:3.0f}%|{bar:12}| {desc}"
            self._bar = tqdm(total=1.0, bar_format=layout, file=sys.stdout, dynamic_ncols=True)

    def on_iteration_end(self, run: Run) -> None:
        interval = _SECONDS_BETWEEN_LINES if self._bar is None else _SECONDS_BETWEEN_FRAMES
        if run.progress.seconds >= self._shown_seconds + interval and not run.over:
            self._show(run)

    def on_run_end(self, run: Run) -> None:
        self._show(run)

    def on_run_closed(self, run: Run) -> None:
        if self._bar is not None:
            self._bar.close()

    def _show(self, run: Run) -> None:
        self._shown_seconds = run.progress.seconds
        if self._bar is not None:
            self._bar.n = run.fraction_done
            self._bar.set_description_str(_describe(run))
        elif run.is_first_rank:
            print(f"{run.fraction_done:4.0%} | {_describe(run)}", flush=True)


def _describe(run: Run) -> str:
    progress = run.progress
    speed = progress.env_steps / (progress.seconds or math.inf)
    steps_left = 0 if run.over else run.collector.settings.steps - progress.env_steps
    mean = progress.return_mean
    parts = [
        f"{progress.env_steps:,} steps",
        f"{speed:,.0f} steps/s",
        f"return {'-' if mean is None else format(mean, ',.1f')}",
        f"{tqdm.format_interval(steps_left / (speed or math.inf))} left",
    ]
    return " | ".join(parts + [f"{name} {stage}" for name, stage in run.stages.items()])
