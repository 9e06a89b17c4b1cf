"""Keeps Ray's parameter store current, and carries its streams to the loggers."""

import math
from typing import Any

import numpy as np

from lit_dppo.networks.actor import numpy_weights
from lit_dppo.runtime.run import Run, RunCallback

_GROUPS = {"workers": "rollout", "evaluation": "eval", "learner": "train"}
_LEARNER = {
    f"train/{name}"
    for name in ("q", "critic_loss", "actor_loss", "policy_loss", "value_loss", "lr")
}
_READ_INTERVAL_SECONDS = 2


class StoreLink(RunCallback):
    """Does nothing unless the workers are on Ray."""

    order = 4
    store: Any = None  # only rank 0 has one

    def on_run_start(self, run: Run) -> None:
        """After a resume, loads the store with the checkpoint's state."""
        self._evaluation = run.last_evaluation
        self._updates = run.progress.updates
        self._read_seconds = -math.inf
        if self.store and run.resumed:
            saved = {
                "state_dict": numpy_weights(run.agent),  # the store's host needs no torch
                "progress": run.progress.to_plain(),
                "filter": run.filter.to_plain(),
                "global_step": run.progress.updates,
            }
            self.store.load.remote(saved)

    def on_iteration_end(self, run: Run) -> None:
        """Publishes the weights and counters, and now and then reads the store's streams."""
        if not self.store:
            return
        progress = run.progress
        latest = run.latest
        weights = numpy_weights(run.agent.network)
        states = run.filter.moments
        self.store.publish.remote(progress.iteration, weights, states, progress.action_moments)
        self.store.set_counters.remote(progress.updates, progress.env_steps)
        if progress.updates > self._updates:
            learner = {n.removeprefix("train/"): v for n, v in latest.items() if n in _LEARNER}
            self.store.report_updates.remote(learner)
            self._updates = progress.updates
        self._report_evaluation(run)
        if progress.seconds >= self._read_seconds + _READ_INTERVAL_SECONDS:
            self._read(run)

    def on_run_end(self, run: Run) -> None:
        """Reads the streams a last time."""
        if self.store:
            self._report_evaluation(run)
            self._read(run)

    def _report_evaluation(self, run: Run) -> None:
        if run.last_evaluation is not self._evaluation:
            self._evaluation = run.last_evaluation
            self.store.report_evaluation.remote([episode.score for episode in self._evaluation])

    def _read(self, run: Run) -> None:
        from lit_dppo.rollout.ray_store import fetch

        self._read_seconds = run.progress.seconds
        for stream, records in fetch(self.store.drain.remote()).items():
            names = {name for record in records for name in record}
            means = {name: np.mean([r[name] for r in records if name in r]) for name in names}
            run.log({f"{_GROUPS[stream]}/store/{n}": float(v) for n, v in means.items()})
