"""Observations as named groups, one for each part of the space.

They travel as NumPy records with a field per group, so `records["camera"]` has that part's own
shape. Pictures of bytes stay bytes, and are only *scaled*. Every other group is a *vector*: floats,
which go through observation normalisation (the filter). So do pictures of other types, since their
bounds say little about their values.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np
from gymnasium import spaces

from lit_dppo.envs.spaces.nested import (
    Path,
    children_of,
    label_of,
    name_of,
    parts_of,
    pick,
    space_to_plain,
)
from lit_dppo.envs.spaces.pictures import holds_bytes, looks_like_picture
from lit_dppo.envs.spaces.refusal import require_readable
from lit_dppo.errors import SettingError, UsageError, suggestion

MASK = "<action mask>"  # the field of a record that says which actions may answer it


@dataclasses.dataclass(frozen=True)
class Group:
    """One part of the observation space: a Box, a picture or a discrete space."""

    name: str
    path: Path
    space: spaces.Space
    columns: slice  # in a network's flat input
    is_picture: bool = False
    is_scaled: bool = False  # a picture that keeps its type, and has no part in the filter

    @property
    def shape(self) -> tuple[int, ...]:
        """A Box keeps its own. Other parts are flattened as Gymnasium does: one-hot if discrete."""
        is_box = isinstance(self.space, spaces.Box)
        return tuple(self.space.shape or ()) if is_box else (spaces.flatdim(self.space),)

    @property
    def dtype(self) -> np.dtype:
        """The type of its field in a record."""
        if self.is_picture:
            return np.dtype(self.space.dtype if self.is_scaled else np.float32)
        # Flattening a discrete space would allocate its bounds, before memory has been checked.
        is_discrete = isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete)
        flat = self.space if is_discrete else spaces.flatten_space(self.space)
        # The filter needs the precision of a float64 observation that is far from zero.
        return np.result_type(flat.dtype, np.float32)

    @functools.cached_property
    def picture_scale(self) -> float:
        """The factor that brings a scaled picture between 0 and 1."""
        assert isinstance(self.space, spaces.Box)
        return 1 / max(1, int(self.space.high.max()))

    @property
    def label(self) -> str:
        """Such as `observation['arm']`, for messages."""
        return label_of(self.path)

    def pick(self, observation: object) -> Any:
        """This group's part of an observation, or of a batch of them."""
        return pick(observation, self.path)

    def flatten(self, value: object) -> Any:
        """As Gymnasium does, which fails on text with a character that the space lacks."""
        try:
            return spaces.flatten(self.space, value)
        except KeyError:
            raise UsageError(
                f"{self.label} is {value!r:.80}, which its space cannot hold. Correct the space, "
                "or leave the key out with the FilterObservation wrapper."
            ) from None

    def checked(self, observation: object) -> Any:
        """`pick`, refusing a missing entry and a wrong shape. Axes of length 1 do not matter."""
        try:
            value = self.pick(observation)
        except (KeyError, IndexError, TypeError):
            keys = f": it has {list(observation)}" if isinstance(observation, Mapping) else ""
            raise UsageError(f"{self.label} is missing{keys}") from None
        try:
            shape = () if self.space.shape is None else np.shape(value)
        except ValueError:
            raise UsageError(f"{self.label} has entries of unequal shapes: {value!r:.80}") from None
        if (wanted := self.space.shape) is not None and shape != wanted:
            if [n for n in shape if n != 1] != [n for n in wanted if n != 1]:
                raise UsageError(f"{self.label} has the shape {shape}, but its space has {wanted}")
            return np.reshape(value, wanted)[()]
        return value

    @property
    def outline(self) -> str:
        """Its kind and shape, in words. A policy relies on these, and not on the bounds."""
        if isinstance(self.space, spaces.Box):
            return f"a Box of shape {tuple(n for n in self.shape if n != 1) or (1,)}"
        plain = space_to_plain(self.space)
        details = [f"{key}={value}" for key, value in plain.items() if key not in ("type", "dtype")]
        return " ".join([plain["type"], *details])


