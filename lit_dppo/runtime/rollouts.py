"""Asks for a run's rollouts, and merges what they saw across workers and ranks."""

import collections
import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from lit_dppo.config.plan import Plan
from lit_dppo.data.cohorts import SAMPLE_SIZE, Cohorts
from lit_dppo.data.collector import Collector
from lit_dppo.data.hindsight import swapping_goals
from lit_dppo.data.history import History, highest
from lit_dppo.data.progress import Progress
from lit_dppo.data.settings import DataSettings
from lit_dppo.distributed.ranks import Ranks
from lit_dppo.envs.backends.base import InfoTotals
from lit_dppo.envs.facts import EnvFacts
from lit_dppo.envs.spaces import masks
from lit_dppo.errors import SettingError, UsageError, suggestion, tell
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.numpy_actor import actor as numpy_actor
from lit_dppo.rollout import stability
from lit_dppo.rollout.filter import Filter, Moments
from lit_dppo.rollout.messages import (
    ENDLESS_EPISODE_STEPS,
    LONGEST_EPISODE_STEPS,
    SAMPLE_STEPS,
    Episode,
    Job,
    Segment,
    Snapshot,
    steps_to_wait,
)
from lit_dppo.rollout.picture_moments import pooled_by_channel
from lit_dppo.rollout.tensor.segment import TensorSegment
from lit_dppo.rollout.tensor.simulators import Simulators
from lit_dppo.runtime.episode_starts import EpisodeStarts

_ROLLOUTS_OF_DEMOS = 20  # the least that demonstrations count for in the filter


class _Seen(NamedTuple):
    """What one rank tells the others about its share of a rollout."""

    observations: list[Moments]
    actions: list[Moments]
    episodes: list[Episode]
    infos: InfoTotals
    restarts: int
    top_rewards: list[float]


