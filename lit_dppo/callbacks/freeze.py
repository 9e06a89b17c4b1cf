"""The filter freeze: forget the fumbling start, then hold the filter still for good."""

import dataclasses

from lightning.pytorch.utilities.parsing import AttributeDict

from lit_dppo.algorithms.hooks import RunCallback
from lit_dppo.algorithms.run import Run
from lit_dppo.deploy.checkpoint import find_checkpoint, read_checkpoint
from lit_dppo.errors import SettingError
from lit_dppo.rollout.filter import Moments
from lit_dppo.settings import checked


class FilterFreeze(RunCallback):
    """Lets early observations fade from the filter, and freezes it once the policy is decent.

    Args:
        threshold: The mean of the last 100 training returns that counts as decent.
        episode_limit: The unit of the next two. The default is the environment's time limit.
        fading_limits: While the run is young or not decent, the filter's count is capped here.
        freezing_limits: The count that the filter must exceed to freeze.
        young_steps: The run is young for this many environment steps.
        warmup_steps: No freeze comes before this many.
        young_seconds: It is young for this long too. Times make a run unrepeatable.
        warmup_seconds: No freeze comes before this time.
        load_from: A run or a checkpoint whose filter to use, frozen, from the first step.
    """

    def __init__(
        self,
        threshold: float = 0.0,
        episode_limit: int | None = None,
        fading_limits: float = 5.0,
        freezing_limits: float = 25.0,
        young_steps: int = 100_000,
        warmup_steps: int = 200_000,
        young_seconds: float = 0.0,
        warmup_seconds: float = 0.0,
        load_from: str | None = None,
    ) -> None:
        self._settings = AttributeDict(checked("FilterFreeze", locals()))

    def on_run_built(self, run: Run) -> None:
        collector, source = run.collector, self._settings.load_from
        self._limit = self._settings.episode_limit or collector.facts.episode_limit
        if source is None and self._limit is None:
            problem = f"must be set, because {collector.settings.env} has no time limit"
            raise SettingError("FilterFreeze.episode_limit", problem)
        if source is not None and not run.restored:
            moments = Moments.from_plain(read_checkpoint(find_checkpoint(source))["filter"])
            if (theirs := len(moments.mean)) != (ours := len(collector.filter.moments.mean)):
                problem = f"has a filter for {theirs} observations, and this run has {ours}"
                raise SettingError("FilterFreeze.load_from", problem)
            collector.filter = dataclasses.replace(collector.filter, moments=moments, frozen=True)

    def on_iteration_end(self, run: Run) -> None:
        stage = "frozen" if run.collector.filter.frozen else self._advance(run)
        run.stages["filter"] = stage
        run.metrics.add({"rollout/filter_stage": ("fading", "settling", "frozen").index(stage)})

    def _advance(self, run: Run) -> str:
        settings, progress, current = self._settings, run.progress, run.collector.filter
        young = (
            progress.env_steps < settings.young_steps or progress.seconds < settings.young_seconds
        )
        decent = progress.return_mean is not None and progress.return_mean > settings.threshold
        if young or not decent:
            capped = current.moments.capped(settings.fading_limits * self._limit)
            run.collector.filter = dataclasses.replace(current, moments=capped)
            return "fading"
        warm = (
            progress.env_steps >= settings.warmup_steps
            and progress.seconds >= settings.warmup_seconds
        )
        if warm and current.moments.count > settings.freezing_limits * self._limit:
            run.collector.filter = dataclasses.replace(current, frozen=True)
            return "frozen"
        return "settling"
