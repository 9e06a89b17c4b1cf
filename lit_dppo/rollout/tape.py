"""The steps of one rollout, until they become a Segment."""

from collections.abc import Sequence

import numpy as np

from lit_dppo.envs.backends.base import InfoTotals
from lit_dppo.rollout.acting import ActingPolicy
from lit_dppo.rollout.episodes import Episodes
from lit_dppo.rollout.filter import Moments
from lit_dppo.rollout.messages import Episode, Job, Segment


class Tape:
    """A step is (ids, observations, outputs, actions, rewards, terminated, truncated)."""

    def __init__(self, job: Job, continued: list[bool]) -> None:
        self.job, self.continued = job, continued
        self.steps: list[tuple[np.ndarray, ...]] = []
        self.states: list[np.ndarray] = []
        self.resets: dict[int, np.ndarray] = {}  # time -> the environments that only reset then
        self.episodes: list[Episode] = []
        self.finals: list[list[tuple[np.ndarray, np.ndarray]]] = [[] for _ in job.envs]

    def cut(self, index: int, running: Episodes) -> None:
        final = (running.observations[index : index + 1].copy(), running.states[index].copy())
        self.finals[index].append(final)

    def end_before_this_step(self, index: int, running: Episodes) -> None:
        """Where the step under way has diverged, the one before it ends the episode."""
        time = len(self.steps)
        self.episodes.append(running.episode(index, time)._replace(unstable=True))
        if time == 0:
            self.continued[index] = False
        elif running.lengths[index]:
            ids, *_, truncated = self.steps[-1]
            truncated[ids == index] = True
            self.cut(index, running)
        if self.states and time % self.job.sequence_length == 0:
            self.states[-1][index] = 0

    def segment(self, policy: ActingPolicy, version: int, infos: InfoTotals) -> Segment:
        width, state_size = len(self.job.envs), self.job.architecture.state_size
        ids, observations, outputs, actions, rewards, terminated, truncated = (
            _joined(column) for column in zip(*self.steps, strict=True)
        )
        length = len(self.steps)
        times = np.repeat(np.arange(length), [len(step[0]) for step in self.steps])

        def time_major(rows: np.ndarray) -> np.ndarray:
            if len(rows) == length * width:
                return rows.reshape(length, width, *rows.shape[1:])
            array = np.zeros((length, width, *rows.shape[1:]), rows.dtype)
            array[times, ids] = rows
            return array

        valid = time_major(np.ones(len(ids), bool))
        for time, resetting in self.resets.items():
            valid[time, resetting] = False
        records, taken = time_major(observations), time_major(actions)
        finals = [final for of_env in self.finals for final in of_env]
        return Segment(
            observations=records,
            actions=taken,
            log_probs=time_major(policy.actor.log_prob(outputs, actions).astype(np.float32)),
            rewards=time_major(rewards),
            terminated=time_major(terminated),
            truncated=time_major(truncated),
            valid=valid,
            states=np.array(self.states or np.zeros((0, width, 0), np.float32)),
            final_observations=_joined([observations[:0], *(final for final, _ in finals)]),
            final_states=np.array([state for _, state in finals], np.float32).reshape(
                len(finals), state_size
            ),
            envs=list(self.job.envs),
            continued=self.continued,
            observation_moments=Moments.of_each(policy.layout.vectors(records), valid),
            action_moments=Moments.of_each(taken, valid) if self.job.tracks_actions else [],
            episodes=self.episodes,
            infos=infos,
            version=version,
            sequence_length=self.job.sequence_length,
        )


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(arrays, dtype=arrays[0].dtype)  # records' common type is slow to find
