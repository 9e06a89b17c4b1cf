"""Plays deterministic episodes in the Gymnasium environment itself."""

from collections.abc import Sequence

import numpy as np

from lit_dppo.envs.batched import Pulse
from lit_dppo.envs.gymnasium_backend import GymnasiumBackend
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.networks.architecture import Architecture
from lit_dppo.rollout.actor import NumpyActor
from lit_dppo.rollout.episodes import Episodes
from lit_dppo.rollout.messages import Episode, Snapshot


class Evaluator:
    """Keeps `width` environments, which no training uses."""

    def __init__(
        self, spec: EnvSpec, architecture: Architecture, width: int, pulse: Pulse = lambda: None
    ) -> None:
        self.architecture = architecture
        self.backend = GymnasiumBackend(spec, [0] * width, pulse)
        self.running = Episodes(self.backend, architecture, spec.name, range(width))

    def play(self, snapshot: Snapshot, seeds: Sequence[int], max_steps: int) -> list[Episode]:
        """One episode per seed, in the order of the seeds and not of finishing."""
        actor, running = NumpyActor(self.architecture, snapshot), self.running
        waiting = list(enumerate(seeds))
        playing: dict[int, int] = {}  # environment -> the position of its seed
        finished: dict[int, Episode] = {}
        while waiting or playing:
            for index in range(len(running.envs)):
                if waiting and index not in playing:
                    playing[index], self.backend.next_seeds[index] = waiting.pop(0)
                    running.reset(np.array([index]))
            ids = np.array(sorted(playing))
            outputs, states = actor(running.observations[ids], running.states[ids])
            step = running.step(ids, actor.sampler.mean(outputs), states)
            ended = step.terminated | step.truncated
            for row in np.flatnonzero(ended | (running.lengths[ids] >= max_steps)):
                finished[playing.pop(ids[row])] = running.episode(ids[row], cut_off=not ended[row])
        return [finished[position] for position in range(len(seeds))]

    def close(self) -> None:
        self.backend.close()