class Observations:
    """The groups of a space.

    `pictures` names those that are scaled, by default all pictures of bytes, and
    `filtered_pictures` those that are normalised.
    With a `mask_size`, records have a `MASK` too, which whoever makes them must fill.
    """

    def __init__(
        self,
        space: spaces.Space,
        pictures: Sequence[str] | None = None,
        mask_size: int = 0,
        filtered_pictures: Sequence[str] = (),
    ) -> None:
        require_readable(space)
        self.space = space
        self.size = 0
        self.mask_size = mask_size
        self.groups: list[Group] = []
        for path, part in parts_of(space):
            name = name_of(path, "observation")
            if any(name == group.name for group in self.groups):  # a key may hold a slash itself
                name = repr(path)
            if pictures is None:
                is_scaled = holds_bytes(part) and looks_like_picture(name, part)
            else:
                is_scaled = name in pictures
            is_picture = is_scaled or name in filtered_pictures
            columns = slice(self.size, self.size + spaces.flatdim(part))
            self.groups.append(Group(name, path, part, columns, is_picture, is_scaled))
            self.size = columns.stop
        fields = [(group.name, group.dtype, group.shape) for group in self.groups]
        if mask_size:
            fields.append((MASK, np.dtype(bool), (mask_size,)))
        self.dtype = np.dtype(fields)
        self.scaled_pictures = [group for group in self.groups if group.is_scaled]
        self._vectors = [group for group in self.groups if not group.is_scaled]
        self.filtered_pictures = [group for group in self._vectors if group.is_picture]
        self.vector_size = sum(math.prod(group.shape) for group in self._vectors)
        self.has_pictures = bool(self.scaled_pictures or self.filtered_pictures)
        self._tuples = [
            (Group("", path, part, slice(0)), len(part)) for path, part in _tuples(space)
        ]
        # The usual case, which the methods that run in every step take a shorter way for.
        self._is_one_vector = isinstance(space, spaces.Box) and len(space.shape) == 1
        self._scalar_type = self.groups[0].dtype if self._is_one_vector else None

    @functools.cached_property
    def vector_columns(self) -> np.ndarray:
        """Where each entry of `vectors` lies in a network's flat input."""
        return _columns_of(self._vectors)

    def entries_of(self, group: Group) -> np.ndarray:
        """Where a group lies in `vectors`, and so in the filter."""
        return np.searchsorted(self.vector_columns, _columns_of([group]))

    def encode(self, observations: Sequence[object]) -> np.ndarray:
        """A record for each of an environment's own observations."""
        records = np.empty(len(observations), self.dtype)
        for row, observation in enumerate(observations):
            self.write(records, row, observation)
        return records

    def write(self, records: np.ndarray, row: int, observation: object) -> None:
        """Fill one record. It copies the values, because environments may reuse their arrays."""
        if self._is_one_vector and getattr(observation, "shape", None) == (self.size,):
            records["observation"][row] = observation
            return
        for whole, length in self._tuples:
            if isinstance(found := whole.checked(observation), Sized) and len(found) != length:
                raise UsageError(
                    f"{whole.label} has {len(found)} parts, but its space has {length}"
                )
        for group in self.groups:
            value = group.checked(observation)
            field = records[group.name]
            if not isinstance(group.space, spaces.Box):
                value = group.flatten(value)
            value = np.asarray(value).reshape(field.shape[1:])
            field[row] = value
            if group.is_scaled and value.dtype != field.dtype and (field[row] != value).any():
                raise UsageError(f"{group.label} has values that its {field.dtype} Box cannot hold")

    def from_flat(self, flat: np.ndarray) -> np.ndarray:
        """Records, perhaps a view, of rows that are laid out as `spaces.flatten` lays them."""
        if self._is_one_vector and not self.mask_size:
            return np.ascontiguousarray(flat, self._scalar_type).view(self.dtype)[..., 0]
        records = np.empty(flat.shape[:-1], self.dtype)
        for group in self.groups:
            field = records[group.name]
            field[...] = flat[..., group.columns].reshape(field.shape)
        return records

    def from_batch(self, batch: object, count: int) -> np.ndarray:
        """A copy of observations whose parts each have `count` rows, as in a vector environment."""
        records = np.empty(count, self.dtype)
        for group in self.groups:
            field = records[group.name]
            try:
                rows = group.pick(batch)
            except (KeyError, IndexError, TypeError):
                raise UsageError(f"{group.label} is missing") from None
            if not isinstance(group.space, spaces.Box):
                rows = [group.flatten(row) for row in rows]
            rows = np.asarray(rows)
            if rows.shape != field.shape:
                if np.squeeze(rows).shape != np.squeeze(field).shape:
                    problem = f"has the shape {rows.shape}, but {count} of its space have"
                    raise UsageError(f"{group.label} {problem} {field.shape}")
                rows = rows.reshape(field.shape)
            field[...] = rows
            if group.is_scaled and rows.dtype != field.dtype and (field != rows).any():
                raise UsageError(f"{group.label} has values that its {field.dtype} Box cannot hold")
        return records

    def vectors(self, records: np.ndarray) -> np.ndarray:
        """Every group but the scaled pictures, side by side."""
        if self._is_one_vector:
            return records["observation"]
        parts = [_flat(records, group) for group in self._vectors]
        if len(parts) == 1:
            return parts[0]
        return np.concatenate(parts, axis=-1) if parts else np.zeros((*records.shape, 0))

    def inputs(self, records: np.ndarray, filter: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """What networks read: normalised vectors and scaled pictures, flat and in order."""
        filtered = filter(self.vectors(records))
        if not self.scaled_pictures:
            return filtered
        inputs = np.empty((*records.shape, self.size), np.float32)
        inputs[..., self.vector_columns] = filtered
        for group in self.scaled_pictures:
            scale = np.float32(group.picture_scale)
            np.multiply(_flat(records, group), scale, out=inputs[..., group.columns])
        return inputs

    def read_by(self, keys: Sequence[str] | None) -> list[Group]:
        """The groups under those keys of a Dict. None stands for all."""
        return [group for group in self.groups if not keys or group.path[0] in keys]

    def columns(self, keys: Sequence[str] | None, setting: str) -> list[int] | None:
        """Where the given keys of a Dict lie in the flat input. None stands for all of it."""
        if keys is None:
            return None
        if not isinstance(self.space, spaces.Dict):
            raise SettingError(setting, f"needs Dict observations; these are {self.space}")
        for key in keys:
            if key not in self.space.spaces:
                hint = suggestion(key, self.space) or f" There are: {', '.join(self.space)}."
                raise SettingError(setting, f"names {key!r}, which is not observed.{hint}")
        return _columns_of(self.read_by(keys)).tolist()

    def mismatch(self, other: "Observations") -> str | None:
        """The first part that `other` lacks, adds or shapes differently. Order does not matter."""
        ours = {group.label: group.outline for group in self.groups}
        theirs = {group.label: group.outline for group in other.groups}
        for label in [*ours, *theirs]:
            if ours.get(label) != theirs.get(label):
                return f"{label} is {theirs.get(label, 'absent')}, not {ours.get(label, 'absent')}"
        return None

    def vector_order_in(self, other: "Observations") -> np.ndarray:
        """Where each entry of `vectors` lies in those of `other`, which has the same parts."""
        theirs = {group.path: group for group in other.groups}
        columns = _columns_of([theirs[group.path] for group in self._vectors])
        return np.searchsorted(other.vector_columns, columns)

    def label(self, index: int) -> str:
        """A name for one entry of `vectors`, for messages."""
        column = self.vector_columns[index]
        group = next(group for group in self.groups if column < group.columns.stop)
        return group.label if group.path else f"observation[{column}]"


def _tuples(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Tuple]]:
    if isinstance(space, spaces.Tuple):
        yield path, space
    for step, part in children_of(space):
        yield from _tuples(part, (*path, step))


def _columns_of(groups: Sequence[Group]) -> np.ndarray:
    ranges = [np.arange(group.columns.start, group.columns.stop) for group in groups]
    return np.concatenate(ranges) if ranges else np.zeros(0, int)


def _flat(records: np.ndarray, group: Group) -> np.ndarray:
    field = records[group.name]
    return field.reshape(*records.shape, math.prod(field.shape[records.ndim :]))
