"""Sums the numbers in each step's `info`, for the `info/` tags of the log."""

import math
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np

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
                if math.isfinite(value) and (ended or key not in SUCCESS_KEYS):
                    self.add(f"{prefix}{key}", float(value))
            elif isinstance(value, dict):
                self.add_one(value, ended, f"{prefix}{key}/")

    def add_rows(
        self,
        infos: Mapping[str, Any],
        rows: np.ndarray | slice,
        ended: np.ndarray,
        prefix: str = "",
    ) -> None:
        """Adds those rows of a batch's `info`. An entry `_key` says which copies have `key`."""
        count = len(ended)
        for key, entry in infos.items():
            if isinstance(entry, Mapping):
                self.add_rows(entry, rows, ended, f"{prefix}{key}/")
                continue
            if key.startswith("_") or not isinstance(entry, np.ndarray | Number):
                continue
            values = np.asarray(entry)
            if values.dtype.kind not in "biuf" or values.size not in (1, count):
                continue
            values = values.ravel() if values.size == count else values.repeat(count)
            wanted = infos.get(f"_{key}")
            if key in SUCCESS_KEYS:
                wanted = ended if wanted is None else wanted & ended
            values = values[rows] if wanted is None else values[rows][wanted[rows]]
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
