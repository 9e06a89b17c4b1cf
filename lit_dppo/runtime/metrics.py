"""Gathers a run's figures and hands them to the loggers, against environment steps."""

import collections
import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np
from lightning.fabric.loggers import Logger

from lit_dppo.runtime.rollouts import Rollouts

_STEPS_BETWEEN_POINTS = 1000  # short iterations are pooled, or the logs would outweigh the run


class _Means(collections.defaultdict[str, list[float]]):
    def __init__(self) -> None:
        super().__init__(list)

    def add(self, values: Mapping[str, float]) -> None:
        """One more value of each."""
        for name, value in values.items():
            self[name].append(float(value))

    def take(self) -> dict[str, float]:
        """Each one's mean. It then starts empty."""
        means = {name: float(np.mean(values)) for name, values in self.items()}
        self.clear()
        return means


class Metrics:
    """`latest` has the last value of each figure."""

    def __init__(self, rollouts: Rollouts) -> None:
        self.loggers: Sequence[Logger] = []
        self.latest: dict[str, float] = {}
        self._rollouts = rollouts
        self._unsent = _Means()
        self._sent_at: int | None = None
        self._outlets: list[tuple[Callable[..., None], _Means]] = []

    @contextlib.contextmanager
    def sending_to(
        self, loggers: Sequence[Logger], update_counts: Callable[[], Collection[int]]
    ) -> Iterator[None]:
        """Meanwhile, what others log against one of `update_counts`, or no step, is held back.

        That is what `self.log` and Lightning's callbacks do. `send_held` passes it on.
        """

        def divert(
            write: Callable[..., None],
            held: _Means,
            metrics: Mapping[str, float],
            step: int | None = None,
        ) -> None:
            if step is None or step in update_counts():
                held.add(metrics)
            else:
                write(metrics, step)

        self.loggers = loggers
        self._outlets = [(logger.log_metrics, _Means()) for logger in loggers]
        for logger, outlet in zip(loggers, self._outlets, strict=True):
            vars(logger)["log_metrics"] = functools.partial(divert, *outlet)
        try:
            yield
        finally:
            for logger in loggers:
                vars(logger).pop("log_metrics", None)

    def send_held(self) -> None:
        """Writes what `sending_to` has held back, at the current environment step."""
        for write, held in self._outlets:
            if held:
                write(held.take(), self._rollouts.progress.env_steps)

    def add(self, values: Mapping[str, float]) -> None:
        """These wait for the next point, which shows their mean."""
        self.latest |= values
        self._unsent.add(values)

    def log(self, values: Mapping[str, float]) -> None:
        """Writes these at once."""
        self.latest |= values
        for write, _ in self._outlets:
            write(dict(values), self._rollouts.progress.env_steps)

    def flush(self, force: bool = False) -> None:
        """Writes a point, unless the last one is too recent."""
        rollouts = self._rollouts
        progress = self._rollouts.progress
        since = None if self._sent_at is None else progress.env_steps - self._sent_at
        too_soon = since is not None and since < (1 if force else _STEPS_BETWEEN_POINTS)
        if too_soon or not self._unsent:
            return
        point = self._unsent.take() | {"time/seconds": progress.seconds}
        point |= {f"info/{key}": mean for key, mean in rollouts.infos.means().items()}
        if rollouts.episodes:
            point["rollout/return"] = float(np.mean([e.score for e in rollouts.episodes]))
            point["rollout/length"] = float(np.mean([e.length for e in rollouts.episodes]))
            point["rollout/return_last_100"] = progress.return_mean or 0.0
        if progress.unstable_steps:
            point["rollout/unstable_steps"] = progress.unstable_steps
        self.log(point)
        self._sent_at = progress.env_steps
        rollouts.infos.clear()
        rollouts.episodes.clear()
