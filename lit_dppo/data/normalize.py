"""Normalises a user's own observations, for `model.normalize`."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from lit_dppo.envs.spaces.observations import MASK, Group, Observations
from lit_dppo.errors import UsageError
from lit_dppo.networks.precision import widest_float
from lit_dppo.rollout.filter import Filter
from lit_dppo.rollout.tensor.outliers import limited


def normalized(
    observations: object, layout: Observations, filter: Filter, device: torch.device
) -> Tensor:
    """What `Inputs` gives, in operations that pass gradients on."""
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
