"""How far a run has come. Every rank holds the same values."""

import dataclasses
from typing import Any

import numpy as np

from lit_dppo.rollout.filter import Moments
from lit_dppo.rollout.messages import Episode

RECENT_EPISODES = 100


@dataclasses.dataclass
class Progress:
    """Counters, and the most recent training episodes."""

    action_moments: Moments
    iteration: int = 0
    env_steps: int = 0
    updates: int = 0
    seconds: float = 0.0
    worker_restarts: int = 0
    unstable_steps: int = 0
    recent_returns: list[float] = dataclasses.field(default_factory=list)
    recent_lengths: list[int] = dataclasses.field(default_factory=list)

    @property
    def return_mean(self) -> float | None:
        """Over the recent training episodes, if any has ended."""
        return float(np.mean(self.recent_returns)) if self.recent_returns else None

    def add_episodes(self, episodes: list[Episode]) -> None:
        """Keeps the newest `RECENT_EPISODES`."""
        returns = self.recent_returns + [episode.score for episode in episodes]
        lengths = self.recent_lengths + [episode.length for episode in episodes]
        self.recent_returns = returns[-RECENT_EPISODES:]
        self.recent_lengths = lengths[-RECENT_EPISODES:]

    def to_plain(self) -> dict[str, object]:
        """For a checkpoint."""
        return vars(self) | {"action_moments": self.action_moments.to_plain()}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> "Progress":
        """From a checkpoint."""
        return dataclasses.replace(
            cls(**plain), action_moments=Moments.from_plain(plain["action_moments"])
        )
