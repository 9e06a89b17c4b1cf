"""Acts on a torch device, as `ActingPolicy` does on NumPy arrays."""

import numpy as np
import torch
from torch import Tensor

from lit_dppo.envs.tensors import Groups
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.precision import widest_float
from lit_dppo.networks.rebuilding import rebuild_actor
from lit_dppo.rollout.baselines import idle_actions, random_actions
from lit_dppo.rollout.messages import Snapshot
from lit_dppo.rollout.tensor.outliers import limited


class TensorPolicy:
    """A Snapshot's observation normalisation, actor and exploration. It never waits for the GPU."""

    def __init__(self, architecture: Architecture, envs: range, device: torch.device) -> None:
        self.layout = architecture.observations
        self.actions = architecture.actions
        self.envs = envs
        self.device = device
        self.actor = rebuild_actor(architecture).eval().requires_grad_(False).to(device)
        self.state_size = architecture.state_size
        self._action_offset = self._tensor(architecture.actions.offset)
        self._action_scale = self._tensor(architecture.actions.scale)
        self._low = self._tensor(architecture.actions.low)
        self._high = self._tensor(architecture.actions.high)

    def load(self, snapshot: Snapshot) -> None:
        """Copies that snapshot to the device, and acts with it from now on."""
        self.snapshot = snapshot
        weights = {name: torch.from_numpy(array) for name, array in snapshot.weights.items()}
        self.actor.load_state_dict(weights)
        mean, scale, clip = snapshot.filter.per_column(self.layout)
        # One float32 mean would lose the digits of an observation that is far from zero.
        self._mean = self._tensor(mean)
        self._mean_rest = self._tensor(mean - np.float32(mean))
        self._scale = self._tensor(scale)
        self._clip = self._tensor(clip)
        scales = snapshot.noise_scales
        self._noise = None if scales is None else self._tensor(scales[self.envs, None])

    def zero_states(self, count: int) -> Tensor:
        """The recurrent states with which episodes begin."""
        return torch.zeros(count, self.state_size, device=self.device)

    def parts(self, groups: Groups) -> list[Tensor]:
        """A copy of each group, in the layout's order, since simulators reuse their tensors."""
        parts = []
        for group in self.layout.groups:
            part = group.pick(groups)
            dtype = widest_float(self.device) if part.dtype == torch.float64 else part.dtype
            parts.append(part.to(self.device, dtype, copy=True))
        return parts

    def __call__(self, parts: list[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        """The distribution's inputs, and the next recurrent state."""
        flat = torch.cat([part.reshape(len(part), -1) for part in parts], dim=1)
        standard = ((flat - self._mean - self._mean_rest) * self._scale).float()
        inputs = limited(standard, -self._clip, self._clip, self.snapshot.filter.compresses)
        features, next_state = self.actor.features(inputs, state)
        assert next_state is not None
        return self.actor.head(features), next_state

    def play(
        self, parts: list[Tensor], state: Tensor, random: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Actions for evaluation, as the snapshot's `acting` says, and the next recurrent state."""
        acting = self.snapshot.acting
        if acting == "random":
            return self._tensor(random_actions(self.actions, [random] * len(state))), state
        if acting == "idle":
            return self._tensor(idle_actions(self.actions, len(state))), state
        outputs, state = self(parts, state)
        if acting == "sample":
            return self.actor.distribution.draw(outputs), state
        return self.actor.distribution.mean(outputs), state

    def explore(self, outputs: Tensor) -> Tensor:
        """Actions for training, in the network's units."""
        actions = self.actor.distribution.draw(outputs)
        if self.snapshot.warming_up:
            return torch.empty_like(actions).uniform_(-1, 1)
        if self._noise is None:
            return actions
        return (actions + self._noise * torch.randn_like(actions)).clamp(-1, 1)

    def decode(self, actions: Tensor) -> Tensor:
        """From the network's units to the simulator's, within its bounds."""
        return (self._action_offset + self._action_scale * actions).clamp(self._low, self._high)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)
