"""Acts with the torch actor itself, on NumPy arrays. It serves any network."""

from collections.abc import Mapping

import numpy as np
import torch

from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.distributions import Generators
from lit_dppo.networks.rebuilding import rebuild_actor


class TorchActor:
    """A torch `Actor` behind the methods of `NumpyActor`."""

    def __init__(self, architecture: Architecture) -> None:
        self.module = rebuild_actor(architecture).eval().requires_grad_(False)

    def load(self, weights: Mapping[str, np.ndarray]) -> None:
        """Take the weights of an actor's `state_dict`."""
        self.module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})

    def draw_ahead(self, generators: Generators, steps: int) -> None:
        """Does nothing, since this actor draws its noise step by step."""

    def __call__(self, inputs: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distribution's inputs, and the next recurrent state."""
        features, next_state = self.module.features(torch.from_numpy(inputs), torch.tensor(state))
        assert next_state is not None
        return self.module.head(features).numpy(), next_state.numpy()

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        """The deterministic actions for the outputs of a call."""
        return self.module.distribution.mean(torch.from_numpy(outputs)).numpy()

    def sample(self, outputs: np.ndarray, generators: Generators) -> np.ndarray:
        """A random action for each row of outputs, from that row's generator."""
        return self.module.distribution.sample(torch.from_numpy(outputs), generators).numpy()

    def log_prob(self, outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The log-probability of each row's action."""
        distribution = self.module.distribution
        return distribution.log_prob(torch.from_numpy(outputs), torch.from_numpy(actions)).numpy()
