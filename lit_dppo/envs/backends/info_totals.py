"""Sums the numbers in each step's `info`, for the `info/` tags of the log."""

import math
from collections.abc import Container, Mapping
from numbers import Number
from typing import Any

import numpy as np

from lit_dppo.envs.vector.info import batch_entries

# Success describes an episode, so it counts only at the last step. A mean over steps is no rate.
SUCCESS_KEYS = ("is_success", "success")
_NUMBERS = (float, int, np.floating, np.integer, np.bool_)


class InfoTotals(dict[str, list[float]]):
    """The sum and the count of each numeric `info` entry. Nested ones are named `a/b`."""

    def add(self, key: str, total: float, count: float = 1) -> None:
        """Adds `count` values whose sum is `total`."""
        entry = self.setdefault(key, [0.0, 0])
        entry[0] += total
        entry[1] += count

    def add_one(self, info: Mapping[str, object], ended: bool, prefix: str = "") -> None:
        """Adds the finite numbers in one environment's `info`."""
        for key, value in info.items():
            if isinstance(value, np.ndarray) and value.size == 1:
                value = value.item()
            if isinstance(value, _NUMBERS):
                if _is_finite(value) and (ended or key not in SUCCESS_KEYS):
                    self.add(f"{prefix}{key}", float(value))
            elif isinstance(value, Mapping):
                self.add_one(value, ended, f"{prefix}{key}/")

    def add_rows(
        self,
        infos: Mapping[str, Any],
        rows: np.ndarray | slice,
        ended: np.ndarray,
        prefix: str = "",
        skipped: Container[str] = (),
    ) -> None:
        """Adds those rows of a batch's `info`. An entry `_key` says which copies have `key`."""
        count = len(ended)
        asked = np.zeros(count, bool)
        asked[rows] = True
        for key, entry, present in batch_entries(infos):
            if key in skipped:
                continue
            wanted = asked & present if present is not None and len(present) == count else asked
            if isinstance(entry, Mapping):
                self.add_rows(entry, wanted, ended, f"{prefix}{key}/")
                continue
            if not isinstance(entry, np.ndarray | np.generic | Number):
                continue
            values = np.asarray(entry)
            if values.dtype == object and values.shape == (count,):  # NumPy's booleans, for one
                for index in np.flatnonzero(wanted).tolist():
                    self.add_one({str(key): values[index]}, ended[index], prefix)
            if values.dtype.kind not in "biuf" or values.size not in (1, count):
                continue
            values = values.ravel() if values.size == count else values.repeat(count)
            values = values[wanted & ended if key in SUCCESS_KEYS else wanted]
            total = float(values.sum())
            if not math.isfinite(total):
                values = values[np.isfinite(values)]
                total = float(values.sum())
            self.add(f"{prefix}{key}", total, len(values))

    def merge(self, other: "InfoTotals") -> None:
        """Adds another worker's or another rollout's totals."""
        for key, (total, count) in other.items():
            self.add(key, total, count)

    def means(self) -> dict[str, float]:
        """The mean of each entry that has had a value."""
        return {key: float(total / count) for key, (total, count) in self.items() if count}


def _is_finite(number: float | np.number | np.bool_) -> bool:
    try:
        return math.isfinite(number)
    except (OverflowError, TypeError):  # a huge integer, or a duration
        return False
