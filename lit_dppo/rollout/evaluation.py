"""Plays evaluation episodes in the Gymnasium environment itself."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import gymnasium as gym
import numpy as np

from lit_dppo.envs.backends.base import Heartbeat
from lit_dppo.envs.backends.single import GymnasiumBackend
from lit_dppo.envs.games import GameCopy
from lit_dppo.envs.seeds import Stream, generator, keeping_globals, seed_globals
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.envs.wrappers import episode_limit
from lit_dppo.networks.architecture import Architecture
from lit_dppo.rollout.acting import ActingPolicy
from lit_dppo.rollout.episodes import Episodes
from lit_dppo.rollout.messages import LONGEST_EPISODE_STEPS, SAMPLE_STEPS, Episode


@dataclasses.dataclass(frozen=True)
class _Playing:
    """An episode that is under way."""

    position: int  # of its seed
    start: tuple[float, ...]
    noise: np.random.Generator


class Evaluator:
    """Keeps `width` copies of the environment, apart from those that training uses."""

    def __init__(
        self,
        spec: EnvSpec,
        architecture: Architecture,
        width: int,
        heartbeat: Heartbeat = lambda: None,
        first_number: int = 0,
        watch: Callable[[gym.Env], gym.Env] = lambda env: env,
    ) -> None:
        self.layout = architecture.observations
        with keeping_globals():
            seed_globals(0)
            self.backend = GymnasiumBackend(spec, self.layout, [0] * width, heartbeat, first_number)
        self.games = [
            GameCopy(watch(copy.env), spec.name, functools.partial(spec.make, number))
            for number, copy in enumerate(self.backend.copies, first_number)
        ]
        self.backend.copies = list(self.games)
        self.running = Episodes(self.backend, architecture, spec.name, range(width))
        self._may_be_endless = episode_limit(self.games[0].env) is None

    @keeping_globals()
    def play(
        self,
        policy: ActingPolicy,
        seeds: Sequence[int],
        max_steps: int,
        is_time_limit: bool = False,
    ) -> list[Episode]:
        """One episode per seed, in the order of the seeds and not of finishing.

        Unless `is_time_limit`, `max_steps` only guards against episodes that never end. One such
        leaves the evaluation without a score, so the others are then cut off early.
        """
        running = self.running
        waiting = list(enumerate(seeds))
        playing: dict[int, _Playing] = {}  # by environment, the oldest first
        finished: dict[int, Episode] = {}
        # Only the oldest episode goes beyond this, so an endless environment is waited for once.
        usual_steps = SAMPLE_STEPS if self._may_be_endless and not is_time_limit else max_steps
        while waiting or playing:
            for index in range(len(running.envs)):
                if waiting and index not in playing:
                    playing[index] = self._begin(index, *waiting.pop(0))
            oldest, *others = playing
            ids = sorted([oldest, *(i for i in others if running.lengths[i] < usual_steps)])
            ended = self._step(policy, np.array(ids), [playing[index].noise for index in ids])
            for index, has_ended in zip(ids, ended, strict=True):
                length = int(running.lengths[index])
                limit = max_steps if is_time_limit else self._allowed_steps(index, max_steps)
                if not has_ended and length < limit:
                    continue
                played = playing.pop(index)
                finished[played.position] = running.episode(index)._replace(
                    cut_off=not has_ended,
                    success=self.backend.success(index),
                    unstable=index in self.backend.unstable,
                    start=played.start,
                )
                if has_ended:
                    usual_steps = max(usual_steps, 2 * length)
                else:
                    max_steps = min(max_steps, usual_steps)
        return [finished[position] for position in range(len(seeds))]

    def _begin(self, index: int, position: int, seed: int) -> _Playing:
        seed_globals(seed)
        self.backend.next_seeds[index] = seed
        self.running.reset(np.array([index]))
        start = self.layout.vectors(self.running.observations[[index]])[0]
        return _Playing(position, tuple(start.tolist()), generator(seed, Stream.ACTIONS))

    def _step(
        self, policy: ActingPolicy, ids: np.ndarray, noise: list[np.random.Generator]
    ) -> list[bool]:
        """Whether each of those episodes has ended."""
        running = self.running
        actions, states = policy.play(running.observations[ids], running.states[ids], noise)
        step = running.step(ids, actions, states)
        for index in ids.tolist():
            if self.games[index].begins_life:  # in training, each life began with no memory
                running.states[index] = 0
        ended = step.terminated | step.truncated
        if self.backend.unstable:
            ended |= np.isin(ids, self.backend.unstable)
        return ended.tolist()

    def _allowed_steps(self, index: int, max_steps: int) -> int:
        """A time limit may apply to each life, so a game gets more steps as it loses them."""
        for_each_life = max_steps * (1 + self.games[index].lives_lost)
        return min(for_each_life, max(max_steps, LONGEST_EPISODE_STEPS))

    def close(self) -> None:
        """Closes its copies."""
        self.backend.close()
