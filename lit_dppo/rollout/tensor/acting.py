"""A Snapshot's filter, actor and exploration on a torch device. `ActingPolicy` is NumPy's twin."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_dppo.envs.tensors import Groups
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.precision import widest_float
from lit_dppo.networks.rebuilding import rebuild_actor
from lit_dppo.rollout.messages import Snapshot


class TensorPolicy:
    def __init__(self, architecture: Architecture, envs: range, device: torch.device) -> None:
        self.layout, self.envs, self.device = architecture.observations, envs, device
        self.actor = rebuild_actor(architecture).eval().requires_grad_(False).to(device)
        self.state_size, actions = architecture.state_size, architecture.actions
        self._offset, self._spread = self._tensor(actions.offset), self._tensor(actions.scale)
        self._low, self._high = self._tensor(actions.low), self._tensor(actions.high)

    def load(self, snapshot: Snapshot) -> None:
        self.snapshot, filter = snapshot, snapshot.filter
        weights = {name: torch.from_numpy(array) for name, array in snapshot.weights.items()}
        self.actor.load_state_dict(weights)
        mean, scale, clip = filter.per_column(self.layout)
        # A float32 mean would lose the digits of an observation that is far from zero.
        self._mean, self._mean_rest = self._tensor(mean), self._tensor(mean - np.float32(mean))
        self._scale, self._clip = self._tensor(scale), self._tensor(clip)
        scales = snapshot.noise_scales
        self._noise = None if scales is None else self._tensor(scales[self.envs, None])

    def zero_states(self, count: int) -> Tensor:
        return torch.zeros(count, self.state_size, device=self.device)

    def parts(self, groups: Groups) -> list[Tensor]:
        """A copy of each group, in the layout's order, since simulators reuse their tensors."""
        parts, wide = (
            [group.pick(groups) for group in self.layout.groups],
            widest_float(self.device),
        )
        kinds = [wide if part.dtype == torch.float64 else part.dtype for part in parts]
        return [p.to(self.device, kind, copy=True) for p, kind in zip(parts, kinds, strict=True)]

    def __call__(self, parts: list[Tensor], state: Tensor) -> tuple[Tensor, Any]:
        """The distribution's inputs, and the next recurrent state."""
        flat = torch.cat([part.reshape(len(part), -1) for part in parts], dim=1)
        standard = ((flat - self._mean - self._mean_rest) * self._scale).float()
        features, next_state = self.actor.features(standard.clamp(-self._clip, self._clip), state)
        return self.actor.head(features), next_state

    def explore(self, outputs: Tensor) -> Tensor:
        actions = self.actor.distribution.draw(outputs)
        if self.snapshot.warming_up:
            return torch.empty_like(actions).uniform_(-1, 1)
        if self._noise is None:
            return actions
        return (actions + self._noise * torch.randn_like(actions)).clamp(-1, 1)

    def decode(self, actions: Tensor) -> Tensor:
        return (self._offset + self._spread * actions).clamp(self._low, self._high)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)
