"""Acts with the torch actor itself, on NumPy arrays. It serves any network."""

from collections.abc import Mapping

import numpy as np
import torch

from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.distributions import Generators
from lit_dppo.networks.rebuilding import rebuild_actor


class TorchActor:
    def __init__(self, architecture: Architecture) -> None:
        self.module = rebuild_actor(architecture).eval().requires_grad_(False)

    def load(self, weights: Mapping[str, np.ndarray]) -> None:
        self.module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})

    def draw_ahead(self, generators: Generators, steps: int) -> None:
        """Noise is drawn step by step."""

    def __call__(self, inputs: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features, next_state = self.module.features(torch.from_numpy(inputs), torch.tensor(state))
        assert next_state is not None
        return self.module.head(features).numpy(), next_state.numpy()

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        return self.module.distribution.mean(torch.from_numpy(outputs)).numpy()

    def sample(self, outputs: np.ndarray, generators: Generators) -> np.ndarray:
        return self.module.distribution.sample(torch.from_numpy(outputs), generators).numpy()

    def log_prob(self, outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        tensors = torch.from_numpy(outputs), torch.from_numpy(actions)
        return self.module.distribution.log_prob(*tensors).numpy()
