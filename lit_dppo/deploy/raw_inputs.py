"""The layout of an export's `observation` tensor."""

from typing import Any

import numpy as np
from gymnasium import spaces

from lit_dppo.envs.spaces.observations import Group
from lit_dppo.networks.architecture import Architecture


class RawInputs:
    """A Box keeps its shape. Anything else is the values of its parts, side by side.

    Discrete entries stay numbers, and keys that the actor does not read are left out. Column
    `i` of the flat observation is input `sources[i]`, or, where `matches[i]` is not NaN,
    whether that input equals it.
    """

    def __init__(self, architecture: Architecture) -> None:
        space, keys = architecture.observations.space, architecture.actor_keys
        self.groups: list[Group] = []
        self.parts: list[dict[str, Any]] = []
        sources, matches, size = [], [], 0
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
        self.sources, self.matches = np.array(sources), np.array(matches, float)
        self.shape = (space.shape or (1,)) if isinstance(space, spaces.Box) else (size,)

    def encode(self, observation: Any) -> np.ndarray:
        values = []
        for group in self.groups:
            leaf, value = group.space, group.pick(observation)
            is_choice = isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete)
            values.append(np.asarray(value if is_choice else spaces.flatten(leaf, value)).ravel())
        return np.concatenate(values).astype(np.float32).reshape(self.shape)


def _columns(leaf: spaces.Space) -> list[list[float]]:
    """For each input of a leaf, the values that it is one-hot over, or one NaN."""
    if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
        counts = leaf.n if isinstance(leaf, spaces.Discrete) else leaf.nvec
        pairs = zip(np.ravel(leaf.start).tolist(), np.ravel(counts).tolist(), strict=True)
        return [[float(start + choice) for choice in range(count)] for start, count in pairs]
    return [[np.nan]] * spaces.flatdim(leaf)
