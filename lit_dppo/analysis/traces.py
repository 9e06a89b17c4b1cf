"""Records what an environment does under seeded random actions."""

import time
from typing import NamedTuple

import numpy as np

from lit_dppo.envs.copies import EnvCopy
from lit_dppo.envs.spaces.observations import Observations

MOST_SECONDS = 3


class Trace(NamedTuple):
    """A row of flat observations and a reward for each step, and what it took to get them."""

    observations: np.ndarray
    rewards: np.ndarray
    episodes: int  # that ended
    unstable: int  # the episodes that ended because the simulation diverged
    seconds: float

    def equals(self, other: "Trace") -> bool:
        """Whether the two agree for as long as both go on."""
        count = min(len(self.rewards), len(other.rewards))
        pairs = ((self.observations, other.observations), (self.rewards, other.rewards))
        return all(
            np.array_equal(ours[:count], theirs[:count], equal_nan=True) for ours, theirs in pairs
        )


def random_trace(copy: EnvCopy, steps: int, reset_seed: int | None = None) -> Trace:
    """Takes that many steps, or fewer if they are slow. With a seed, row 0 is of a reset."""
    env = copy.env
    layout = Observations(env.observation_space, pictures=())
    in_training = Observations(env.observation_space)

    def flatten(observation: object) -> np.ndarray:
        in_training.encode([observation])  # refuses a picture that is not what its space says
        return layout.vectors(layout.encode([observation]))[0]

    env.action_space.seed(0)
    rows: list[tuple[np.ndarray, float]] = []
    if reset_seed is not None:
        rows.append((flatten(copy.reset(reset_seed)), 0.0))
    episodes = 0
    unstable = 0
    seconds = 0.0
    while len(rows) + unstable < steps and seconds < MOST_SECONDS:
        action = env.action_space.sample()
        started = time.perf_counter()
        outcome = copy.try_step(action)
        if outcome is None:
            unstable += 1
        else:
            rows.append((flatten(outcome.observation), outcome.reward))
        if outcome is None or outcome.terminated or outcome.truncated:
            episodes += 1
            after_reset = flatten(copy.reset())
            if not np.isfinite(after_reset).all():
                rows.append((after_reset, 0.0))
        seconds += time.perf_counter() - started
    observations = np.array([observation for observation, _ in rows], float)
    rewards = np.array([reward for _, reward in rows], float)
    return Trace(observations, rewards, episodes, unstable, seconds)
