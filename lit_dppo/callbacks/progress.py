"""A progress bar on a terminal, and plain lines anywhere else."""

import math
import shutil
import sys

from tqdm import tqdm

from lit_dppo.digits import three_digits
from lit_dppo.runtime.run import Run, RunCallback

_SECONDS_BETWEEN_LINES = 10
_SECONDS_BETWEEN_FRAMES = 0.2
_ROW_LAYOUTS = ("{percentage:3.0f}%|{bar:8}| {desc}", "{desc}", "{desc}")


class ProgressDisplay(RunCallback):
    """Shows the steps and speed, the returns, and the notes in `run.stages`."""

    order = 5

    def __init__(self) -> None:
        self._shown_seconds = -math.inf
        self._rows: list[tqdm] = []  # only on a terminal

    def on_run_start(self, run: Run) -> None:
        """Opens the bar, if the output is a terminal."""
        if run.is_first_rank and sys.stdout.isatty():
            columns, lines = shutil.get_terminal_size()  # it copes with a terminal of no size
            self._rows = [
                tqdm(bar_format=layout, total=1.0, file=sys.stdout, ncols=columns - 1, nrows=lines)
                for layout in _ROW_LAYOUTS
            ]

    def on_iteration_end(self, run: Run) -> None:
        """Shows the figures, unless it has only just done so."""
        interval = _SECONDS_BETWEEN_FRAMES if self._rows else _SECONDS_BETWEEN_LINES
        if run.progress.seconds >= self._shown_seconds + interval and not run.over:
            self._show(run)

    def on_run_end(self, run: Run) -> None:
        """Shows the final figures."""
        self._show(run)

    def on_run_closed(self, run: Run) -> None:
        """Leaves the bar on the screen, with the cursor below it."""
        for row in self._rows:
            row.close()

    def _show(self, run: Run) -> None:
        self._shown_seconds = run.progress.seconds
        texts = [_pace(run), _returns(run), _notes(run)]
        for row, text in zip(self._rows, texts, strict=False):
            row.n = run.fraction_done
            row.set_description_str(text)
        if run.is_first_rank and not self._rows:
            print(" | ".join([f"{run.fraction_done:4.0%}", *filter(None, texts)]), flush=True)


def _pace(run: Run) -> str:
    progress = run.progress
    speed = progress.env_steps / (progress.seconds or math.inf)
    steps_left = 0 if run.over else run.data["steps"] - progress.env_steps
    time_left = tqdm.format_interval(steps_left / (speed or math.inf))
    return f"{progress.env_steps:,} steps | {three_digits(speed)} steps/s | {time_left} left"


def _returns(run: Run) -> str:
    mean = run.progress.return_mean
    text = f"training return (noisy, exploring) {'-' if mean is None else three_digits(mean)}"
    if "evaluation" in run.stages:
        text += f" | evaluation {run.stages['evaluation']}"
    return text


def _notes(run: Run) -> str:
    return " | ".join(f"{name} {note}" for name, note in run.stages.items() if name != "evaluation")
