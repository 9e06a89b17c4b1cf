"""Keeps `summary.json`, and puts the config and the final score in TensorBoard."""

import dataclasses
import importlib.metadata
import json
import math
import platform

import yaml

from lit_dppo.callbacks.verdict.callback import Verdict
from lit_dppo.callbacks.verdict.report import Report
from lit_dppo.checkpoint.files import write_whole
from lit_dppo.errors import RunError
from lit_dppo.rollout.messages import mean_score
from lit_dppo.runtime.run import Run, RunCallback
from lit_dppo.runtime.tensorboard import boards, hyperparameters
from lit_dppo.version import __version__

_LIBRARIES = ("torch", "lightning", "gymnasium", "mujoco", "numpy")
_INTERVAL_SECONDS = 5


class Summary(RunCallback):
    """Rewrites `summary.json` at the start, every few seconds, and at the end."""

    order = 4

    def __init__(self, verdict: Verdict) -> None:
        self._verdict = verdict
        self._written_seconds = -math.inf
        self._versions = {"lit_dppo": __version__, "python": platform.python_version()}
        self._versions |= {name: importlib.metadata.version(name) for name in _LIBRARIES}

    def on_run_start(self, run: Run) -> None:
        """Writes the first summary, and puts the config in TensorBoard's Text tab."""
        self.write(run)
        # Indented, it is a code block to Markdown whatever the user's text holds.
        lines = yaml.safe_dump(run.config, sort_keys=False, allow_unicode=True).splitlines()
        for board in boards(run):
            text = "\n".join(f"    {line}" for line in lines)
            board.experiment.add_text("config", text, run.progress.env_steps)

    def on_iteration_end(self, run: Run) -> None:
        """Writes the summary and flushes the logs, if that is due."""
        if run.progress.seconds >= self._written_seconds + _INTERVAL_SECONDS:
            self._written_seconds = run.progress.seconds
            self.write(run)
            for board in boards(run):
                board.experiment.flush()

    def on_run_end(self, run: Run) -> None:
        """Puts the settings and the final score in TensorBoard's HParams tab."""
        # Where evaluation was cut off, training's episodes are no better a guide.
        episodes = run.final_evaluation
        score = mean_score(episodes) if episodes else run.progress.return_mean
        if run.status != "interrupted" and score is not None:
            figures = {"eval/final_return": score}
            for board in boards(run):
                board.log_hyperparams(hyperparameters(run), figures, run.progress.env_steps)

    def on_run_closed(self, run: Run) -> None:
        """Writes the last summary, with the run's final status."""
        try:
            self.write(run)
        except RunError:
            # A full disk may be why the run failed, and that error is the one to show.
            if run.status != "failed":
                raise

    def write(self, run: Run) -> None:
        """Replaces `summary.json` whole. Only rank 0 writes."""
        if not run.is_first_rank:
            return
        progress = run.progress
        report = Report() if run.status in ("running", "failed") else self._verdict.report
        summary = {
            "status": run.status,
            "env": run.data.env,
            "seed": run.data.seed,
            "env_steps": progress.env_steps,
            "iterations": progress.iteration,
            "seconds": progress.seconds,
            "steps_per_second": progress.env_steps / (progress.seconds or math.inf),
            "return_mean": progress.return_mean,
            "demo_return": run.demo_return,
            **dataclasses.asdict(report),
            "judged_by": "training" if run.is_judged_by_training else "evaluation",
            "world_size": run.ranks.size,
            "worker_restarts": progress.worker_restarts,
            "backend": run.backend,
            "versions": self._versions,
        }
        write_whole(run.folder / "summary.json", json.dumps(summary, indent=2).encode() + b"\n")
