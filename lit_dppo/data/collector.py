"""Hands snapshots to the workers, and returns their segments."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from lit_dppo.data.pools import evaluation_pool, open_pool
from lit_dppo.data.settings import DataSettings
from lit_dppo.distributed.ranks import Ranks
from lit_dppo.envs.tensor import curriculum
from lit_dppo.rollout.filter import Filter
from lit_dppo.rollout.messages import Episode, Job, Segment, Snapshot, share
from lit_dppo.rollout.pool import Pool
from lit_dppo.rollout.tensor.pool import TensorPool
from lit_dppo.rollout.tensor.segment import TensorSegment
from lit_dppo.rollout.tensor.simulators import Simulators


@dataclasses.dataclass
class _Pending:
    filter: Filter  # the one that acts
    segment: Segment | None = None  # None while the workers are still at it


class Collector:
    """This rank's workers. Under overlap they are one rollout ahead of the learner."""

    def __init__(self, job: Job, settings: DataSettings, ranks: Ranks) -> None:
        """`job` has every environment of the run."""
        self.job = job
        self.settings = settings
        self.ranks = ranks
        self._evaluates_apart = settings.exclusive and not job.capabilities.runs_in_learner
        self.store: Any = None  # on Ray, the parameter store
        self.patience = 10.0  # seconds that the workers get to close their environments
        # What would have acted next under overlap. A resume with a larger budget starts with it.
        self.postponed: Snapshot | None = None
        self._next: _Pending | None = None
        self._cleanup = contextlib.ExitStack()

    def start(
        self,
        simulators: Simulators | None,
        device: torch.device,
        is_interrupted: Callable[[], bool],
    ) -> None:
        """`simulators` are tensor simulators that are open already, and `device` the learner's."""
        if simulators:
            own = share(len(self.job.envs), self.ranks.size, self.ranks.rank)
            job = dataclasses.replace(self.job, envs=own)
            self.pool: Pool = TensorPool(job, simulators, device, is_interrupted)
        else:
            self.pool, self.store = open_pool(self.job, self.settings, self.ranks, self._cleanup)
        self._cleanup.callback(lambda: self.pool.close(self.patience))
        if self._evaluates_apart and self.job.evaluates:
            _ = self._evaluation_pool  # it packs the user's classes, while no inline copy is open
        self.pool.start()

    def close(self) -> None:
        """Stops the workers, and any Ray cluster of ours."""
        self._cleanup.close()

    def collect(
        self, snapshot: Snapshot, episode_steps: int | None, following: Snapshot | None
    ) -> tuple[Segment | TensorSegment, Filter]:
        """This rank's next segment, and the filter that acted in it.

        With `following`, each worker goes straight on to a rollout of that.
        """
        was_ahead = self._next is not None  # if not, Ray's store would mix up two of one version
        acting = self.postponed or snapshot
        self.postponed = None
        self.begin(dataclasses.replace(acting, fraction_done=snapshot.fraction_done), episode_steps)
        pending = self._next
        self._next = None
        assert pending is not None
        if following and was_ahead and pending.segment is None:
            pending.segment = self.pool.finish_and_begin(following, episode_steps)
            self._next = _Pending(following.filter)
        return self._finish(pending), pending.filter

    def begin(self, snapshot: Snapshot, episode_steps: int | None) -> None:
        """Starts the next rollout, unless that has been done."""
        if self._next is None:
            self.pool.begin_rollout(snapshot, episode_steps)
            self._next = _Pending(snapshot.filter)

    def play(
        self, snapshot: Snapshot, seeds: Sequence[int], max_steps: int, may_fail: bool = False
    ) -> list[Episode]:
        """Evaluation episodes, shared among all workers. Every rank gets them all, in order."""
        self._free_the_workers()
        snapshot = dataclasses.replace(snapshot, noise_scales=None)  # a stored one has too few
        own = [seeds[index] for index in share(len(seeds), self.ranks.size, self.ranks.rank)]
        shares = self.ranks.gather(self._players().play(snapshot, own, max_steps, may_fail))
        return [episode for episodes in shares for episode in episodes]

    def save_environments(self) -> dict[str, object]:
        """Every rank's environments and any rollout made ahead, for any later division of them."""
        self._free_the_workers()
        ahead = self._next
        shares = self.ranks.gather((self.pool.save(), ahead.segment if ahead else None))
        saved: dict[str, object] = {"states": [state for states, _ in shares for state in states]}
        if ahead:
            segment = Segment.join([segment for _, segment in shares if segment])
            saved["ahead"] = {"filter": ahead.filter.to_plain(), "segment": segment.to_plain()}
        if self.postponed:
            saved["postponed"] = self.postponed.to_plain()
        if isinstance(self.pool, TensorPool):
            saved["curricula"] = self.ranks.gather(self.pool.save_curriculum())
        return saved

    def restore_curricula(self, saved: dict[str, Any], env_steps: int) -> bool:
        """Those of tensor simulators, whatever has changed since. Gives whether there are any."""
        if not (isinstance(self.pool, TensorPool) and self.pool.save_curriculum()):
            return False
        total = len(self.job.envs)
        states = saved.get("curricula") or [curriculum.after_steps(env_steps // total)]
        self.pool.restore_curriculum(curriculum.redivided(states, self.pool.jobs[0].envs, total))
        return True

    def restore_environments(self, saved: dict[str, Any]) -> list[str]:
        """Gives what went wrong, on any rank."""
        problems = self.ranks.gather(self.pool.restore(saved["states"]))
        if ahead := saved.get("ahead"):
            own = share(len(self.job.envs), self.ranks.size, self.ranks.rank)
            segment = Segment.from_plain(ahead["segment"]).select(own)
            self._next = _Pending(Filter.from_plain(ahead["filter"]), segment)
        if self.settings.overlap and "postponed" in saved:
            self.postponed = Snapshot.from_plain(saved["postponed"])
        return [problem for of_rank in problems for problem in of_rank]

    @functools.cached_property
    def _evaluation_pool(self) -> Pool:
        pool = evaluation_pool(self.pool)
        self._cleanup.callback(lambda: pool.close(self.patience))
        return pool

    def _players(self) -> Pool:
        pool = self._evaluation_pool if self._evaluates_apart else self.pool
        if not pool.handles:
            pool.start()
        return pool

    def _finish(self, pending: _Pending) -> Segment:
        if pending.segment is None:
            pending.segment = self.pool.finish_rollout()
        return pending.segment

    def _free_the_workers(self) -> None:
        if self._next:
            self._finish(self._next)
