"""The rollout loop. Every pool and every algorithm uses this one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_dppo.envs.backends.base import Heartbeat, InfoTotals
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
from lit_dppo.rollout.acting import ActingPolicy
from lit_dppo.rollout.backends import make_backend
from lit_dppo.rollout.cuts import EpisodeCuts
from lit_dppo.rollout.episodes import Episodes
from lit_dppo.rollout.evaluation import Evaluator
from lit_dppo.rollout.messages import Episode, Job, Segment, Snapshot
from lit_dppo.rollout.stability import require_stable
from lit_dppo.rollout.tape import Tape


class Worker:
    def __init__(self, job: Job, heartbeat: Heartbeat = lambda: None) -> None:
        self.job, self.heartbeat = job, heartbeat
        self.policy = ActingPolicy(job.architecture, job.in_numpy)
        self.evaluator: Evaluator | None = None
        self._is_open = False
        # The check waits for the first request, so that a slow simulator holds up no other worker.
        self._must_check = job.checks_independence and not job.restart_count
        if not self._must_check:
            self._open()

    def _open(self) -> None:
        """The training copies, unless they are open or not wanted."""
        if self._is_open or not self.job.trains:
            return
        if self._must_check:
            first = self.job.envs.start
            require_independent(self.job.spec, (first, self.job.total_envs + first), self.heartbeat)
        job, start = self.job, (self.job.first_iteration, self.job.restart_count)
        seed_globals(derive_seed(job.seed, Stream.GLOBALS, job.envs.start, *start))
        seeds = [derive_seed(job.seed, Stream.TRAINING, env, *start) for env in job.envs]
        self.generators = [generator(job.seed, Stream.ACTIONS, env, *start) for env in job.envs]
        layout, first = job.architecture.observations, job.envs.start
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
        """If `episode_steps` is given, episodes are cut off there."""
        self._open()
        job, running, policy = self.job, self.running, self.policy
        policy.load(snapshot)
        self.backend.set_progress(snapshot.fraction_done)
        if not job.whole_episodes:
            policy.actor.draw_ahead(self.generators, job.rollout_steps)
        tape = Tape(job, self.continued)
        step_info = self.backend.step_info
        ids = np.arange(len(job.envs))  # the environments that still have steps to take
        episodes_left = np.full(len(ids), job.whole_episodes or np.inf)
        generators, cuts = self.generators, EpisodeCuts(job, episode_steps)
        longest, self.backend.judged = cuts.lengths(running.earlier_steps), cuts.judged
        while len(ids) and (job.whole_episodes or len(tape.steps) < job.rollout_steps):
            if job.architecture.recurrent and len(tape.steps) % job.sequence_length == 0:
                tape.states.append(running.states.copy())
            if len(resetting := self.backend.resetting):
                tape.resets[len(tape.steps)] = resetting
            if step_info:
                step_info.time = len(tape.steps)
            step = self._step(ids, generators)
            while self.backend.unstable:
                self._step_again(step, ids, tape)
                longest = cuts.lengths(running.earlier_steps)
            *_, terminated, truncated = step
            by_itself = terminated | truncated
            truncated |= (running.lengths >= longest)[ids]
            tape.steps.append((ids, *step))

            ended = ids[terminated | truncated]
            is_last = not job.whole_episodes and len(tape.steps) == job.rollout_steps
            for index in (np.setdiff1d(ids, resetting) if is_last else ended).tolist():
                tape.cut(index, running)
            if len(ended):
                reported = cuts.reported(ids, by_itself, truncated)
                tape.episodes += [running.episode(index, len(tape.steps)) for index in reported]
                running.reset(ended)
                longest = cuts.lengths(running.earlier_steps)
            if len(ended) and job.whole_episodes:
                episodes_left[ended] -= 1
                ids = np.flatnonzero(episodes_left)
                generators = [self.generators[index] for index in ids]

        segment = tape.segment(policy, snapshot.version, self.backend.infos)
        if step_info:
            segment.step_info = step_info.take(len(tape.steps))
        segment.mask_source = self.backend.mask_source
        self.continued, self.backend.infos = [True] * len(job.envs), InfoTotals()
        return segment

    def _step(self, ids: np.ndarray, generators: list[Any]) -> tuple[np.ndarray, ...]:
        running, policy = self.running, self.policy
        observations = running.observations.take(ids, axis=0)  # faster than indexing
        outputs, states = policy(observations, running.states.take(ids, axis=0))
        actions = policy.explore(outputs, generators, ids + self.job.envs.start).astype(np.float32)
        return observations, outputs, actions, *running.step(ids, actions, states)[1:]

    def _step_again(self, step: tuple[np.ndarray, ...], ids: np.ndarray, tape: Tape) -> None:
        """Where MuJoCo has diverged, the first step of a new episode takes that step's place."""
        again = np.array(self.backend.unstable)
        for index in again.tolist():
            tape.end_before_this_step(index, self.running)
        # The learner judges too, but a rollout that never ends would not reach it.
        unstable = [episode.unstable for episode in tape.episodes]
        require_stable(self.job.spec.name, unstable, tolerated=20 * len(self.job.envs))
        self.running.reset(again)
        fresh = self._step(again, [self.generators[index] for index in again])
        for column, rows in zip(step, fresh, strict=True):
            column[np.searchsorted(ids, again)] = rows

    def play(self, snapshot: Snapshot, seeds: Sequence[int], max_steps: int) -> list[Episode]:
        if not seeds:
            return []
        self._open()
        if self.evaluator is None:
            job = self.job
            # A batch is built anew for each copy, and a task may have large meshes.
            is_heavy = job.backend in ("vector", "mujoco") and not job.spec.is_stock
            width, first = 1 if is_heavy else min(len(job.envs), 8), job.total_envs + job.envs.start
            spec = job.spec.for_evaluation()
            self.evaluator = Evaluator(spec, job.architecture, width, self.heartbeat, first)
        self.policy.load(snapshot)
        return self.evaluator.play(self.policy, seeds, max_steps)

    def save(self) -> list[dict[str, Any] | None]:
        """One entry per environment, None where its state cannot be had."""
        self._open()
        saved: list[dict[str, Any] | None] = []
        for index, (episode, noise) in enumerate(
            zip(self.running.save(), self.generators, strict=True)
        ):
            entry = {
                "episode": episode,
                "noise": noise.bit_generator.state,
                "continued": self.continued[index],
                # With the first alone, or two workers of a resumed run could get the same.
                "globals": globals_state() if index == 0 else None,
            }
            saved.append(None if episode is None else entry)
        return saved

    def restore(self, saved: Sequence[dict[str, Any] | None]) -> list[str]:
        """Gives what went wrong. An environment that cannot be restored starts an episode."""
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
        if self._is_open:
            self.backend.close()
        if self.evaluator:
            self.evaluator.close()
