"""Plays deterministic episodes in the Gymnasium environment itself."""

from collections.abc import Sequence

import numpy as np

from lit_dppo.envs.batched import Pulse
from lit_dppo.envs.gymnasium_backend import GymnasiumBackend
from lit_dppo.envs.spec import EnvSpec
from lit_dppo.networks.architecture import Architecture
from lit_dppo.rollout.acting import ActingPolicy
from lit_dppo.rollout.episodes import Episodes
from lit_dppo.rollout.messages import Episode


class Evaluator:
    """Keeps `width` environments, which no training uses."""

    def __init__(
        self, spec: EnvSpec, architecture: Architecture, width: int, pulse: Pulse = lambda: None
    ) -> None:
        self.backend = GymnasiumBackend(spec, architecture.observations, [0] * width, pulse)
        self.running = Episodes(self.backend, architecture, spec.name, range(width))

    def play(self, policy: ActingPolicy, seeds: Sequence[int], max_steps: int) -> list[Episode]:
        """One episode per seed, in the order of the seeds and not of finishing."""
        running = self.running
        waiting = list(enumerate(seeds))
        playing: dict[int, int] = {}  # environment -> the position of its seed
        finished: dict[int, Episode] = {}
        while waiting or playing:
            for index in range(len(running.envs)):
                if waiting and index not in playing:
                    playing[index], self.backend.next_seeds[index] = waiting.pop(0)
                    running.reset(np.array([index]))
            ids = np.array(sorted(playing))
            outputs, states = policy(running.observations[ids], running.states[ids])
            step = running.step(ids, policy.actor.mean(outputs), states)
            ended = step.terminated | step.truncated
            for row in np.flatnonzero(ended | (running.lengths[ids] >= max_steps)):
                episode = running.episode(ids[row], cut_off=not ended[row])
                success = self.backend.success(ids[row])
                finished[playing.pop(ids[row])] = episode._replace(success=success)
        return [finished[position] for position in range(len(seeds))]

    def close(self) -> None:
        self.backend.close()
