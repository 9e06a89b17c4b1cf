"""Turns raw observations into actions, for rollouts, evaluation and `Policy`."""

from typing import TYPE_CHECKING

import numpy as np

from lit_dppo.envs.spaces.masks import masked
from lit_dppo.envs.spaces.observations import MASK
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.numpy_actor.actor import NumpyActor
from lit_dppo.networks.numpy_actor.distributions import Generators
from lit_dppo.rollout.baselines import idle_actions, random_actions
from lit_dppo.rollout.messages import Snapshot

if TYPE_CHECKING:
    from lit_dppo.networks.torch_actor import TorchActor


class ActingPolicy:
    """A Snapshot's observation normalisation, actor and exploration, on NumPy arrays.

    With `in_numpy`, the actor runs in NumPy too, and torch is not imported.
    """

    def __init__(self, architecture: Architecture, in_numpy: bool) -> None:
        self.layout = architecture.observations
        self.actions = architecture.actions
        self.actor: NumpyActor | TorchActor
        if in_numpy:
            self.actor = NumpyActor(architecture)
        else:
            from lit_dppo.networks import torch_actor

            self.actor = torch_actor.TorchActor(architecture)

    def load(self, snapshot: Snapshot) -> None:
        """Acts with that snapshot from now on."""
        self.snapshot = snapshot
        self.actor.load(snapshot.weights)

    def __call__(
        self, observations: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The distribution's inputs, and the next recurrent state."""
        inputs = self.layout.inputs(observations, self.snapshot.filter)
        outputs, state = self.actor(inputs, state)
        if self.layout.mask_size:
            outputs = masked(outputs, observations[MASK])
        return outputs, state

    def play(
        self, observations: np.ndarray, state: np.ndarray, generators: Generators
    ) -> tuple[np.ndarray, np.ndarray]:
        """Actions for evaluation, as the snapshot's `acting` says, and the next recurrent state."""
        acting = self.snapshot.acting
        masks = observations[MASK] if self.layout.mask_size else None
        if acting == "random":
            return random_actions(self.actions, generators, masks), state
        if acting == "idle":
            return idle_actions(self.actions, len(observations), masks), state
        outputs, state = self(observations, state)
        if acting == "sample":
            return self.actor.sample(outputs, generators), state
        return self.actor.mean(outputs), state

    def explore(self, outputs: np.ndarray, generators: Generators, envs: np.ndarray) -> np.ndarray:
        """Actions for training. `envs` are the rows' numbers in the whole run."""
        snapshot = self.snapshot
        actions = self.actor.sample(outputs, generators)
        size = actions.shape[1]
        if snapshot.warming_up:
            return np.array([random.uniform(-1, 1, size) for random in generators])
        if snapshot.noise_scales is None:
            return actions
        noise = np.array([random.standard_normal(size) for random in generators])
        return (actions + snapshot.noise_scales[envs, None] * noise).clip(-1, 1)
