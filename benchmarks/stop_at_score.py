"""A callback that lets a benchmark time a whole command up to a score."""

from lit_dppo import Run, RunCallback


class StopAtScore(RunCallback):
    order = 3  # after the evaluation

    def __init__(self, score: float) -> None:
        self.score = score

    def on_iteration_end(self, run: Run) -> None:
        if run.latest.get("eval/return", -float("inf")) >= self.score:
            run.stop()
