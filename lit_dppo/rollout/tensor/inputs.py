"""Observations as networks read them, in torch. Pictures stay bytes until then."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from lit_dppo.envs.spaces.observations import MASK, Observations
from lit_dppo.networks.precision import widest_float
from lit_dppo.rollout.filter import COMPRESSION, Filter
from lit_dppo.rollout.tensor import records
from lit_dppo.rollout.tensor.records import Records

_PICTURE_PIECE_BYTES = 2**22
_VECTOR_PIECE_BYTES = 2**24
_CACHED_BYTES = 2**20


class Normalizer:
    """A `Filter` on a device. Applying it never waits for that device."""

    def __init__(self, layout: Observations, filter: Filter, device: torch.device) -> None:
        self.layout = layout
        self._filter = filter
        self._mean = torch.tensor(filter.moments.mean, dtype=widest_float(device)).to(device)
        self._scale = torch.tensor(filter.scale, dtype=widest_float(device)).to(device)

    def __call__(self, rows: Records) -> Tensor:
        """The normalised vectors of observations with one leading axis."""
        [count] = records.leading_shape(rows, self.layout)
        vectors = self._mean.new_empty(count, self.layout.vector_size, dtype=torch.float32)
        # A CPU is several times quicker on pieces that stay in its cache.
        piece_bytes = _CACHED_BYTES if vectors.is_cpu else 4 * _VECTOR_PIECE_BYTES
        height = max(1, piece_bytes // (8 * max(1, self.layout.vector_size)))
        for first in range(0, count, height):
            piece = slice(first, first + height)
            raw = records.vectors_of(records.rows_of(rows, piece), self.layout)
            standard = vectors[piece].copy_(raw.sub_(self._mean).mul_(self._scale))
            for level, share in COMPRESSION if self._filter.compresses else ():
                torch.lerp(standard.clamp(-level, level), standard, share, out=standard)
            standard.clamp_(-self._filter.limit, self._filter.limit)
        return vectors


class Inputs:
    """Gives what networks read: normalised vectors and scaled pictures, flat, and then any mask."""

    def __init__(self, observations: Records, normalizer: Normalizer, device: torch.device) -> None:
        """The normaliser is on the observations' device, and `device` is the networks'."""
        self._layout = layout = normalizer.layout
        self._device = device
        self.shape = records.leading_shape(observations, layout)
        self._raw = records.merged_axes(observations, layout)
        self._vectors = normalizer(self._raw).to(device)
        self._pictures = {
            group.name: self._raw[group.name].flatten(1).to(device)
            for group in layout.scaled_pictures
        }
        self._masks = self._raw[MASK].to(device) if layout.mask_size else None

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
        """A copy of the same rows before normalisation, by group, and with any action mask."""
        rows = self.numbers() if rows is None else rows
        return {
            name: for_networks(values[rows.to(values.device)], self._device)
            for name, values in self._raw.items()
        }

    def numbers(self) -> Tensor:
        """Of the rows, for `at`."""
        return torch.arange(math.prod(self.shape), device=self._device).reshape(self.shape)

    def pieces(self) -> Iterator[tuple[slice, Tensor]]:
        """Along the last axis, so that sequences stay whole and activations take little memory."""
        width = max(1, rows_in_a_piece(self._layout) // math.prod(self.shape[:-1]))
        if self.shape[-1] <= width:
            yield slice(None), self.at()
            return
        numbers = self.numbers()
        for first in range(0, self.shape[-1], width):
            yield slice(first, first + width), self.at(numbers[..., first : first + width])


def for_networks(tensor: Tensor, device: torch.device) -> Tensor:
    """On that device, with floats as float32."""
    return (tensor.float() if tensor.is_floating_point() else tensor).to(device)


def rows_in_a_piece(layout: Observations) -> int:
    """How many observations to pass through a network at once, outside an update."""
    if layout.has_pictures:
        return _PICTURE_PIECE_BYTES // (4 * layout.size)
    return _VECTOR_PIECE_BYTES // (4 * max(layout.size, 256))  # a layer may be wider than its input


def _as_floats(pictures: Tensor) -> Tensor:
    """NumPy asks for huge pages, which are far quicker to get."""
    return torch.from_numpy(pictures.numpy().astype("f")) if pictures.is_cpu else pictures.float()
