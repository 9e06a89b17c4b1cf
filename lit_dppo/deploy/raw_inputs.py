"""The layout of an export's `observation` tensor."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from lit_dppo.networks.architecture import Architecture

Path = tuple[Any, ...]


class RawInputs:
    """A Box keeps its shape. Anything else is the values of its parts, side by side.

    Discrete entries stay numbers, and keys that the actor does not read are left out. Column
    `i` of the flat observation is input `sources[i]`, or, where `matches[i]` is not NaN,
    whether that input equals it.
    """

    def __init__(self, architecture: Architecture) -> None:
        space, keys = architecture.observations.space, architecture.actor_keys
        self.leaves: list[tuple[Path, spaces.Space]] = []
        self.names: list[str] = []
        sources, matches, size = [], [], 0
        for path, leaf in _leaves(space):
            if keys and path[0] not in keys:
                sources += [0] * spaces.flatdim(leaf)
                matches += [np.nan] * spaces.flatdim(leaf)
                continue
            columns = _columns(leaf)
            for index, choices in enumerate(columns):
                sources += [size + index] * len(choices)
                matches += choices
            self.leaves.append((path, leaf))
            name = "".join(f"[{step!r}]" for step in path)
            self.names.append(f"{size}:{size + len(columns)} = observation{name}")
            size += len(columns)
        self.sources, self.matches = np.array(sources), np.array(matches, float)
        self.shape = (space.shape or (1,)) if isinstance(space, spaces.Box) else (size,)

    def encode(self, observation: Any) -> np.ndarray:
        values = []
        for path, leaf in self.leaves:
            value: Any = observation
            for step in path:
                value = value[step]
            is_choice = isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
            values.append(np.asarray(value if is_choice else spaces.flatten(leaf, value)).ravel())
        return np.concatenate(values).astype(np.float32).reshape(self.shape)


def _leaves(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for step, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, (*path, step))
    else:
        yield path, space


def _columns(leaf: spaces.Space) -> list[list[float]]:
    """For each input of a leaf, the values that it is one-hot over, or one NaN."""
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        counts = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
        pairs = zip(np.ravel(leaf.start).tolist(), np.ravel(counts).tolist(), strict=True)
        return [[float(start + choice) for choice in range(count)] for start, count in pairs]
    return [[np.nan]] * spaces.flatdim(leaf)
