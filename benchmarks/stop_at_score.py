"""A callback that lets a benchmark time a whole command up to a score."""

from lit_dppo.algorithms.hooks import RunCallback
from lit_dppo.algorithms.run import Run


class StopAtScore(RunCallback):
    order = 3  # after the evaluation

    def __init__(self, score: float) -> None:
        self.score = score

    def on_iteration_end(self, run: Run) -> None:
        if run.metrics.latest.get("eval/return", -float("inf")) >= self.score:
            run.status = "finished"
