"""Acts on a torch device, as `ActingPolicy` does on NumPy arrays."""

import numpy as np
import torch
from torch import Tensor

from lit_dppo.envs.tensor.simulator import Groups
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.rebuilding import rebuild_actor
from lit_dppo.rollout.baselines import idle_actions
from lit_dppo.rollout.messages import Snapshot
from lit_dppo.rollout.tensor import records
from lit_dppo.rollout.tensor.inputs import Inputs, Normalizer
from lit_dppo.rollout.tensor.records import Records


class TensorPolicy:
    """A Snapshot's observation normalisation, actor and exploration. It never waits for the GPU."""

    def __init__(self, architecture: Architecture, envs: range, device: torch.device) -> None:
        self.layout = architecture.observations
        self.envs = envs
        self.device = device
        self.actor = rebuild_actor(architecture).eval().requires_grad_(False).to(device)
        self.state_size = architecture.state_size
        actions = architecture.actions
        self._action_offset = self._tensor(actions.offset)
        self._action_scale = self._tensor(actions.scale)
        self._low = self._tensor(actions.low)
        self._high = self._tensor(actions.high)
        self._idle = self._tensor(idle_actions(actions, 1))
        self._is_bounded = actions.bounded
        self._dtypes = {n: t.dtype for n, t in records.empty(self.layout, (0,), device).items()}

    def load(self, snapshot: Snapshot) -> None:
        """Copies that snapshot to the device, and acts with it from now on."""
        self.snapshot = snapshot
        self.actor.load_state_dict({n: torch.as_tensor(w) for n, w in snapshot.weights.items()})
        self._normalizer = Normalizer(self.layout, snapshot.filter, self.device)
        scales = snapshot.noise_scales
        self._noise = None if scales is None else self._tensor(scales[self.envs, None])

    def zero_states(self, count: int) -> Tensor:
        """The recurrent states with which episodes begin."""
        return torch.zeros(count, self.state_size, device=self.device)

    def records(self, groups: Groups) -> Records:
        """A copy of those of the groups that are there, since simulators reuse their tensors."""
        return {
            group.name: group.pick(groups).to(self.device, self._dtypes[group.name], copy=True)
            for group in self.layout.groups
            if group.path[0] in groups
        }

    def __call__(self, observations: Records, state: Tensor) -> tuple[Tensor, Tensor]:
        """The distribution's inputs, and the next recurrent state."""
        inputs = Inputs(observations, self._normalizer, self.device).at()
        features, next_state = self.actor.features(inputs, state)
        assert next_state is not None
        return self.actor.head(features), next_state

    def play(self, observations: Records, state: Tensor) -> tuple[Tensor, Tensor]:
        """Actions for evaluation, as the snapshot's `acting` says, and the next recurrent state."""
        acting = self.snapshot.acting
        idle = self._idle.expand(len(state), -1)
        if acting == "idle":
            return idle, state
        if acting == "random":
            actions = idle.clone()
            return actions.uniform_(-1, 1) if self._is_bounded else actions.normal_(), state
        outputs, state = self(observations, state)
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
