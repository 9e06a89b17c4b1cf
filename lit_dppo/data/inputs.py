"""Observations on the learner's device. Pictures stay bytes until a network reads them."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from lit_dppo.envs.spaces.observations import MASK, Observations
from lit_dppo.rollout.filter import Filter

_PIECE_BYTES = 2**22


class Inputs:
    """Gives what networks read: filtered vectors and scaled pictures, flat, and then any mask."""

    def __init__(
        self,
        layout: Observations,
        records: np.ndarray,
        filter: Filter,
        tensor: Callable[[np.ndarray], Tensor],
    ) -> None:
        self.shape, self._layout, records = records.shape, layout, records.reshape(-1)
        self._vectors = tensor(filter(layout.vectors(records)))
        self._pictures = {g.name: tensor(records[g.name]).flatten(1) for g in layout.pictures}
        self._masks = tensor(records[MASK]) if layout.mask_size else None

    def at(self, rows: Tensor | None = None) -> Tensor:
        """Those rows, counted through all axes. The default is all, in their own shape."""
        flat = None if rows is None else rows.flatten()

        def taken(tensor: Tensor) -> Tensor:
            return tensor if flat is None else tensor.index_select(0, flat)

        parts = [taken(self._vectors)]
        if self._pictures:
            vectors, parts = parts[0], []
            for group in self._layout.groups:
                if group.is_picture:
                    pictures = taken(self._pictures[group.name])
                    parts.append(_as_floats(pictures).mul_(group.picture_scale))
                else:
                    width = group.columns.stop - group.columns.start
                    parts.append(vectors[:, :width])
                    vectors = vectors[:, width:]
        if self._masks is not None:
            parts.append(taken(self._masks).float())
        inputs = torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
        return inputs.reshape(*(self.shape if rows is None else rows.shape), inputs.shape[1])

    def numbers(self) -> np.ndarray:
        """Of the rows, for `at`."""
        return np.arange(math.prod(self.shape)).reshape(self.shape)

    def pieces(self) -> Iterator[tuple[slice, Tensor]]:
        """Along the last axis, so that sequences stay whole and pictures take little memory."""
        if not (self._pictures and self.shape[-1]):
            yield slice(None), self.at()
            return
        numbers = torch.from_numpy(self.numbers()).to(self._vectors.device)
        width = max(1, rows_in_a_piece(self._layout) // math.prod(self.shape[:-1]))
        for first in range(0, self.shape[-1], width):
            yield slice(first, first + width), self.at(numbers[..., first : first + width])


def _as_floats(pictures: Tensor) -> Tensor:
    """NumPy asks for huge pages, which are far quicker to get."""
    return torch.from_numpy(pictures.numpy().astype("f")) if pictures.is_cpu else pictures.float()


def rows_in_a_piece(layout: Observations) -> int:
    return _PIECE_BYTES // (4 * layout.size)
