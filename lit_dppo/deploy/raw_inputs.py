"""The layout of an export's `observation` tensor."""

from typing import TypedDict

import numpy as np
from gymnasium import spaces

from lit_dppo.envs.spaces.observations import Group
from lit_dppo.networks.architecture import Architecture


class InputPart(TypedDict):
    """Where one part of an observation lies in the tensor."""

    name: str
    start: int
    size: int


class RawInputs:
    """A Box keeps its shape. Anything else is the values of its parts, side by side.

    Discrete entries stay numbers, and keys that the actor does not read are left out.

    Attributes:
        sources: For each column of the network's input, the column of the tensor that it is from.
        matches: For each one-hot column, the number that makes it 1. NaN for the others.
    """

    def __init__(self, architecture: Architecture) -> None:
        space = architecture.observations.space
        keys = architecture.actor_keys
        self.groups: list[Group] = []
        self.parts: list[InputPart] = []
        sources = []
        matches = []
        size = 0
        for group in architecture.observations.groups:
            leaf = group.space
            if keys and group.path[0] not in keys:
                sources += [0] * spaces.flatdim(leaf)
                matches += [np.nan] * spaces.flatdim(leaf)
                continue
            columns = _columns(leaf)
            for index, choices in enumerate(columns):
                sources += [size + index] * len(choices)
                matches += choices
            self.groups.append(group)
            self.parts.append({"name": group.name, "start": size, "size": len(columns)})
            size += len(columns)
        self.sources = np.array(sources)
        self.matches = np.array(matches, float)
        self.shape = (space.shape or (1,)) if isinstance(space, spaces.Box) else (size,)

    def encode(self, observation: object) -> np.ndarray:
        """One observation as a row of the tensor."""
        values = []
        for group in self.groups:
            value = group.pick(observation)
            if isinstance(group.space, spaces.Discrete | spaces.MultiDiscrete):
                values.append(np.asarray(value).ravel())
            else:
                values.append(np.asarray(spaces.flatten(group.space, value)))
        return np.concatenate(values).astype(np.float32).reshape(self.shape)


def _columns(leaf: spaces.Space) -> list[list[float]]:
    """For each input of a leaf, the values that it is one-hot over, or one NaN."""
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        counts = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
        pairs = zip(np.ravel(leaf.start).tolist(), np.ravel(counts).tolist(), strict=True)
        return [[float(start + choice) for choice in range(count)] for start, count in pairs]
    return [[np.nan]] * spaces.flatdim(leaf)
