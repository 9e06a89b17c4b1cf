"""The one interface that the simulator back ends share."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lit_dppo.envs.backends.info_totals import InfoTotals
from lit_dppo.envs.backends.step_info import StepInfo
from lit_dppo.envs.spaces.observations import Observations

Heartbeat = Callable[[], None]


class Step(NamedTuple):
    """What a step gave, with a row for each environment that took it."""

    observations: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


class BatchedEnv(abc.ABC):
    """Copies of one environment. None resets by itself, so no false transition can arise.

    `ids` are sorted positions in the batch, and observations are records of `layout`. `heartbeat`
    is called whenever the simulator has shown that it is alive.

    Attributes:
        infos: The totals of the numbers in `info`, until the worker takes them.
        step_info: If the worker has set it, it is given the `info` of each real step.
        unstable: The positions whose simulation diverged in the latest step. Their rows of that
            step mean nothing, and they need a reset.
        resetting: The positions that will spend the next step on their reset, as Gymnasium's
            next-step autoreset does. Their rows of that step are only a first observation.
        judged: Whether each position's successes count towards the logged success rate.
        mask_source: Where the first reset has offered an action mask, if it has.
    """

    def __init__(self, layout: Observations, count: int, heartbeat: Heartbeat) -> None:
        self.layout = layout
        self.count = count
        self.heartbeat = heartbeat
        self.infos = InfoTotals()
        self.step_info: StepInfo | None = None
        self.unstable: list[int] = []
        self.resetting = np.zeros(0, int)
        self.judged = np.ones(count, bool)
        self.mask_source: str | None = None

    @abc.abstractmethod
    def reset(self, ids: np.ndarray) -> np.ndarray:
        """Starts an episode in those copies, and gives its first observations."""

    @abc.abstractmethod
    def step(self, actions: Any, ids: np.ndarray) -> Step:
        """Steps those copies. `actions` are a batch, as `Actions.decode` gives it."""

    def set_progress(self, fraction: float) -> None:  # noqa: B027
        """Tells a curriculum the share of the run's steps that is done."""

    def save(self) -> Sequence[object]:
        """Each copy's whole state, or None where it cannot be saved."""
        return [None] * self.count

    def restore(self, index: int, state: Any) -> None:
        """Puts one copy into a state that this kind of back end has saved."""
        raise NotImplementedError

    @abc.abstractmethod
    def close(self) -> None:
        """Closes every copy."""
