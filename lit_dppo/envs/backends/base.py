"""The one interface that the simulator back ends share."""

import abc
import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from lit_dppo.envs.backends.step_info import StepInfo
from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.envs.spec import EnvSpec

Heartbeat = Callable[[], None]
# Success describes an episode: a mean over steps would be no success rate.
SUCCESS_KEYS = ("is_success", "success")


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

    def add_rows(
        self, infos: Mapping[str, Any], rows: Any, ended: np.ndarray, prefix: str = ""
    ) -> None:
        """Those `rows` of entries with one number per copy. `_key` says which copies have `key`."""
        for key, values in infos.items():
            if isinstance(values, Mapping):
                self.add_rows(values, rows, ended, f"{prefix}{key}/")
                continue
            values = np.asarray(values) if isinstance(values, np.ndarray | Number) else np.empty(0)
            if (
                key[0] == "_"
                or values.dtype.kind not in "biuf"
                or values.size not in (1, len(ended))
            ):
                continue
            values = values.ravel() if values.size == len(ended) else values.repeat(len(ended))
            wanted = infos.get(f"_{key}")
            if key in SUCCESS_KEYS:
                wanted = ended if wanted is None else wanted & ended
            values = values[rows] if wanted is None else values[rows][wanted[rows]]
            if not math.isfinite(total := float(values.sum())):
                values = values[np.isfinite(values)]
                total = float(values.sum())
            self.add(f"{prefix}{key}", total, len(values))

    def merge(self, other: "InfoTotals") -> None:
        for key, (total, count) in other.items():
            self.add(key, total, count)

    def means(self) -> dict[str, float]:
        return {key: float(total / count) for key, (total, count) in self.items() if count}


class BatchedEnv(abc.ABC):
    """One environment per seed. Nothing resets by itself, so no false transition can arise.

    `ids` are sorted positions in the batch, and observations are records of `layout`. `heartbeat`
    is called whenever the simulator has shown that it is alive.

    Attributes:
        unstable: The positions whose simulation diverged in the latest step. Their rows of that
            step mean nothing, and they need a reset.
        resetting: The positions that will spend the next step on their reset, as Gymnasium's
            next-step autoreset does. Their rows of that step are only a first observation.
        judged: Whether each position's successes count.
        mask_source: Where the first reset has offered an action mask, if it has.
        step_info: If the worker has set it, it is given the `info` of each real step.
    """

    def __init__(
        self, spec: EnvSpec, layout: Observations, seeds: Sequence[int], heartbeat: Heartbeat
    ) -> None:
        self.layout, self.heartbeat = layout, heartbeat
        self.infos = InfoTotals()
        self.unstable: list[int] = []
        self.resetting = np.zeros(0, int)
        self.judged = np.ones(len(seeds), bool)
        self.mask_source: str | None = None
        self.step_info: StepInfo | None = None
        self._count = len(seeds)

    @abc.abstractmethod
    def reset(self, ids: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def step(self, actions: Any, ids: np.ndarray) -> Step:
        """`actions` are a batch, as `Actions.decode` gives it."""

    def set_progress(self, fraction: float) -> None:  # noqa: B027
        """Passes on the share of the budget that is spent."""

    def save(self) -> list[Any]:
        """Each environment's whole state, or None where it cannot be had."""
        return [None] * self._count

    def restore(self, index: int, state: Any) -> None:
        raise NotImplementedError

    @abc.abstractmethod
    def close(self) -> None: ...
