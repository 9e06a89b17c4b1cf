"""The steps of one rollout, until they become a Segment."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lit_dppo.envs.backends.info_totals import InfoTotals
from lit_dppo.rollout.acting import ActingPolicy
from lit_dppo.rollout.episodes import Episodes
from lit_dppo.rollout.filter import Moments
from lit_dppo.rollout.messages import Episode, Job, Segment


class TapeStep(NamedTuple):
    """One step, with a row for each environment in `ids`."""

    ids: np.ndarray
    observations: np.ndarray  # before the step
    outputs: np.ndarray  # the inputs of the action distribution
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class Tape:
    """What a worker records during one rollout. `continued` becomes the Segment's."""

    def __init__(self, job: Job, continued: list[bool]) -> None:
        self.job = job
        self.continued = continued
        self.steps: list[TapeStep] = []
        self.states: list[np.ndarray] = []
        self.resets: dict[int, np.ndarray] = {}  # time -> the environments that only reset then
        self.episodes: list[Episode] = []
        self.finals: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in job.envs]

    def begin_step(self, running: Episodes) -> None:
        """Records what is known only before the step: recurrent states, and who only resets."""
        time = len(self.steps)
        if self.job.architecture.recurrent and time % self.job.sequence_length == 0:
            self.states.append(running.states.copy())
        if len(running.backend.resetting):
            self.resets[time] = running.backend.resetting
        if running.backend.step_info:
            running.backend.step_info.time = time

    def cut(self, index: int, running: Episodes) -> None:
        """Keeps the observation and the recurrent state that follow the last step before a cut."""
        observation = running.observations[index : index + 1].copy()
        self.finals[index].append((observation, running.states[index].copy()))

    def end_before_this_step(self, index: int, running: Episodes) -> None:
        """Where the step under way has diverged, the one before it ends the episode."""
        time = len(self.steps)
        self.episodes.append(running.episode(index, time)._replace(unstable=True))
        if time == 0:
            self.continued[index] = False
        elif running.lengths[index]:
            before = self.steps[-1]
            before.truncated[before.ids == index] = True
            self.cut(index, running)
        if self.states and time % self.job.sequence_length == 0:
            self.states[-1][index] = 0

    def skip_this_step(self, ids: np.ndarray) -> None:
        """For those environments, the step under way is no transition."""
        self.resets[len(self.steps)] = ids

    def segment(self, policy: ActingPolicy, version: int, infos: InfoTotals) -> Segment:
        """The recorded steps as (time, environment, ...) arrays, with their log probabilities."""
        length = len(self.steps)
        width = len(self.job.envs)
        rows = TapeStep(*map(_joined, zip(*self.steps, strict=True)))
        times = np.repeat(np.arange(length), [len(step.ids) for step in self.steps])

        def time_major(column: np.ndarray) -> np.ndarray:
            if len(column) == length * width:
                return column.reshape(length, width, *column.shape[1:])
            array = np.zeros((length, width, *column.shape[1:]), column.dtype)
            array[times, rows.ids] = column
            return array

        valid = time_major(np.ones(len(rows.ids), bool))
        for time, resetting in self.resets.items():
            valid[time, resetting] = False
        observations = time_major(rows.observations)
        actions = time_major(rows.actions)
        log_probs = policy.actor.log_prob(rows.outputs, rows.actions).astype(np.float32)
        finals = [final for of_env in self.finals for final in of_env]
        final_observations = [observation for observation, _ in finals]
        final_states = np.array([state for _, state in finals], np.float32)
        return Segment(
            observations=observations,
            actions=actions,
            log_probs=time_major(log_probs),
            rewards=time_major(rows.rewards),
            terminated=time_major(rows.terminated),
            truncated=time_major(rows.truncated),
            valid=valid,
            states=np.array(self.states or np.zeros((0, width, 0), np.float32)),
            final_observations=_joined(final_observations or [rows.observations[:0]]),
            final_states=final_states.reshape(len(finals), self.job.architecture.state_size),
            envs=list(self.job.envs),
            continued=self.continued,
            observation_moments=Moments.of_each(policy.layout.vectors(observations), valid),
            action_moments=Moments.of_each(actions, valid) if self.job.tracks_actions else [],
            episodes=self.episodes,
            infos=infos,
            version=version,
            sequence_length=self.job.sequence_length,
        )


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(arrays, dtype=arrays[0].dtype)  # records' common type is slow to find
