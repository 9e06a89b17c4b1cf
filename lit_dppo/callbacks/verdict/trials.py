"""Plays the random and the idle policy, and more episodes where the scores leave doubt."""

import functools

import numpy as np

from lit_dppo.callbacks.verdict.rules import Scores
from lit_dppo.checkpoint.format import read_checkpoint
from lit_dppo.deploy.model import snapshot_of
from lit_dppo.envs.seeds import Stream, derive_seed
from lit_dppo.rollout.messages import Acting, Episode, Snapshot
from lit_dppo.runtime.run import Run

_FIRST_EPISODES = 3  # of each baseline, whatever they cost
_SHARE = 0.01  # of the run's steps, which further episodes may bring the cost up to
_SHORT_RUNS_BUDGET = (2000, 10_000)  # half of such a run's steps, within these
_PATIENCE = 2500  # steps that a baseline's episode may always take
_RESET_STEPS = 5  # what a reset is taken to cost
_BASELINES: tuple[Acting, ...] = ("idle", "random")


class Trials:
    """The episodes that a verdict rests on. Every rank must make the same calls.

    Attributes:
        episodes: By the way of acting, on the same seeds in the same order.
        steps: How many were played here.
        max_steps: Where these episodes are cut off.
    """

    def __init__(self, run: Run, threshold: float | None) -> None:
        self._run = run
        self._threshold = threshold
        self._seeds = list(run.final_seeds)
        self._failed: set[Acting] = set()
        steps = run.progress.env_steps
        self._budget = int(max(_SHARE * steps, np.clip(steps / 2, *_SHORT_RUNS_BUDGET)))
        self.episodes: dict[Acting, list[Episode]] = {name: [] for name in _BASELINES}
        self.episodes["likeliest"] = list(run.final_evaluation)
        self.steps = 0
        # A policy that does nothing may never end an episode.
        longest = max(episode.length for episode in run.final_evaluation)
        self.max_steps = max(2 * longest, _PATIENCE)

    @property
    def scores(self) -> Scores:
        """A baseline's episode that did not end counts with what it had earned."""
        names: tuple[Acting, ...] = ("likeliest", "random", "idle")
        policy, random, idle = ([each.score for each in self.episodes[name]] for name in names)
        return Scores(policy, random, idle, self._threshold)

    def play(self, tests_threshold: bool) -> None:
        """Plays until the scores are clear, or the budget is spent."""
        count = len(self._seeds)
        if self._run.env.kind == "tensor":  # a few episodes cost as much as many
            self._extend(_BASELINES, max(count, _FIRST_EPISODES))
            return
        self._extend(_BASELINES, _FIRST_EPISODES)
        self._extend_within(_BASELINES, count, self._budget // 2)
        is_growing = True
        while is_growing:
            scores = self.scores
            if scores.may_beat_baselines and not scores.reaches_threshold:
                count = 2 * max(map(len, scores.baselines))
                is_growing = self._extend_within((*_BASELINES, "likeliest"), count, self._budget)
            elif tests_threshold and scores.may_reach_threshold:
                count = 2 * len(scores.policy)
                is_growing = self._extend_within(("likeliest",), count, self._budget)
            else:
                is_growing = False

    def _extend_within(self, ways: tuple[Acting, ...], count: int, budget: int) -> bool:
        """As far toward `count` episodes each as the budget allows. Whether any was added."""
        while count and self.steps + self._cost(ways, count) > budget:
            count -= 1
        before = self.steps
        self._extend(ways, count)
        return self.steps > before

    def _cost(self, ways: tuple[Acting, ...], count: int) -> float:
        played = [self.episodes[acting] for acting in ways if acting not in self._failed]
        return sum(max(0, count - len(own)) * _steps(own) / len(own) for own in played)

    def _extend(self, ways: tuple[Acting, ...], count: int) -> None:
        run = self._run
        further = range(len(self._seeds), count)
        self._seeds += [derive_seed(run.data["seed"], Stream.VERDICT, index) for index in further]
        for acting in ways:
            seeds = self._seeds[len(self.episodes[acting]) : count]
            run.handle_signals(run.ranks.gather(run.heard_signal))
            if not seeds or acting in self._failed or run.status == "interrupted":
                continue
            snapshot = self._final_snapshot if acting == "likeliest" else run.snapshot()
            played = run.try_to_play(seeds, snapshot, acting, self.max_steps)
            self.steps += _steps(played)
            if len(played) == len(seeds) and (acting in _BASELINES or are_whole(played)):
                self.episodes[acting] += played
            else:
                self._failed.add(acting)

    @functools.cached_property
    def _final_snapshot(self) -> Snapshot:
        run = self._run
        if run.final_checkpoint in (None, "last"):
            return run.snapshot()
        path = run.checkpoint_path(run.final_checkpoint)
        snapshot = snapshot_of(read_checkpoint(path)) if run.is_first_rank else run.snapshot()
        return run.ranks.first(snapshot)


def are_whole(episodes: list[Episode]) -> bool:
    """Whether there are some, and each has a score."""
    return bool(episodes) and not any(each.cut_off or each.unstable for each in episodes)


def _steps(episodes: list[Episode]) -> int:
    return sum(episode.length + _RESET_STEPS for episode in episodes)
