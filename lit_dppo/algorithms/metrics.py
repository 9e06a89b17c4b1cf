"""Gathers a run's figures and hands them to the loggers, against environment steps."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_dppo.data.collector import Collector

_STEPS_BETWEEN_POINTS = 1000  # short iterations are pooled, or the logs would outweigh the run


class Metrics:
    def __init__(self, collector: Collector) -> None:
        self.collector = collector
        self.loggers: Sequence[Any] = []
        self.latest: dict[str, float] = {}
        self._unsent: dict[str, list[float]] = collections.defaultdict(list)
        self._sent_at: int | None = None

    def add(self, values: dict[str, float]) -> None:
        """These wait for the next point, which shows their mean."""
        self.latest |= values
        for name, value in values.items():
            self._unsent[name].append(value)

    def log(self, values: dict[str, float], step: int | None = None) -> None:
        self.latest |= values
        for logger in self.loggers:
            logger.log_metrics(values, self.collector.progress.env_steps if step is None else step)

    def flush(self, force: bool = False) -> None:
        collector, progress = self.collector, self.collector.progress
        recent = (
            self._sent_at is not None and progress.env_steps < self._sent_at + _STEPS_BETWEEN_POINTS
        )
        if not self._unsent or (recent and not force):
            return
        point = {name: float(np.mean(values)) for name, values in self._unsent.items()}
        point |= {f"info/{key}": mean for key, mean in collector.infos.means().items()}
        point["time/seconds"] = progress.seconds
        if collector.episodes:
            point["rollout/return"] = float(np.mean([e.score for e in collector.episodes]))
            point["rollout/length"] = float(np.mean([e.length for e in collector.episodes]))
            point["rollout/return_last_100"] = progress.return_mean or 0.0
        self.log(point)
        self._sent_at = progress.env_steps
        for sent in (self._unsent, collector.infos, collector.episodes):
            sent.clear()
