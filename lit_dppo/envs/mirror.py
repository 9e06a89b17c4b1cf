"""How a task's observations and actions change when left and right are swapped."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np


@dataclasses.dataclass(frozen=True)
class Reflection:
    """A vector's mirror image is `signs * vector[order]`."""

    order: list[int]
    signs: list[int]

    @classmethod
    def of_signs(cls, *signs: int) -> "Reflection":
        """Each entry keeps its place."""
        return cls(list(range(len(signs))), list(signs))

    @classmethod
    def of_order(cls, order: Sequence[int] | np.ndarray) -> "Reflection":
        """Each entry keeps its sign."""
        return cls(np.ravel(order).tolist(), [1] * np.size(order))

    @classmethod
    def joined(cls, parts: Sequence["Reflection"]) -> "Reflection":
        """Of those vectors side by side."""
        order: list[int] = []
        for part in parts:
            start = len(order)
            order += [start + index for index in part.order]
        return cls(order, [sign for part in parts for sign in part.signs])


@dataclasses.dataclass(frozen=True)
class Mirror:
    """The reflection of each group of observations, and of the actions."""

    observations: dict[str, Reflection]
    actions: Reflection
    is_certain: bool  # that mirrored behaviour earns the same reward

    def of_groups(self, names: Iterable[str]) -> Reflection:
        """Of those observations side by side."""
        return Reflection.joined([self.observations[name] for name in names])
