"""The rollout loop. Every pool and every algorithm uses this one."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_dppo.envs.batched import InfoTotals, Pulse
from lit_dppo.envs.seeds import Stream, derive_seed, generator
from lit_dppo.rollout.acting import ActingPolicy
from lit_dppo.rollout.backends import make_backend
from lit_dppo.rollout.episodes import Episodes
from lit_dppo.rollout.evaluation import Evaluator
from lit_dppo.rollout.filter import Moments
from lit_dppo.rollout.messages import ENDLESS_EPISODE_STEPS, Episode, Job, Segment, Snapshot

_GOLDEN_RATIO = (1 + 5**0.5) / 2  # its multiples' fractions are well spread, however many


class Worker:
    def __init__(self, job: Job, pulse: Pulse = lambda: None) -> None:
        self.job, self.pulse = job, pulse
        start = job.first_iteration, job.restart_count
        # For environments that draw from the global generators.
        global_seed = derive_seed(job.seed, Stream.GLOBALS, job.envs.start, *start)
        random.seed(global_seed)
        np.random.seed(global_seed)
        seeds = [derive_seed(job.seed, Stream.TRAINING, env, *start) for env in job.envs]
        self.generators = [generator(job.seed, Stream.ACTIONS, env, *start) for env in job.envs]
        self.policy = ActingPolicy(job.architecture, job.in_numpy)
        layout = job.architecture.observations
        self.backend = make_backend(job.backend, job.spec, layout, seeds, pulse)
        self.running = Episodes(self.backend, job.architecture, job.spec.name, job.envs)
        self.running.reset(np.arange(len(job.envs)))
        self.continued = [False] * len(job.envs)
        self.first_episode_shares = 1 - np.array(job.envs) * _GOLDEN_RATIO % 1
        self.evaluator: Evaluator | None = None

    def collect(self, snapshot: Snapshot, episode_steps: int | None = None) -> Segment:
        """If `episode_steps` is given, episodes are cut off there."""
        job, running, policy = self.job, self.running, self.policy
        policy.load(snapshot)
        if not job.whole_episodes:
            policy.actor.draw_ahead(self.generators, job.rollout_steps)
        tape = _Tape(job)
        ids = np.arange(len(job.envs))  # the environments that still have steps to take
        generators, envs = self.generators, ids + job.envs.start
        episodes_left = np.full(len(ids), job.whole_episodes or np.inf)
        longest = self._longest_episodes(episode_steps)
        while len(ids) and (job.whole_episodes or len(tape.steps) < job.rollout_steps):
            if job.architecture.recurrent and len(tape.steps) % job.sequence_length == 0:
                tape.states.append(running.states.copy())
            observations = running.observations.take(ids, axis=0)  # faster than indexing
            outputs, states = policy(observations, running.states.take(ids, axis=0))
            actions = policy.explore(outputs, generators, envs).astype(np.float32)
            _, rewards, terminated, truncated = running.step(ids, actions, states)
            truncated = truncated | (running.lengths >= longest)[ids]
            tape.steps.append((ids, observations, outputs, actions, rewards, terminated, truncated))

            ended = ids[terminated | truncated]
            is_last = not job.whole_episodes and len(tape.steps) == job.rollout_steps
            for index in (ids if is_last else ended).tolist():
                tape.cut(index, running)
            if len(ended):
                tape.episodes += [running.episode(index, len(tape.steps)) for index in ended]
                running.reset(ended)
                longest = self._longest_episodes(episode_steps)
                episodes_left[ended] -= 1
                ids = np.flatnonzero(episodes_left)
                generators, envs = [self.generators[index] for index in ids], ids + job.envs.start

        segment = tape.segment(policy, snapshot.version, self.continued, self.backend.infos)
        self.continued, self.backend.infos = [True] * len(job.envs), InfoTotals()
        return segment

    def _longest_episodes(self, episode_steps: int | None) -> np.ndarray | float:
        """The lengths at which we cut off the episodes under way."""
        job = self.job
        if episode_steps:
            # First episodes are shorter, each by its own share, so that restarts do not coincide.
            return episode_steps * np.where(
                self.running.earlier_steps, 1, self.first_episode_shares
            )
        return ENDLESS_EPISODE_STEPS if job.whole_episodes and not job.episode_limit else np.inf

    def play(self, snapshot: Snapshot, seeds: Sequence[int], max_steps: int) -> list[Episode]:
        if not seeds:
            return []
        training_state = _global_random_state()
        if self.evaluator is None:
            width = min(len(self.job.envs), 8)
            self.evaluator = Evaluator(self.job.spec, self.job.architecture, width, self.pulse)
        self.policy.load(snapshot)
        episodes = self.evaluator.play(self.policy, seeds, max_steps)
        _set_global_random_state(training_state)
        return episodes

    def save(self) -> list[dict[str, Any] | None]:
        """One entry per environment, None where its state cannot be had."""
        saved: list[dict[str, Any] | None] = []
        for index, noise in enumerate(self.generators):
            entry = {
                "episode": self.running.save(index),
                "noise": noise.bit_generator.state,
                "continued": self.continued[index],
                # With the first alone, or two workers of a resumed run could get the same.
                "globals": _global_random_state() if index == 0 else None,
            }
            saved.append(None if entry["episode"] is None else entry)
            self.pulse()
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
            self.pulse()
        if saved[0] and saved[0]["globals"]:
            _set_global_random_state(saved[0]["globals"])
        return problems

    def close(self) -> None:
        self.backend.close()
        if self.evaluator:
            self.evaluator.close()


class _Tape:
    """The steps of one rollout, until they become a Segment."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.steps: list[tuple[np.ndarray, ...]] = []
        self.states: list[np.ndarray] = []
        self.episodes: list[Episode] = []
        self.finals: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in job.envs]

    def cut(self, index: int, running: Episodes) -> None:
        final = (running.observations[index : index + 1].copy(), running.states[index].copy())
        self.finals[index].append(final)

    def segment(
        self, policy: ActingPolicy, version: int, continued: list[bool], infos: InfoTotals
    ) -> Segment:
        width = len(self.job.envs)
        ids, observations, outputs, actions, rewards, terminated, truncated = (
            _joined(column) for column in zip(*self.steps, strict=True)
        )
        times = np.repeat(np.arange(len(self.steps)), [len(step[0]) for step in self.steps])

        def time_major(rows: np.ndarray) -> np.ndarray:
            array = np.zeros((len(self.steps), width, *rows.shape[1:]), rows.dtype)
            array[times, ids] = rows
            return array

        vectors = policy.layout.vectors(observations)
        finals = [final for of_env in self.finals for final in of_env]
        return Segment(
            observations=time_major(observations),
            actions=time_major(actions),
            log_probs=time_major(policy.actor.log_prob(outputs, actions).astype(np.float32)),
            rewards=time_major(rewards),
            terminated=time_major(terminated),
            truncated=time_major(truncated),
            valid=time_major(np.ones(len(ids), bool)),
            states=np.array(self.states or np.zeros((0, width, 0), np.float32)),
            final_observations=_joined([observation for observation, _ in finals]),
            final_states=np.array([state for _, state in finals]),
            envs=list(self.job.envs),
            continued=continued,
            observation_moments=[Moments.of(vectors[ids == i]) for i in range(width)],
            action_moments=[Moments.of(actions[ids == i]) for i in range(width)],
            episodes=self.episodes,
            infos=infos,
            version=version,
            sequence_length=self.job.sequence_length,
        )


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(arrays, dtype=arrays[0].dtype)  # records' common type is slow to find


def _global_random_state() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()


def _set_global_random_state(state: tuple[Any, Any]) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])