class Rollouts:
    """Holds the observation normalisation and the counters, which every rollout adds to."""

    collector: Collector | None = None

    def __init__(self, plan: Plan, architecture: Architecture, facts: EnvFacts) -> None:
        self.plan = plan
        self.settings = DataSettings(plan.data)  # callbacks get it as `run.data`
        self._facts = facts
        self._layout = layout = architecture.observations
        self.filter = Filter.unseen(layout, plan.data.filter_min_variance, plan.data.filter_clip)
        self.unfiltered: np.ndarray | None = None  # entries that an inherited filter has not seen
        self.progress = Progress(Moments.empty(architecture.actions.size))
        self.history = History()
        self.cohorts = Cohorts(plan.data["num_envs"])
        self.latest: TensorSegment | None = None
        self.seconds_waited = 0.0  # for the latest one
        self._starts = EpisodeStarts(layout)
        # Evaluation is meant to differ then, or it shares training's simulator.
        self._compares_starts = not (
            facts.has_curriculum or plan.spec.eval_kwargs or plan.capabilities.runs_in_learner
        )
        self._ended_unstable = collections.deque[bool](maxlen=100)
        self._info_shapes: dict[str, tuple[int, ...]] = {}
        self._warned_of: set[str] = set()
        self._longest_played = 0  # of the evaluation episodes that have ended
        self._has_waited_in_vain = False
        # Since they were last logged:
        self.episodes: list[Episode] = []
        self.infos = InfoTotals()

    def start(
        self,
        architecture: Architecture,
        ranks: Ranks,
        device: torch.device,
        *,
        evaluates: bool,
        resumed: bool,
        fraction_done: float,
        is_interrupted: Callable[[], bool],
    ) -> Collector:
        """Starts this rank's workers, once the networks have their final shape."""
        plan = self.plan
        data = plan.data
        is_checked = plan.spec.is_stock or plan.spec.exclusive or resumed
        job = Job(
            spec=plan.spec,
            backend=plan.backend,
            architecture=architecture,
            envs=range(data["num_envs"]),
            total_envs=data["num_envs"],
            seed=data["seed"],
            rollout_steps=data["rollout_steps"],
            whole_episodes=data.whole_episodes,
            episode_limit=self._facts.episode_limit,
            staggers=data["stagger_episodes"],
            fills_replay="replay_size" in plan.model,
            step_seconds=self._facts.step_seconds,
            sequence_length=plan.model.get("sequence_length", 1),
            info_keys=tuple(data.info_keys),
            in_numpy=numpy_actor.can_act(architecture),
            evaluates=evaluates,
            evaluates_in=plan.evaluates_in,
            checks_independence=plan.capabilities.may_share_state and not is_checked,
            tracks_actions=bool(data.ray),
            first_iteration=self.progress.iteration,
            first_fraction_done=fraction_done,
        )
        self._earlier_restarts = self.progress.worker_restarts
        self.collector = Collector(job, data, ranks)
        simulator = self._facts.simulator
        simulators = Simulators(simulator, self._facts.second_simulator) if simulator else None
        self.collector.start(simulators, device, is_interrupted)
        return self.collector

    @property
    def size(self) -> int | None:
        """The environment steps in each rollout, where that is known."""
        data = self.settings
        return None if data.whole_episodes else data["num_envs"] * data["rollout_steps"]

    @property
    def budget_spent(self) -> bool:
        """Whether the run has taken all its steps."""
        return self.progress.env_steps >= (self.settings.steps or math.inf)

    def collect(
        self, snapshot: Snapshot, next_fraction_done: float
    ) -> tuple[TensorSegment, Filter]:
        """This rank's next segment, and the filter that acted in it."""
        collector = self.collector
        started = time.perf_counter()
        self.latest = None  # or two rollouts would be in memory
        overlap = self.settings.overlap
        assert collector is not None
        episode_steps = self._episode_steps(snapshot.fraction_done)
        steps_after = self.progress.env_steps + (self.size or math.inf)
        has_another = overlap and steps_after < (self.settings.steps or math.inf)
        # Its filter is from before the merge, so no worker's rollout depends on another's.
        following = dataclasses.replace(snapshot, fraction_done=next_fraction_done)
        segment, acting_filter = collector.collect(
            snapshot, episode_steps, following if has_another else None
        )
        if isinstance(segment, Segment):
            self._starts.add(segment)
            segment = TensorSegment.of(segment)
        self.latest = segment
        self._merge(segment, collector)
        if self.settings.info_keys:
            self._complete_step_info(segment, collector.ranks)
        if overlap and self.budget_spent:
            collector.postponed = following
        elif overlap:
            collector.begin(following, episode_steps)
        self.seconds_waited = time.perf_counter() - started
        return segment, acting_filter

    def play(self, snapshot: Snapshot, seeds: Sequence[int]) -> list[Episode]:
        """Evaluation episodes. Warns once if they diverge, or start unlike training's."""
        assert self.collector is not None
        allows_second = self.settings.allows_second_simulator
        if self.plan.evaluates_in == "training_episodes" and not allows_second:
            raise UsageError(
                f"run.play would disturb training, as {self.settings.env} has no state_dict and "
                "load_state_dict, and may not be built a second time"
            )
        max_steps = self._evaluation_steps()
        episodes = self.collector.play(snapshot, seeds, max_steps)
        lengths = [episode.length for episode in episodes if not episode.cut_off]
        self._longest_played = max([self._longest_played, *lengths])
        if len(lengths) < len(episodes):
            self._has_waited_in_vain = True
            self._tell_once(
                "endless",
                f"An evaluation episode had not ended after {max_steps:,} steps. So there is no "
                "score, and policies are compared by their reward per step. For a score, add a "
                "time limit: the TimeLimit wrapper, or max_episode_steps.",
            )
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

    def _evaluation_steps(self) -> int:
        """Where to cut off. A run waits only once for an episode far longer than all others."""
        limit = self._facts.evaluation_limit
        if limit:
            return steps_to_wait(limit)
        longest = max([self._longest_played, *self.progress.recent_lengths])
        if self._has_waited_in_vain:
            return max(4 * longest, SAMPLE_STEPS)
        if longest:  # one that goes on far longer than the others is most likely stuck in a loop
            return max(10 * longest, ENDLESS_EPISODE_STEPS)
        if self.plan.capabilities.runs_in_learner:  # each step is one of every copy
            return ENDLESS_EPISODE_STEPS
        budget = self.settings.steps or LONGEST_EPISODE_STEPS
        return min(max(budget, ENDLESS_EPISODE_STEPS), LONGEST_EPISODE_STEPS)

    def try_to_play(
        self, snapshot: Snapshot, seeds: Sequence[int], max_steps: int
    ) -> list[Episode]:
        """Episodes that may fail, diverge or never end without a warning."""
        assert self.collector is not None
        max_steps = min(max_steps, self._facts.evaluation_limit or max_steps)
        return self.collector.play(snapshot, seeds, max_steps, may_fail=True)

    def _warn_once(self, topic: str, message: str) -> None:
        self._tell_once(topic, f"Warning: {message}")

    def _tell_once(self, topic: str, message: str) -> None:
        assert self.collector is not None
        if topic not in self._warned_of and self.collector.ranks.rank == 0:
            tell(message)
        self._warned_of.add(topic)

    def _episode_steps(self, fraction_done: float) -> int | None:
        first = self.settings.first_episode_steps
        last = self.settings.episode_steps
        if first is None:
            return last
        last = last or self._facts.episode_limit
        assert last is not None
        return min(last, round(first + fraction_done * (last - first)))

    def _merge(self, segment: TensorSegment, collector: Collector) -> None:
        shares = collector.ranks.gather(
            _Seen(
                segment.observation_moments,
                segment.action_moments,
                segment.episodes,
                segment.infos,
                collector.pool.restarts,
                highest(segment.valid_rows(segment.rewards)),
            )
        )
        observed = [moments for share in shares for moments in share.observations]
        acted = [moments for share in shares for moments in share.actions]
        episodes = [episode for share in shares for episode in share.episodes]
        restarts = self._earlier_restarts + sum(share.restarts for share in shares)
        for share in shares:
            self.infos.merge(share.infos)
        episodes.sort(key=lambda episode: (episode.step, episode.env))
        self._count_unstable(episodes)
        episodes = [episode for episode in episodes if episode.length]
        self.episodes += episodes
        architecture = collector.job.architecture
        if segment.mask_source and architecture.actions.choices and not architecture.masked:
            self._tell_once("mask", masks.notice(self.settings.env, segment.mask_source))
        observed = pooled_by_channel(observed, self._layout)
        if self.unfiltered is not None:
            moments = self.filter.moments.adopting(
                observed[0].merged(observed[1:]), self.unfiltered
            )
            self.filter = dataclasses.replace(self.filter, moments=moments)
            self.unfiltered = None
        self._update_filter(observed)
        progress = self.progress
        if acted:
            progress.action_moments = progress.action_moments.merged(acted)
        steps = int(sum(moments.count for moments in observed))
        progress.env_steps += steps
        progress.worker_restarts = restarts
        progress.add_episodes(episodes)
        self.history.add_returns(episode.score for episode in episodes)
        if self.plan.evaluates_in == "training_episodes":
            counted = self.cohorts.add(episodes, len(segment.valid))
            sample = self.history.first_sample + [episode.score for episode in counted]
            self.history.first_sample = sample[:SAMPLE_SIZE]
        self.history.add_rewards([each for share in shares for each in share.top_rewards], steps)

    def fit_filter_to(self, demos: Moments) -> None:
        """In a new filter they weigh so much that the first rollouts hardly move it."""
        data = self.settings
        least = _ROLLOUTS_OF_DEMOS * data["num_envs"] * data["rollout_steps"]
        count = demos.count if self.filter.moments.count else max(demos.count, least)
        weighted = Moments(count, demos.mean, count * demos.variance)
        self._update_filter(pooled_by_channel([weighted], self._layout))

    def _update_filter(self, observed: Sequence[Moments]) -> None:
        self.filter = self.filter.updated(observed)
        if self.filter.frozen:
            return
        moments = self.filter.moments
        if self.plan.mirror:
            # Tied weights could not undo a lopsided mean, and the robot would drift to one side.
            names = [group.name for group in self._layout.groups]
            moments = moments.symmetric(self.plan.mirror.of_groups(names))
        if self.plan.goals:  # or a goal that never varies would be ignored, even once relabelled
            moments = moments.symmetric(swapping_goals(self._layout))
        self.filter = dataclasses.replace(self.filter, moments=moments)

    def _complete_step_info(self, segment: TensorSegment, ranks: Ranks) -> None:
        """Gives it zeros for a key that none of its steps had. The first rollout must have all."""
        own = {key: tuple(values.shape[2:]) for key, values in segment.step_info.items()}
        for shapes in ranks.gather(own):
            self._info_shapes |= shapes
        for key in self.settings.info_keys:
            if key not in self._info_shapes:
                self._report_unseen_info_key(key)
            if key not in segment.step_info:
                shape = (*segment.valid.shape, *self._info_shapes.get(key, ()))
                segment.step_info[key] = torch.zeros(shape, device=segment.device)

    def _report_unseen_info_key(self, key: str) -> None:
        """After a resume it may only be a rare one, which the run's first rollout did have."""
        seen = sorted(self.infos)
        hint = suggestion(key, seen) or f" Its numbers are: {', '.join(seen) or 'none'}."
        problem = f"names {key}, which no step's info has had so far.{hint}"
        if self.progress.iteration == 0:
            raise SettingError("data.info_keys", f"{problem} Report a rare one in every step.")
        self._warn_once(key, f"data.info_keys {problem}")

    def _count_unstable(self, episodes: list[Episode]) -> None:
        self._ended_unstable.extend(episode.unstable for episode in episodes)
        if count := sum(episode.unstable for episode in episodes):
            self.progress.unstable_steps += count
            stability.require_stable(self.settings.env, self._ended_unstable)
            self._warn_once("instability", stability.notice(self.settings.env))
