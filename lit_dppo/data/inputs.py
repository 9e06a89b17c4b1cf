"""Observations on the learner's device. Pictures stay bytes until a network reads them."""

import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from lit_dppo.envs.spaces.observations import MASK, Group, Observations
from lit_dppo.errors import UsageError
from lit_dppo.networks.precision import widest_float
from lit_dppo.rollout.filter import Filter
from lit_dppo.rollout.tensor.outliers import limited

_PIECE_BYTES = 2**22


class Inputs:
    """Gives what networks read: normalised vectors and scaled pictures, flat, and then any mask."""

    def __init__(
        self,
        layout: Observations,
        records: np.ndarray,
        filter: Filter,
        tensor: Callable[[np.ndarray], Tensor],
    ) -> None:
        self.shape = records.shape
        records = records.reshape(-1)
        self._layout = layout
        self._records = records
        self._tensor = tensor
        self._vectors = tensor(filter(layout.vectors(records)))
        self._pictures = {
            group.name: tensor(records[group.name]).flatten(1) for group in layout.scaled_pictures
        }
        self._masks = tensor(records[MASK]) if layout.mask_size else None

    def at(self, rows: Tensor | None = None) -> Tensor:
        """Those rows, counted through all axes. The default is all, in their own shape."""
        flat = None if rows is None else rows.flatten()

        def taken(tensor: Tensor) -> Tensor:
            return tensor if flat is None else tensor.index_select(0, flat)

        parts = [taken(self._vectors)]
        if self._pictures:
            vectors = parts[0]
            parts = []
            for group in self._layout.groups:
                if group.is_scaled:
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

    def raw(self, rows: Tensor | None = None) -> dict[str, Tensor]:
        """The same rows before normalisation, by group, and with any action mask."""
        records = self._records[self.numbers() if rows is None else rows.cpu().numpy()]
        return {name: self._tensor(records[name].copy()) for name in records.dtype.names or ()}

    def numbers(self) -> np.ndarray:
        """Of the rows, for `at`."""
        return np.arange(math.prod(self.shape)).reshape(self.shape)

    def pieces(self) -> Iterator[tuple[slice, Tensor]]:
        """Along the last axis, so that sequences stay whole and pictures take little memory."""
        if not (self._layout.has_pictures and self.shape[-1]):
            yield slice(None), self.at()
            return
        numbers = torch.from_numpy(self.numbers()).to(self._vectors.device)
        width = max(1, rows_in_a_piece(self._layout) // math.prod(self.shape[:-1]))
        for first in range(0, self.shape[-1], width):
            yield slice(first, first + width), self.at(numbers[..., first : first + width])


def normalized(
    observations: object, layout: Observations, filter: Filter, device: torch.device
) -> Tensor:
    """What `Inputs` gives, for a user's own observations. It is in torch, to pass gradients on."""
    parts = [_flat_group(observations, group, device) for group in layout.groups]
    flat = torch.cat(parts, dim=-1)
    mean, scale, clip = (torch.tensor(a, dtype=flat.dtype) for a in filter.per_column(layout))
    standard = (flat - mean.to(device)) * scale.to(device)
    inputs = limited(standard, -clip.to(device), clip.to(device), filter.compresses).float()
    if not layout.mask_size:
        return inputs
    mask = inputs.new_ones(*inputs.shape[:-1], layout.mask_size)
    if isinstance(observations, Mapping) and MASK in observations:
        mask = torch.as_tensor(observations[MASK]).to(inputs)
    return torch.cat([inputs, mask], dim=-1)


def _flat_group(observations: object, group: Group, device: torch.device) -> Tensor:
    if isinstance(observations, Mapping) and group.name in observations:
        given = observations[group.name]
    else:
        try:
            given = group.pick(observations)
        except (KeyError, IndexError, TypeError):
            given = None
    if given is None or isinstance(given, Mapping):
        raise UsageError(f"normalize needs {group.label}, or the group {group.name!r}")
    values = given if isinstance(given, Tensor) else torch.tensor(np.array(given))
    is_encoded = isinstance(group.space, spaces.Box) or values.is_floating_point()
    shape = group.shape if is_encoded else group.space.shape or ()
    leading = values.shape[: values.ndim - len(shape)]
    if values.shape != (*leading, *shape):
        problem = f"{group.label} has the shape {tuple(values.shape)}, which must end in {shape}"
        raise UsageError(f"normalize: {problem}")
    if not is_encoded:  # discrete parts are one-hot
        rows = values.reshape(-1, *shape).cpu().numpy()
        values = torch.tensor(np.array([spaces.flatten(group.space, row) for row in rows]))
    return values.reshape(*leading, math.prod(group.shape)).to(device, widest_float(device))


def _as_floats(pictures: Tensor) -> Tensor:
    """NumPy asks for huge pages, which are far quicker to get."""
    return torch.from_numpy(pictures.numpy().astype("f")) if pictures.is_cpu else pictures.float()


def rows_in_a_piece(layout: Observations) -> int:
    """How many observations to turn into floats at once."""
    return _PIECE_BYTES // (4 * layout.size)
