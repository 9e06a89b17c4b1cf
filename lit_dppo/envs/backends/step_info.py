"""Records chosen entries of `info` step by step, for the learner's `extra_rewards`."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from lit_dppo.envs.vector.info import Entry, as_batch, batch_entries
from lit_dppo.errors import RunError, UsageError


def entries(info: Mapping[str, object], key: str) -> Iterator[Entry]:
    """What `info` holds under `key`. "a/b" is an entry of that name, or `info["a"]["b"]`."""
    for name, value, present in batch_entries(info):
        if str(name) == key:
            yield Entry(name, value, present)
        elif key.startswith(f"{name}/"):
            if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1:
                value = as_batch([row if isinstance(row, dict) else {} for row in value])
            if isinstance(value, Mapping):
                yield from entries(value, key.removeprefix(f"{name}/"))


class StepInfo:
    """A back end adds each step's entries, and the worker takes them as a rollout ends.

    Attributes:
        time: The step of the rollout that is under way.
    """

    def __init__(self, name: str, keys: Sequence[str], envs: range) -> None:
        self.keys = keys
        self.time = 0
        self._name = name
        self._envs = envs
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._added: dict[str, list[tuple[int, np.ndarray, np.ndarray]]] = {}

    def add_one(self, position: int, info: Mapping[str, object]) -> None:
        """The `info` of the copy at that position."""
        for key in self.keys:
            for entry in entries(info, key):
                self.add_rows(key, np.array([position]), [entry.value])

    def add_batch(self, infos: Mapping[str, object], positions: np.ndarray) -> None:
        """Those positions' rows of a whole batch's `info`. A single number holds for every copy."""
        for key in self.keys:
            for _, value, present in entries(infos, key):
                having = positions if present is None else positions[present[positions]]
                if isinstance(value, int | float | np.generic):
                    value = np.full(len(self._envs), value)
                if len(having):
                    self.add_rows(key, having, self.rows_of(key, value)[having])

    def rows_of(self, key: str, value: object) -> np.ndarray:
        """The entry as an array, which must have a row for each copy."""
        rows = np.asarray(value, dtype=object if isinstance(value, list | tuple) else None)
        if rows.shape[:1] != (len(self._envs),):
            wanted = f"a row for each of its {len(self._envs)} copies"
            raise UsageError(f"{self._entry(key)} has the shape {rows.shape}, but needs {wanted}")
        return rows

    def add_rows(self, key: str, positions: np.ndarray, rows: np.ndarray | list[object]) -> None:
        """Copies a row of numbers for each of those positions."""
        if isinstance(rows, np.ndarray) and rows.dtype == object:
            rows = rows.tolist()
        try:
            values = np.array(rows)
        except ValueError:
            raise UsageError(f"{self._entry(key)} must keep one shape, but is ragged") from None
        if values.dtype.kind not in "biuf":
            found = values.flat[:1].tolist()[0]
            raise UsageError(f"{self._entry(key)} must be numeric, but holds {found!r}")
        shape = self._shapes.setdefault(key, values.shape[1:])
        if values.shape[1:] != shape:
            raise shape_error(key, shape, values.shape[1:])
        self._added.setdefault(key, []).append((self.time, positions, values))

    def take(self, length: int) -> dict[str, np.ndarray]:
        """All since the last call, as (time, environment, ...). A step without an entry has 0."""
        arrays = {}
        for key, added in self._added.items():
            array = np.zeros((length, len(self._envs), *self._shapes[key]), np.float32)
            with np.errstate(over="ignore"):
                for time, positions, values in added:
                    array[time, positions] = values
            if not np.isfinite(array).all():
                place = tuple(np.argwhere(~np.isfinite(array))[0])
                problem = f"must be finite, but is {array[place]}"
                env = self._envs[place[1]]
                raise RunError(f"{self._entry(key)} {problem} in environment {env}")
            arrays[key] = array
        self._added = {}
        return arrays

    def _entry(self, key: str) -> str:
        return f'info["{key}"] of {self._name}, which data.info_keys names,'


def shape_error(key: str, first: tuple[int, ...], other: tuple[int, ...]) -> UsageError:
    """For an entry whose shape differs between two steps, or two workers."""
    return UsageError(
        f'info["{key}"], which data.info_keys names, must keep one shape, but has both {first} '
        f"and {other}"
    )
