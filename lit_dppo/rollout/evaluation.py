"""Plays evaluation episodes in the Gymnasium environment itself."""

from collections.abc import Sequence

import numpy as np

from lit_dppo.envs.backends.base import Heartbeat
from lit_dppo.envs.backends.single import GymnasiumBackend
from lit_dppo.envs.seeds import Stream, generator, keeping_globals, seed_globals
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.networks.architecture import Architecture
from lit_dppo.rollout.acting import ActingPolicy
from lit_dppo.rollout.episodes import Episodes
from lit_dppo.rollout.messages import Episode


class Evaluator:
    """Keeps `width` copies of the environment, apart from those that training uses."""

    def __init__(
        self,
        spec: EnvSpec,
        architecture: Architecture,
        width: int,
        heartbeat: Heartbeat = lambda: None,
        first_number: int = 0,
    ) -> None:
        self.layout = architecture.observations
        with keeping_globals():
            seed_globals(0)
            self.backend = GymnasiumBackend(spec, self.layout, [0] * width, heartbeat, first_number)
        self.backend.set_progress(1.0)
        self.running = Episodes(self.backend, architecture, spec.name, range(width))

    @keeping_globals()
    def play(self, policy: ActingPolicy, seeds: Sequence[int], max_steps: int) -> list[Episode]:
        """One episode per seed, in the order of the seeds and not of finishing."""
        running = self.running
        waiting = list(enumerate(seeds))
        playing: dict[int, int] = {}  # environment -> the position of its seed
        starts: dict[int, tuple[float, ...]] = {}
        generators: dict[int, np.random.Generator] = {}
        finished: dict[int, Episode] = {}
        while waiting or playing:
            for index in range(len(running.envs)):
                if waiting and index not in playing:
                    position, seed = waiting.pop(0)
                    playing[index] = position
                    starts[index] = self._begin(index, seed)
                    generators[index] = generator(seed, Stream.ACTIONS)
            ids = np.array(sorted(playing))
            noise = [generators[index] for index in ids]
            actions, states = policy.play(running.observations[ids], running.states[ids], noise)
            step = running.step(ids, actions, states)
            ended = step.terminated | step.truncated
            unstable = self.backend.unstable
            if unstable:
                ended |= np.isin(ids, unstable)
            for row in np.flatnonzero(ended | (running.lengths[ids] >= max_steps)):
                index = int(ids[row])
                finished[playing.pop(index)] = running.episode(index)._replace(
                    cut_off=not ended[row],
                    success=self.backend.success(index),
                    unstable=index in unstable,
                    start=starts[index],
                )
        return [finished[position] for position in range(len(seeds))]

    def _begin(self, index: int, seed: int) -> tuple[float, ...]:
        seed_globals(seed)
        self.backend.next_seeds[index] = seed
        self.running.reset(np.array([index]))
        return tuple(self.layout.vectors(self.running.observations[[index]])[0].tolist())

    def close(self) -> None:
        """Closes its copies."""
        self.backend.close()
