"""Asks for a run's rollouts, and merges what they saw across workers and ranks."""

import collections
import dataclasses
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_dppo.data.batches import check_batched
from lit_dppo.data.collector import Collector, require_room
from lit_dppo.data.progress import Progress
from lit_dppo.data.settings import DataSettings
from lit_dppo.distributed.ranks import Ranks
from lit_dppo.envs.backends.base import InfoTotals
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.spaces import masks
from lit_dppo.errors import SettingError, tell
from lit_dppo.rollout import stability
from lit_dppo.rollout.filter import Filter, Moments
from lit_dppo.rollout.messages import Episode, Job, Segment, Snapshot
from lit_dppo.runtime.episode_starts import EpisodeStarts


class Rollouts:
    collector: Collector | None = None

    def __init__(self, job: Job, settings: DataSettings, facts: EnvFacts) -> None:
        check_batched(settings, job.backend)
        require_room(job)
        if settings.first_episode_steps and not (settings.episode_steps or job.episode_limit):
            problem = f"needs a data.episode_steps to grow to, as {settings.env} has no time limit"
            raise SettingError("data.first_episode_steps", problem)
        if settings.stagger_episodes and not (settings.episode_steps or job.episode_limit):
            problem = (
                f"needs a data.episode_steps to share out, as {settings.env} has no time limit"
            )
            raise SettingError("data.stagger_episodes", problem)
        self.job, self.settings, self._evaluation_limit = job, settings, facts.evaluation_limit
        unseen = Moments.empty(len(job.architecture.observations.vector_columns))
        self.filter = Filter(unseen, settings.filter_min_variance, settings.filter_clip)
        self.unfiltered: np.ndarray | None = None  # entries that an inherited filter has not seen
        self.progress = Progress(Moments.empty(job.architecture.actions.size))
        self.seconds_waited = 0.0  # for the latest one
        self._starts = EpisodeStarts(job.architecture.observations)
        # Evaluation is meant to differ then, or it shares training's simulator.
        self._compares_starts = not (
            facts.has_curriculum or job.spec.eval_kwargs or job.backend == "tensor"
        )
        self._ended_unstable = collections.deque[bool](maxlen=100)
        self._warned_of: set[str] = set()
        # Since they were last logged:
        self.episodes: list[Episode] = []
        self.infos = InfoTotals()

    def start(self, ranks: Ranks, simulator: Any, device: Any) -> Collector:
        job = dataclasses.replace(self.job, first_iteration=self.progress.iteration)
        self._earlier_restarts = self.progress.worker_restarts
        self.collector = Collector(job, self.settings, ranks)
        self.collector.start(simulator, device)
        return self.collector

    @property
    def size(self) -> int | None:
        """The environment steps in each, where that is known."""
        job = self.job
        return None if job.whole_episodes else len(job.envs) * job.rollout_steps

    @property
    def budget_spent(self) -> bool:
        return self.progress.env_steps >= (self.settings.steps or math.inf)

    def collect(self, snapshot: Snapshot, next_fraction_done: float) -> tuple[Segment, Filter]:
        """This rank's next segment, and the filter that acted in it."""
        collector, started, overlap = self.collector, time.perf_counter(), self.settings.overlap
        assert collector is not None
        episode_steps = self._episode_steps(snapshot.fraction_done)
        steps_after = self.progress.env_steps + (self.size or math.inf)
        is_sure = overlap and steps_after < (self.settings.steps or math.inf)
        # Its filter is from before the merge, so no worker's rollout depends on another's.
        following = dataclasses.replace(snapshot, fraction_done=next_fraction_done)
        segment, acting_filter = collector.collect(
            snapshot, episode_steps, following if is_sure else None
        )
        self._merge(segment, collector)
        if overlap and self.budget_spent:
            collector.postponed = following
        elif overlap:
            collector.begin(following, episode_steps)
        self.seconds_waited = time.perf_counter() - started
        return segment, acting_filter

    def play(self, snapshot: Snapshot, seeds: Sequence[int]) -> list[Episode]:
        assert self.collector is not None
        # Without a time limit, allow twice what training has seen, so that play always ends.
        max_steps = self._evaluation_limit or 2 * max([500, *self.progress.recent_lengths])
        episodes = self.collector.play(snapshot, seeds, max_steps)
        if any(episode.unstable for episode in episodes):
            self._warn_once("instability", stability.notice(self.settings.env))
        if difference := self._compares_starts and self._starts.difference(episodes, self.filter):
            self._warn_once(
                "starts",
                f"evaluation sees quite other observations than training does: {difference}. Some "
                "state outlives a reset, such as a wrapper's running mean or a step counter, and "
                "the saved policy will not have it. Try lit-dppo check.",
            )
        return episodes

    def _warn_once(self, topic: str, message: str) -> None:
        self._tell_once(topic, f"Warning: {message}")

    def _tell_once(self, topic: str, message: str) -> None:
        assert self.collector is not None
        if topic not in self._warned_of and self.collector.ranks.rank == 0:
            tell(message)
        self._warned_of.add(topic)

    def _episode_steps(self, fraction_done: float) -> int | None:
        first, last = self.settings.first_episode_steps, self.settings.episode_steps
        if first is None:
            return last
        last = last or self.job.episode_limit
        assert last is not None
        return min(last, round(first + fraction_done * (last - first)))

    def _merge(self, segment: Segment, collector: Collector) -> None:
        seen = (segment.observation_moments, segment.action_moments, segment.episodes)
        shares = collector.ranks.gather((seen, segment.infos, collector.pool.restarts))
        observed, acted, episodes, restarts = [], [], [], self._earlier_restarts
        for (its_observed, its_acted, its_episodes), infos, its_restarts in shares:
            observed += its_observed
            acted += its_acted
            episodes += its_episodes
            restarts += its_restarts
            self.infos.merge(infos)
        episodes.sort(key=lambda episode: (episode.step, episode.env))
        self._count_unstable(episodes)
        episodes = [episode for episode in episodes if episode.length]
        self.episodes += episodes
        self._starts.add(segment)
        architecture = self.job.architecture
        if segment.mask_source and architecture.actions.choices and not architecture.masked:
            self._tell_once("mask", masks.notice(self.settings.env, segment.mask_source))
        if self.unfiltered is not None:
            moments = self.filter.moments.adopting(
                observed[0].merged(observed[1:]), self.unfiltered
            )
            self.filter, self.unfiltered = dataclasses.replace(self.filter, moments=moments), None
        self.filter = self.filter.updated(observed)
        progress = self.progress
        if acted:
            progress.action_moments = progress.action_moments.merged(acted)
        progress.env_steps += int(sum(moments.count for moments in observed))
        progress.worker_restarts = restarts
        progress.add_episodes(episodes)

    def _count_unstable(self, episodes: list[Episode]) -> None:
        self._ended_unstable.extend(episode.unstable for episode in episodes)
        if count := sum(episode.unstable for episode in episodes):
            self.progress.unstable_steps += count
            stability.require_stable(self.settings.env, self._ended_unstable)
            self._warn_once("instability", stability.notice(self.settings.env))
