"""The filter freeze: let early observations fade, then stop updating the filter."""

import dataclasses
import os
from typing import Any

from lit_dppo.checkpoint.format import find_checkpoint, read_checkpoint
from lit_dppo.errors import SettingError
from lit_dppo.networks.architecture import Architecture
from lit_dppo.rollout.filter import Moments
from lit_dppo.runtime.run import Run, RunCallback
from lit_dppo.settings import (
    NOT_NEGATIVE,
    NUMBER,
    POSITIVE,
    BaseSettings,
    Rule,
    Setting,
    takes_settings,
    whole,
)

_PATH = Rule[Any](str, "a path", lambda value: isinstance(value, str | os.PathLike), os.fspath)


@takes_settings(positional=9)
class FilterFreeze(RunCallback):
    """Lets early observations fade from the filter, and freezes it once returns are high enough."""

    class Settings(BaseSettings):
        section = "FilterFreeze"

        threshold = Setting(
            NUMBER, 0.0, "The mean of the last 100 training returns must exceed this."
        )
        episode_limit = Setting(
            whole(1).or_null(), None, "An episode's steps. Null is the time limit."
        )
        fading_limits = Setting(
            POSITIVE,
            5.0,
            "Before `young_steps`, and below `threshold`, the filter's sample count is capped at "
            "this many episodes.",
        )
        freezing_limits = Setting(
            NOT_NEGATIVE,
            25.0,
            "The filter must have counted this many episodes' samples to freeze.",
        )
        young_steps = Setting(
            whole(0), 100_000, "The count is capped for at least this many environment steps."
        )
        warmup_steps = Setting(whole(0), 200_000, "No freeze comes before this many steps.")
        young_seconds = Setting(
            NOT_NEGATIVE,
            0.0,
            "The count is capped for at least this long. Times make a run unrepeatable.",
        )
        warmup_seconds = Setting(NOT_NEGATIVE, 0.0, "No freeze comes before this time.")
        load_from = Setting(
            _PATH.or_null(),
            None,
            "A run or a checkpoint whose filter to use, frozen, from the first step.",
        )

    def __init__(self, **settings: Any) -> None:
        self._settings = self.Settings.of(settings)

    def on_run_built(self, run: Run) -> None:
        source = self._settings.load_from
        self._episode_steps = self._settings.episode_limit or run.env.episode_limit or 0
        if source is None and not self._episode_steps:
            problem = f"must be set, because {run.data.env} has no time limit"
            raise SettingError("FilterFreeze.episode_limit", problem)
        if source is not None and not run.resumed:
            checkpoint = read_checkpoint(find_checkpoint(source))
            moments = Moments.from_plain(checkpoint["filter"])
            if (theirs := len(moments.mean)) != (ours := len(run.filter.moments.mean)):
                problem = f"has a filter for {theirs} observations, and this run has {ours}"
                raise SettingError("FilterFreeze.load_from", problem)
            layout = run.agent.architecture.observations
            stored = Architecture(**checkpoint["architecture"]).observations
            if len(layout.groups) > 1 and len(stored.groups) > 1:
                if mismatch := layout.mismatch(stored):
                    raise SettingError("FilterFreeze.load_from", f"does not fit: there, {mismatch}")
                order = layout.vector_order_in(stored)
                moments = Moments(moments.count, moments.mean[order], moments.squares[order])
            run.filter = dataclasses.replace(run.filter, moments=moments, frozen=True)

    def on_iteration_end(self, run: Run) -> None:
        stage = "frozen" if run.filter.frozen else self._advance(run)
        run.stages["filter"] = stage
        run.metrics.add({"rollout/filter_stage": ("fading", "settling", "frozen").index(stage)})

    def _advance(self, run: Run) -> str:
        settings, progress, current = self._settings, run.progress, run.filter
        young = (
            progress.env_steps < settings.young_steps or progress.seconds < settings.young_seconds
        )
        decent = progress.return_mean is not None and progress.return_mean > settings.threshold
        if young or not decent:
            capped = current.moments.capped(settings.fading_limits * self._episode_steps)
            run.filter = dataclasses.replace(current, moments=capped)
            return "fading"
        warm = (
            progress.env_steps >= settings.warmup_steps
            and progress.seconds >= settings.warmup_seconds
        )
        if warm and current.moments.count > settings.freezing_limits * self._episode_steps:
            run.filter = dataclasses.replace(current, frozen=True)
            return "frozen"
        return "settling"
