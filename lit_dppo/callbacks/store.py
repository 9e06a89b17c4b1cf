"""Keeps Ray's parameter store current, and carries its streams to the loggers."""

import math

import numpy as np

from lit_dppo.algorithms.hooks import RunCallback
from lit_dppo.algorithms.run import Run
from lit_dppo.networks.actor_critic import numpy_weights

_GROUPS = {"workers": "rollout", "evaluation": "eval", "learner": "train"}
_LEARNER = {
    f"train/{name}"
    for name in ("q", "critic_loss", "actor_loss", "policy_loss", "value_loss", "lr")
}
_READ_INTERVAL_SECONDS = 2


class StoreLink(RunCallback):
    order = 4

    def on_run_start(self, run: Run) -> None:
        self._store = run.collector.store if run.is_first_rank else None
        self._updates, self._read_seconds = run.progress.updates, -math.inf
        if self._store and run.restored:
            arrays = {"state_dict": numpy_weights(run.agent)}  # the store's host needs no torch
            keys = ("progress", "filter", "global_step")
            self._store.load.remote({key: run.restored[key] for key in keys} | arrays)

    def on_iteration_end(self, run: Run) -> None:
        if not self._store:
            return
        progress, latest = run.progress, run.metrics.latest
        weights, states = numpy_weights(run.agent.network), run.collector.filter.moments
        warm = progress.updates > 0
        self._store.publish.remote(
            progress.iteration, weights, states, progress.action_moments, warm
        )
        if count := progress.updates - self._updates:
            learner = {n.removeprefix("train/"): v for n, v in latest.items() if n in _LEARNER}
            self._store.report_updates.remote(count, learner)
            self._updates = progress.updates
        if progress.seconds >= self._read_seconds + _READ_INTERVAL_SECONDS:
            self._read(run)

    def on_run_end(self, run: Run) -> None:
        if self._store:
            self._read(run)

    def _read(self, run: Run) -> None:
        from lit_dppo.rollout.ray_pool import fetch

        assert self._store is not None
        self._read_seconds = run.progress.seconds
        for stream, records in fetch(self._store.drain.remote()).items():
            names = {name for record in records for name in record}
            means = {name: np.mean([r[name] for r in records if name in r]) for name in names}
            run.metrics.log({f"{_GROUPS[stream]}/store/{n}": float(v) for n, v in means.items()})
