"""An action space as networks see it: one flat vector, with the parts of a Dict side by side."""

import dataclasses
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from lit_dppo.envs.spaces.nested import Path, name_of, parts_of, pick, shaped_like
from lit_dppo.errors import UsageError

_NO_BOUND = 1e30  # some environments write the largest float where they mean infinity
_NO_INTEGER_BOUND = 2**31 - 3


@dataclasses.dataclass(frozen=True)
class Part:
    """A Box or a discrete space inside the action space, and its columns in the flat vector."""

    path: Path
    space: spaces.Space
    columns: slice
    choices: list[int]  # for each of its entries; none in a Box

    @property
    def name(self) -> str:
        """Such as `arm/0`, or `action` for a space of one part."""
        return name_of(self.path, "action")

    @property
    def is_integer(self) -> bool:
        """Whether its values are rounded."""
        return self.space.dtype is not None and self.space.dtype.kind != "f"


class Actions:
    """Maps a network's output to a valid action: `clip(offset + scale * output, low, high)`.

    A bounded dimension spans -1 to 1 for the network. A discrete one is the index of a choice.
    With `shift_half_bounded`, one that has a single bound is centred at least 1 inside it. Outside,
    every sample would be clipped to the same action. Unless `is_scaled`, a Box's bounds only clip.
    """

    def __init__(
        self, space: spaces.Space, shift_half_bounded: bool = True, is_scaled: bool = True
    ) -> None:
        self.space = space
        self.size = 0
        self.is_nested = isinstance(space, spaces.Dict | spaces.Tuple)
        self.parts: list[Part] = []
        units = []
        for path, part in parts_of(space):
            if isinstance(part, spaces.Box):
                choices = []
                units.append(_box_units(part, shift_half_bounded, is_scaled))
            else:
                choices = np.ravel(_choices(part)[0]).tolist()
                units.append(_choice_units(part))
            columns = slice(self.size, self.size + len(units[-1][0]))
            self.parts.append(Part(path, part, columns, choices))
            self.size = columns.stop
        if not self.parts:
            raise UsageError(f"the action space is empty: {space}")
        self.low, self.high, self.offset, self.scale, bounded = np.hstack(units)
        self.has_bounds = bounded.astype(bool)  # for each column
        self.bounded = bool(bounded.all())
        self.choices = [count for part in self.parts for count in part.choices]
        self.continuous_columns = self._columns(discrete=False)
        self.discrete_columns = self._columns(discrete=True)
        self.shape = (self.size,) if self.is_nested else tuple(space.shape or ())

    def decode(self, outputs: np.ndarray) -> Any:
        """A batch of network outputs as a batch of actions, as a vector environment takes it."""
        flat = np.minimum(np.maximum(self.offset + self.scale * outputs, self.low), self.high)
        if not self.is_nested:
            return _typed(flat, self.parts[0])
        return shaped_like(self.space, (_typed(flat[:, p.columns], p) for p in self.parts))

    def encode(self, flat: np.ndarray) -> np.ndarray:
        """The network outputs that give those flat actions."""
        return (flat - self.offset) / np.where(self.scale == 0, 1, self.scale)

    def flatten(self, action: object) -> np.ndarray:
        """One action's values, in the order of the columns."""
        return np.concatenate([np.ravel(pick(action, part.path)) for part in self.parts])

    def _columns(self, discrete: bool) -> list[int]:
        parts = [part for part in self.parts if bool(part.choices) == discrete]
        return [i for part in parts for i in range(part.columns.start, part.columns.stop)]


def _typed(values: np.ndarray, part: Part) -> np.ndarray:
    values = np.rint(values) if part.is_integer else values
    return values.astype(part.space.dtype).reshape(len(values), *(part.space.shape or ()))


def _box_units(space: spaces.Box, shift_half_bounded: bool, is_scaled: bool) -> np.ndarray:
    """Rows of low, high, offset, scale, and whether each entry is bounded."""
    low = np.ravel(space.low).astype(float)
    high = np.ravel(space.high).astype(float)
    if not is_scaled:
        zeros = np.zeros_like(low)
        return np.array([low, high, zeros, zeros + 1, zeros])
    # An integer Box holds an infinite bound as the largest number of its type.
    is_integer = space.low.dtype.kind != "f"
    limit = _NO_INTEGER_BOUND if shift_half_bounded and is_integer else _NO_BOUND
    bounded = (low > -limit) & (high < limit)
    first = np.where(bounded, low, -1)
    last = np.where(bounded, high, 1)
    offset = (last + first) / 2
    scale = (last - first) / 2
    if shift_half_bounded:
        offset = np.where(bounded, offset, np.clip(0, low + 1, high - 1))
    return np.array([low, high, offset, scale, bounded])


def _choice_units(space: spaces.Space) -> np.ndarray:
    counts, start = (np.ravel(each).astype(float) for each in _choices(space))
    return np.array([start, start + counts - 1, start, *np.ones((2, len(start)))])


def _choices(space: spaces.Space) -> tuple[ArrayLike, ArrayLike]:
    """The number of choices of each entry, and its first choice."""
    if isinstance(space, spaces.Discrete):
        return space.n, space.start
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec, space.start
    if isinstance(space, spaces.MultiBinary):
        return np.full(space.shape, 2), np.zeros(space.shape)
    raise UsageError(
        f"{type(space).__name__} actions are not supported. Use Box, Discrete, MultiDiscrete or "
        "MultiBinary, or a Dict or Tuple of those, through a wrapper if need be."
    )
