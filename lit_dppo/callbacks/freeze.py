"""Freezes observation normalisation (the filter), once early observations have faded from it."""

import dataclasses
import os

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

_PATH = Rule[str](str, "a path", lambda value: isinstance(value, str | os.PathLike), os.fspath)
_STAGES = ("fading", "settling", "frozen")  # logged as 0, 1 and 2


@takes_settings(positional=9)
class FilterFreeze(RunCallback):
    """Freezes observation normalisation (the filter) once returns are high enough.

    Until then, early observations fade from it.
    """

    class Settings(BaseSettings):
        section = "FilterFreeze"

        threshold = Setting(
            NUMBER, 0.0, "To freeze, the mean of the last 100 training returns must exceed this."
        )
        episode_limit = Setting(
            whole(1).or_null(),
            None,
            "The steps that count as one episode here. Null is the time limit.",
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
            "The count is capped for at least this long. This makes a run unrepeatable.",
        )
        warmup_seconds = Setting(NOT_NEGATIVE, 0.0, "No freeze comes before this time.")
        load_from = Setting(
            _PATH.or_null(),
            None,
            "A run or a checkpoint whose filter to use, frozen, from the first step.",
        )

    def __init__(self, **settings: object) -> None:
        self._settings = self.Settings.of(settings)

    def on_run_built(self, run: Run) -> None:
        """Refuses an environment with no episode limit, or loads the filter of `load_from`."""
        source = self._settings.load_from
        self._episode_steps = self._settings.episode_limit or run.env.episode_limit or 0
        if source is None and not self._episode_steps:
            problem = f"must be set, because {run.data.env} has no time limit"
            raise SettingError("FilterFreeze.episode_limit", problem)
        if source is not None and not run.resumed:
            moments = _stored_moments(source, run)
            run.filter = dataclasses.replace(run.filter, moments=moments, frozen=True)

    def on_iteration_end(self, run: Run) -> None:
        """Caps or freezes the filter, and logs its stage."""
        stage = "frozen" if run.filter.frozen else self._advance(run)
        run.stages["observation normalisation"] = stage
        run.metrics.add({"rollout/filter_stage": _STAGES.index(stage)})

    def _advance(self, run: Run) -> str:
        settings = self._settings
        progress = run.progress
        current = run.filter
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


def _stored_moments(source: str, run: Run) -> Moments:
    """Another run's statistics, in the order of this run's observations."""
    checkpoint = read_checkpoint(find_checkpoint(source))
    moments = Moments.from_plain(checkpoint["filter"])
    theirs = len(moments.mean)
    ours = len(run.filter.moments.mean)
    if theirs != ours:
        problem = f"has a filter for {theirs} observations, and this run has {ours}"
        raise SettingError("FilterFreeze.load_from", problem)
    layout = run.agent.architecture.observations
    stored = Architecture(**checkpoint["architecture"]).observations
    if len(layout.groups) <= 1 or len(stored.groups) <= 1:
        return moments
    if mismatch := layout.mismatch(stored):
        raise SettingError("FilterFreeze.load_from", f"does not fit: there, {mismatch}")
    order = layout.vector_order_in(stored)
    return Moments(moments.count, moments.mean[order], moments.squares[order])
