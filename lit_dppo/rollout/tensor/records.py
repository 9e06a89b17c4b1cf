"""Observations as tensors by group. They stand for the NumPy records that workers make."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from lit_dppo.envs.spaces.observations import Observations
from lit_dppo.networks.precision import widest_float

Records = dict[str, Tensor]  # with the same leading axes, and any action mask among them
Index = int | slice | Tensor | tuple[Tensor, ...]


def as_tensor(array: np.ndarray) -> Tensor:
    """It shares the array's memory where it can."""
    # A field of a single record counts as contiguous, though its stride is the whole record's.
    is_packed = any(stride % array.itemsize for stride in array.strides)
    return torch.from_numpy(
        np.require(array.copy() if is_packed else array, requirements=("C", "W"))
    )


def from_numpy(records: np.ndarray) -> Records:
    """On the CPU."""
    return {name: as_tensor(records[name]) for name in records.dtype.names or ()}


def to_numpy(records: Mapping[str, Tensor], layout: Observations) -> np.ndarray:
    """A copy on the host."""
    array = np.empty(leading_shape(records, layout), layout.dtype)
    for name, values in records.items():
        array[name] = values.cpu().numpy()
    return array


def empty(layout: Observations, shape: tuple[int, ...], device: torch.device) -> Records:
    """Room for that many, which takes no memory on the CPU until it is written."""
    return {
        name: torch.empty(*shape, *one.shape[1:], dtype=dtype_on(device, one.dtype), device=device)
        for name, one in from_numpy(np.empty(1, layout.dtype)).items()
    }


def dtype_on(device: torch.device, dtype: torch.dtype) -> torch.dtype:
    """That type, unless it is float64 and the device has none."""
    return widest_float(device) if dtype == torch.float64 else dtype


def leading_shape(records: Mapping[str, Tensor], layout: Observations) -> tuple[int, ...]:
    """The axes that count observations."""
    group = layout.groups[0]
    values = records[group.name]
    return tuple(values.shape[: values.ndim - len(group.shape)])


def rows_of(records: Mapping[str, Tensor], index: Index) -> Records:
    """Each group, indexed alike."""
    return {name: values[index] for name, values in records.items()}


def merged_axes(records: Mapping[str, Tensor], layout: Observations) -> Records:
    """With one leading axis."""
    last = len(leading_shape(records, layout)) - 1
    return {name: values.flatten(0, last) for name, values in records.items()}


def vectors_of(rows: Mapping[str, Tensor], layout: Observations) -> Tensor:
    """Every group but the scaled pictures, side by side, as a copy in the widest float."""
    first = rows[layout.groups[0].name]
    vectors = first.new_empty(len(first), layout.vector_size, dtype=widest_float(first.device))
    start = 0
    for group in layout.groups:
        if not group.is_scaled:
            width = group.columns.stop - group.columns.start
            vectors[:, start : start + width] = rows[group.name].reshape(len(first), width)
            start += width
    return vectors


def where(is_first: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Whole rows from the one or the other."""
    shape = (*is_first.shape, *[1] * (first.ndim - is_first.ndim))
    return torch.where(is_first.reshape(shape), first, second)
