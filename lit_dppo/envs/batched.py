"""The one interface that the three simulator back ends share."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lit_dppo.envs.observations import Observations
from lit_dppo.envs.spec import EnvSpec

Pulse = Callable[[], None]


class Step(NamedTuple):
    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class InfoTotals(dict[str, list[float]]):
    """The sum and the count of each numeric `info` entry."""

    def add(self, key: str, total: float, count: float = 1) -> None:
        entry = self.setdefault(key, [0.0, 0])
        entry[0] += total
        entry[1] += count

    def merge(self, other: "InfoTotals") -> None:
        for key, (total, count) in other.items():
            self.add(key, total, count)

    def means(self) -> dict[str, float]:
        return {key: float(total / count) for key, (total, count) in self.items() if count}


class BatchedEnv(abc.ABC):
    """One environment per seed. Nothing resets by itself, so no false transition can arise.

    `ids` are sorted positions in the batch, and observations are records of `layout`. `pulse` is
    called whenever the simulator has shown that it is alive.

    Attributes:
        unstable: The positions whose simulation diverged in the latest step. Their rows of that
            step mean nothing, and they need a reset.
    """

    def __init__(
        self, spec: EnvSpec, layout: Observations, seeds: Sequence[int], pulse: Pulse
    ) -> None:
        self.layout, self.pulse = layout, pulse
        self.infos = InfoTotals()
        self.unstable: list[int] = []

    @abc.abstractmethod
    def reset(self, ids: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def step(self, actions: np.ndarray, ids: np.ndarray) -> Step: ...

    def save(self, index: int) -> Any:
        """One environment's whole state, or None where it cannot be had."""
        return None

    def restore(self, index: int, state: Any) -> None:
        raise NotImplementedError

    @abc.abstractmethod
    def close(self) -> None: ...
