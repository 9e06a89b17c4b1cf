"""The rollout loop. Every pool and every algorithm uses this one."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np

from lit_dppo.envs.backends.base import Heartbeat
from lit_dppo.envs.backends.info_totals import InfoTotals
from lit_dppo.envs.backends.step_info import StepInfo
from lit_dppo.envs.independence import require_independent
from lit_dppo.envs.seeds import (
    Stream,
    derive_seed,
    generator,
    globals_state,
    restore_globals,
    seed_globals,
)
from lit_dppo.networks.numpy_actor.distributions import Generators
from lit_dppo.rollout.acting import ActingPolicy
from lit_dppo.rollout.backends import make_backend
from lit_dppo.rollout.cuts import EpisodeCuts
from lit_dppo.rollout.episodes import Episodes
from lit_dppo.rollout.evaluation import Evaluator
from lit_dppo.rollout.messages import Episode, Job, Segment, Snapshot
from lit_dppo.rollout.stability import require_stable
from lit_dppo.rollout.tape import Tape, TapeStep

_EVALUATION_COPIES = 8  # at most, in each worker


class SavedEnv(TypedDict):
    """What a resume needs to go on with one environment."""

    episode: list[object]
    noise: Mapping[str, Any]  # the state of the generator that its actions are drawn from
    continued: bool
    globals: Any  # with a worker's first environment, the state of the global generators


class Worker:
    """Steps its share of a run's environments. A pool calls its public methods by name."""

    def __init__(self, job: Job, heartbeat: Heartbeat = lambda: None) -> None:
        self.job = job
        self.heartbeat = heartbeat
        self.policy = ActingPolicy(job.architecture, job.in_numpy)
        self.evaluator: Evaluator | None = None
        self._is_open = False
        # The check waits for the first request, so that a slow simulator holds up no other worker.
        self._must_check = job.checks_independence and not job.restart_count
        if not self._must_check:
            self._open()

    def _open(self) -> None:
        """Opens the training copies, unless they are open or this worker only evaluates."""
        job = self.job
        if self._is_open or not job.trains:
            return
        first = job.envs.start
        if self._must_check:
            require_independent(job.spec, (first, job.total_envs + first), self.heartbeat)
        start = job.first_iteration, job.restart_count
        seed_globals(derive_seed(job.seed, Stream.GLOBALS, first, *start))
        seeds = [derive_seed(job.seed, Stream.TRAINING, env, *start) for env in job.envs]
        self.generators = [generator(job.seed, Stream.ACTIONS, env, *start) for env in job.envs]
        layout = job.architecture.observations
        self.backend = make_backend(job.backend, job.spec, layout, seeds, self.heartbeat, first)
        if job.info_keys:
            self.backend.step_info = StepInfo(job.spec.name, job.info_keys, job.envs)
        self.running = Episodes(self.backend, job.architecture, job.spec.name, job.envs)
        try:
            self.backend.set_progress(job.first_fraction_done)
            self.running.reset(np.arange(len(job.envs)))
        except Exception:
            self.backend.close()  # or a replacement in this process could not open its own
            raise
        self.continued = [False] * len(job.envs)
        self._is_open = True

    def collect(self, snapshot: Snapshot, episode_steps: int | None = None) -> Segment:
        """One rollout of that policy. If `episode_steps` is given, episodes are cut off there."""
        self._open()
        job = self.job
        backend = self.backend
        self.policy.load(snapshot)
        backend.set_progress(snapshot.fraction_done)
        if not job.whole_episodes:
            self.policy.actor.draw_ahead(self.generators, job.rollout_steps)
        tape = self._record(episode_steps, snapshot.short_episodes)
        segment = tape.segment(self.policy, snapshot.version, backend.infos)
        segment.mask_source = backend.mask_source
        if backend.step_info:
            segment.step_info = backend.step_info.take(len(tape.steps))
        self.continued = [True] * len(job.envs)
        backend.infos = InfoTotals()
        return segment

    def _cuts(self, episode_steps: int | None, short_episodes: bool) -> EpisodeCuts:
        cuts = EpisodeCuts(self.job, episode_steps, self.running.seen_limits, short_episodes)
        self.backend.judged = cuts.judged
        return cuts

    def _record(self, episode_steps: int | None, short_episodes: bool) -> Tape:
        """Takes `rollout_steps` steps, or steps until each copy has played its whole episodes."""
        job = self.job
        running = self.running
        tape = Tape(job, self.continued)
        ids = np.arange(len(job.envs))  # the environments that still have steps to take
        generators = self.generators
        episodes_left = np.full(len(ids), job.whole_episodes or np.inf)
        cuts = self._cuts(episode_steps, short_episodes)
        longest = cuts.lengths(running.earlier_steps)
        is_last = False
        while len(ids) and not is_last:
            tape.begin_step(running)
            resetting = self.backend.resetting
            step = self._step(ids, generators)
            if self.backend.unstable and not job.capabilities.resets_single_copies:
                resetting = np.union1d(resetting, self._end_unstable(tape))
                tape.skip_this_step(resetting)
            while self.backend.unstable and job.capabilities.resets_single_copies:
                self._step_again(step, tape)
                longest = cuts.lengths(running.earlier_steps)
            truncated = step.truncated
            by_itself = step.terminated | truncated
            truncated |= (running.lengths >= longest)[ids]
            tape.steps.append(step)

            ended = ids[step.terminated | truncated]
            is_last = not job.whole_episodes and len(tape.steps) == job.rollout_steps
            cut = np.setdiff1d(ids, resetting) if is_last else ended
            for index in cut.tolist():
                tape.cut(index, running)
            if not len(ended):
                continue
            reported = cuts.reported(ids, by_itself, truncated)
            tape.episodes += [running.episode(index, len(tape.steps)) for index in reported]
            if running.note_truncated(ids[by_itself & ~step.terminated]):
                cuts = self._cuts(episode_steps, short_episodes)
            running.reset(ended)
            longest = cuts.lengths(running.earlier_steps)
            if job.whole_episodes:
                episodes_left[ended] -= 1
                ids = np.flatnonzero(episodes_left)
                generators = [self.generators[index] for index in ids]
        return tape

    def _step(self, ids: np.ndarray, generators: Generators) -> TapeStep:
        running = self.running
        observations = running.observations.take(ids, axis=0)  # faster than indexing
        outputs, states = self.policy(observations, running.states.take(ids, axis=0))
        actions = self.policy.explore(outputs, generators, ids + self.job.envs.start)
        actions = actions.astype(np.float32)
        _, rewards, terminated, truncated = running.step(ids, actions, states)
        return TapeStep(ids, observations, outputs, actions, rewards, terminated, truncated)

    def _end_unstable(self, tape: Tape) -> np.ndarray:
        """Ends the episodes in which MuJoCo has diverged, and gives their positions."""
        ids = np.array(self.backend.unstable)
        for index in ids.tolist():
            tape.end_before_this_step(index, self.running)
        # The learner checks this too, but a rollout that never ends would not reach it.
        unstable = [episode.unstable for episode in tape.episodes]
        require_stable(self.job.spec.name, unstable, tolerated=20 * len(self.job.envs))
        self.running.reset(ids)
        return ids

    def _step_again(self, step: TapeStep, tape: Tape) -> None:
        """Where MuJoCo has diverged, the first step of a new episode takes that step's place."""
        again = self._end_unstable(tape)
        fresh = self._step(again, [self.generators[index] for index in again])
        rows = np.searchsorted(step.ids, again)
        for column, values in zip(step, fresh, strict=True):
            column[rows] = values

    def play(self, snapshot: Snapshot, seeds: Sequence[int], max_steps: int) -> list[Episode]:
        """One episode for each seed, in copies that training does not use."""
        if not seeds:
            return []
        self._open()
        if self.evaluator is None:
            job = self.job
            # Each copy would be a batch of its own, and a user's task may have large meshes.
            is_heavy = job.capabilities.builds_batches and not job.spec.is_stock
            width = 1 if is_heavy else min(len(job.envs), _EVALUATION_COPIES)
            first = job.total_envs + job.envs.start
            spec = job.spec.for_evaluation()
            self.evaluator = Evaluator(spec, job.architecture, width, self.heartbeat, first)
        self.policy.load(snapshot)
        return self.evaluator.play(self.policy, seeds, max_steps)

    def save(self) -> list[SavedEnv | None]:
        """One entry per environment, None where its state cannot be saved."""
        self._open()
        saved: list[SavedEnv | None] = []
        for index, episode in enumerate(self.running.save()):
            if episode is None:
                saved.append(None)
                continue
            entry: SavedEnv = {
                "episode": episode,
                "noise": self.generators[index].bit_generator.state,
                "continued": self.continued[index],
                # Only once, or two workers of a resumed run could restore the same.
                "globals": globals_state() if index == 0 else None,
            }
            saved.append(entry)
        return saved

    def restore(self, saved: Sequence[SavedEnv | None]) -> list[str]:
        """Returns the errors. An environment that cannot be restored starts a new episode."""
        problems = []
        for index, entry in enumerate(saved):
            if entry is None:
                continue
            try:
                self.running.restore(index, entry["episode"])
            except Exception as error:  # its code may have changed since
                problems.append(f"{type(error).__name__}: {error}")
                self.running.reset(np.array([index]))
                continue
            self.generators[index].bit_generator.state = entry["noise"]
            self.continued[index] = entry["continued"]
            self.heartbeat()
        if saved[0] and saved[0]["globals"]:
            restore_globals(saved[0]["globals"])
        return problems

    def close(self) -> None:
        """Closes whichever copies it has opened."""
        if self._is_open:
            self.backend.close()
        if self.evaluator:
            self.evaluator.close()
