"""Publishes snapshots, gathers rollouts, and merges what they saw across workers and ranks."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from lit_dppo.data.machine import require_memory
from lit_dppo.data.module import RolloutData
from lit_dppo.data.pools import open_pool
from lit_dppo.data.progress import Progress
from lit_dppo.data.ranks import Ranks
from lit_dppo.envs.backends import choose_backend
from lit_dppo.envs.batched import InfoTotals
from lit_dppo.envs.spec import EnvFacts
from lit_dppo.errors import SettingError
from lit_dppo.networks.architecture import Architecture
from lit_dppo.rollout.filter import Filter, Moments
from lit_dppo.rollout.messages import ENDLESS_EPISODE_STEPS, Episode, Job, Segment, Snapshot, share


@dataclasses.dataclass
class Rollout:
    filter: Filter  # the one that acted
    segment: Segment | None = None  # None while the workers are still at it


class Collector:
    def __init__(
        self,
        data: RolloutData,
        facts: EnvFacts,
        architecture: Architecture,
        sequence_length: int,
        take_snapshot: Callable[[int, Filter], Snapshot],
    ) -> None:
        self.settings = settings = data._settings
        self.shaping, self.facts, self.take_snapshot = data._shaping, facts, take_snapshot
        self.job = Job(
            data._spec,
            choose_backend(data._spec, settings.backend),
            architecture,
            range(settings.num_envs),
            settings.seed,
            settings.rollout_steps,
            settings.whole_episodes,
            facts.episode_limit,
            sequence_length,
        )
        self._require_room()
        if settings.first_episode_steps and not (settings.episode_steps or facts.episode_limit):
            problem = f"needs a data.episode_steps to grow to, as {settings.env} has no time limit"
            raise SettingError("data.first_episode_steps", problem)
        unseen = Moments.empty(architecture.observations.size)
        self.filter = Filter(unseen, settings.filter_min_variance, settings.filter_clip)
        self.progress = Progress(Moments.empty(architecture.actions.size))
        self.fraction_done = 0.0  # of the run, when this iteration began; for schedules
        self.store: Any = None
        # Since they were last logged:
        self.episodes: list[Episode] = []
        self.infos = InfoTotals()
        self.seconds_waited = 0.0
        self._next: Rollout | None = None
        self._published: tuple[int, Snapshot] | None = None
        self._cleanup = contextlib.ExitStack()
        self.patience = 10.0  # seconds that the workers get to close their environments

    def check_world(self, size: int) -> None:
        """Refuse counts that leave a rank with nothing to do."""
        for key in ("num_envs", "workers"):
            if 0 < (self.settings[key] or 0) < size:
                problem = f"is {self.settings[key]}, but it is a total, and there are {size} ranks"
                raise SettingError(f"data.{key}", problem)

    def start(self, ranks: Ranks) -> None:
        self.check_world(ranks.size)
        self.ranks, self._earlier_restarts = ranks, self.progress.worker_restarts
        job = dataclasses.replace(self.job, life=(self.progress.iteration, 0))
        self.pool, self.store = open_pool(job, self.settings, ranks, self._cleanup)
        self._cleanup.callback(lambda: self.pool.close(self.patience))
        self.pool.start()

    def close(self) -> None:
        self._cleanup.close()

    @property
    def budget_spent(self) -> bool:
        return self.settings.steps is not None and self.progress.env_steps >= self.settings.steps

    def snapshot(self) -> Snapshot:
        """The current policy. It is the same object until the weights or the filter change."""
        progress = self.progress
        if self._published:
            steps, last = self._published
            unchanged = steps == progress.env_steps and last.version == progress.iteration
            if unchanged and last.filter is self.filter:
                return last
        self._published = progress.env_steps, self.take_snapshot(progress.iteration, self.filter)
        return self._published[1]

    def collect(self) -> tuple[Segment, Filter]:
        """This rank's next segment, and the filter that acted in it."""
        started = time.perf_counter()
        rollout, self._next = self._next or self._begin(self.snapshot()), None
        # Taken before the merge, so that no worker's next rollout depends on another's last.
        snapshot = self.snapshot()
        if self.settings.overlap and rollout.segment is None and self._is_more_to_come():
            rollout.segment = self.pool.finish_and_begin(snapshot, self._episode_steps())
            self._next = Rollout(snapshot.filter)
        segment = self._finish(rollout)
        self._merge(segment)
        if self.settings.overlap and not (self._next or self.budget_spent):
            self._next = self._begin(snapshot)
        self.seconds_waited += time.perf_counter() - started
        return segment, rollout.filter

    def play(self, snapshot: Snapshot, seeds: Sequence[int]) -> list[Episode]:
        """Evaluation episodes, shared among all workers. Every rank gets them all, in order."""
        self._free_the_workers()
        # Without a time limit, allow twice what training has seen, so that play always ends.
        max_steps = self.facts.episode_limit or 2 * max([500, *self.progress.recent_lengths])
        own = [seeds[index] for index in share(len(seeds), self.ranks.size, self.ranks.rank)]
        shares = self.ranks.gather(self.pool.play(snapshot, own, max_steps))
        return [episode for episodes in shares for episode in episodes]

    def save_environments(self) -> dict[str, Any]:
        """Every rank's environments and any rollout made ahead, for any later division of them."""
        self._free_the_workers()
        ahead = self._next
        shares = self.ranks.gather((self.pool.save(), ahead.segment if ahead else None))
        saved: dict[str, Any] = {"states": [state for states, _ in shares for state in states]}
        if ahead:
            segment = Segment.join([segment for _, segment in shares if segment])
            saved["ahead"] = {"filter": ahead.filter.to_plain(), "segment": segment.to_plain()}
        return saved

    def restore_environments(self, saved: dict[str, Any]) -> list[str]:
        """Gives what went wrong, on any rank."""
        problems = self.ranks.gather(self.pool.restore(saved["states"]))
        if ahead := saved.get("ahead"):
            own = share(len(self.job.envs), self.ranks.size, self.ranks.rank)
            segment = Segment.from_plain(ahead["segment"]).select(own)
            self._next = Rollout(Filter.from_plain(ahead["filter"]), segment)
        return [problem for of_rank in problems for problem in of_rank]

    def _begin(self, snapshot: Snapshot) -> Rollout:
        self.pool.begin_rollout(snapshot, self._episode_steps())
        return Rollout(snapshot.filter)

    def _is_more_to_come(self) -> bool:
        """Whether the rollout under way is sure to leave some of the budget."""
        job, budget = self.job, self.settings.steps or math.inf
        size = len(job.envs) * job.rollout_steps
        return not job.whole_episodes and self.progress.env_steps + size < budget

    def _episode_steps(self) -> int | None:
        first, last = self.settings.first_episode_steps, self.settings.episode_steps
        if first is None:
            return last
        last = last or self.facts.episode_limit
        assert last is not None  # checked when the run was built
        return min(last, round(first + self.fraction_done * (last - first)))

    def _finish(self, rollout: Rollout) -> Segment:
        if rollout.segment is None:
            rollout.segment = self.pool.finish_rollout()
        return rollout.segment

    def _free_the_workers(self) -> None:
        if self._next:
            self._finish(self._next)

    def _merge(self, segment: Segment) -> None:
        seen = (segment.observation_moments, segment.action_moments, segment.episodes)
        shares = self.ranks.gather((seen, segment.infos, self.pool.restarts))
        observed, acted, episodes, restarts = [], [], [], self._earlier_restarts
        for (its_observed, its_acted, its_episodes), infos, its_restarts in shares:
            observed += its_observed
            acted += its_acted
            episodes += its_episodes
            restarts += its_restarts
            self.infos.merge(infos)
        episodes.sort(key=lambda episode: (episode.step, episode.env))
        self.episodes += episodes
        self.filter = self.filter.updated(observed)
        progress = self.progress
        progress.action_moments = progress.action_moments.merged(acted)
        progress.env_steps += int(sum(moments.count for moments in observed))
        progress.worker_restarts = restarts
        progress.add_episodes(episodes)

    def _require_room(self) -> None:
        job = self.job
        key, steps = "data.rollout_steps", job.rollout_steps
        if job.whole_episodes:
            key = "data.whole_episodes"
            steps = job.whole_episodes * (job.episode_limit or ENDLESS_EPISODE_STEPS)
        envs, layout = len(job.envs), job.architecture.observations
        # A step is copied about six times between the simulator and a minibatch.
        step_bytes = 6 * (
            layout.size * layout.dtype.itemsize + 8 * job.architecture.actions.size + 32
        )
        size = envs * (steps * step_bytes + 10_000)
        key = "data.num_envs" if envs > steps else key
        require_memory(size, key, f"a rollout of {envs:,} environments x {steps:,} steps")
