"""Judges the run as it ends."""

import dataclasses
import time
from typing import Any

from lit_dppo.callbacks.evaluation import Evaluation
from lit_dppo.callbacks.gate import EvaluationGate
from lit_dppo.callbacks.verdict.actions import action_use
from lit_dppo.callbacks.verdict.causes import Figures
from lit_dppo.callbacks.verdict.report import Report
from lit_dppo.callbacks.verdict.trials import Trials, are_whole
from lit_dppo.runtime.run import Run, RunCallback


class Verdict(RunCallback):
    """Compares the final policy with a random one, an idle one and the threshold."""

    order = 3

    def __init__(self) -> None:
        self.report = Report()
        self._judged_steps: int | None = None  # of the run, if episodes were compared then

    def state_dict(self) -> dict[str, Any]:
        """The verdict, so that a resume with nothing left to do keeps it."""
        if self._judged_steps is None:
            return {}
        return {"steps": self._judged_steps, "report": dataclasses.asdict(self.report)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores what `state_dict` gave."""
        self._judged_steps = state_dict["steps"]
        self.report = Report(**state_dict["report"])

    def on_iteration_end(self, run: Run) -> None:
        """Forgets the verdict of a run that has been resumed, as the policy has changed."""
        self._judged_steps = None
        self.report = Report()

    def on_run_end(self, run: Run) -> None:
        """Plays the baselines, and judges."""
        if self._judged_steps == run.progress.env_steps:
            return
        gates = [each for each in run.callbacks if isinstance(each, EvaluationGate)]
        passed_gate = run.status == "solved" if gates else None
        threshold = gates[0].target if gates else run.env.reward_threshold
        threshold = None if threshold is None else float(threshold)
        reason = _why_no_scores(run)
        if not reason and run.is_judged_by_training:
            latest = [episode.score for episode in run.final_evaluation]
            first = run.history.first_sample
            if not run.resumed:  # so that no episode is in both
                first = first[: run.cohorts.count // 2]
                latest = latest[-(run.cohorts.count - len(first)) :]
            self.report = Report.of_training(latest, first, threshold, passed_gate)
            self._judged_steps = run.progress.env_steps
            return
        if not reason:
            started = time.perf_counter()
            trials = Trials(run, threshold)
            trials.play(tests_threshold=not gates)
            if not (reason := _why_no_scores(run)):  # it may have been interrupted meanwhile
                report = Report.of(_figures(run, trials), trials.episodes, passed_gate)
                self.report = run.ranks.first(report)
                self._judged_steps = run.progress.env_steps
                run.log({"time/verdict": time.perf_counter() - started})
                return
        if passed_gate:
            self.report = Report.without_scores(
                "solved", "The policy has passed the gate", threshold
            )
        else:
            self.report = Report.without_scores("unknown", reason, threshold)


def _why_no_scores(run: Run) -> str | None:
    if run.status == "interrupted":
        return "The run was interrupted"
    if not any(isinstance(callback, Evaluation) for callback in run.callbacks):
        return "Evaluation is off (--eval-every 0)"
    if not run.final_evaluation:
        if run.is_judged_by_training:
            return "Too few of training's episodes have ended"
        return "The final evaluation failed"
    if not are_whole(run.final_evaluation):
        reason = "Some of the policy's episodes did not end, so it has no score"
        if run.progress.recent_returns and any(each.cut_off for each in run.final_evaluation):
            reason += (
                ". Training's did, so its likeliest actions may go round in a loop. Try more "
                "--steps, or lit-dppo evaluate --sample"
            )
        return reason
    return None


def _figures(run: Run, trials: Trials) -> Figures:
    architecture = run.agent.architecture
    idle = trials.episodes["idle"]
    idle_steps = sum(episode.length for episode in idle)
    settings = set(run.agent.Settings.declared())
    if architecture.distribution != "gaussian":
        settings -= {"log_std_init", "bounds_weight"}
    segment = run.last_rollout
    return Figures(
        trials.scores,
        run.history,
        steps=run.progress.env_steps,
        updates=run.progress.updates,
        lr=run.agent.settings.lr,
        idle_reward=sum(episode.score for episode in idle) / idle_steps if idle_steps else None,
        actions=action_use(architecture, run.snapshot(), segment) if segment else None,
        settings=settings,
        has_memory=architecture.recurrent,
        takes_wrappers=run.env.kind in ("single", "task") and not run.data.wrappers,
    )
