"""The callbacks that every run of the command has."""

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ProgressBar

from lit_dppo.callbacks.evaluation import Evaluation
from lit_dppo.callbacks.progress import ProgressDisplay
from lit_dppo.callbacks.rank_watch import RankWatch
from lit_dppo.callbacks.summary import Summary
from lit_dppo.callbacks.verdict.callback import Verdict


def with_standard(
    given: list[Callback], eval_every: int | None, show_progress: bool, verdict: Verdict
) -> list[Callback]:
    """The given callbacks and ours. A user's Evaluation or progress bar replaces ours."""
    evaluations = [callback for callback in given if isinstance(callback, Evaluation)]
    callbacks = [callback for callback in given if callback not in evaluations]
    if eval_every != 0:
        for evaluation in evaluations or [Evaluation()]:
            evaluation.every = eval_every or evaluation.every
            callbacks.append(evaluation)
    if show_progress and not any(isinstance(callback, ProgressBar) for callback in given):
        callbacks.append(ProgressDisplay())
    summary = Summary(verdict)
    return [summary, RankWatch(summary.write), verdict, *callbacks]
