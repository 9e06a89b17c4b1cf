"""The stock actor in NumPy: it is quicker on small batches, and its workers need no torch."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from lit_dppo import shortcuts
from lit_dppo.errors import tell
from lit_dppo.networks.architecture import Architecture
from lit_dppo.networks.numpy_actor.distributions import DISTRIBUTIONS, Generators
from lit_dppo.networks.numpy_actor.layers import ACTIVATIONS, LayerNorm, Linear, Memory
from lit_dppo.networks.numpy_actor.pictures import PictureEncoder

if TYPE_CHECKING:
    from lit_dppo.networks.torch_actor import TorchActor

Weights = Mapping[str, np.ndarray]


class NumpyActor:
    """Acts as `TorchActor` does, without torch. Call `load` first."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self.columns = architecture.actor_columns

    def load(self, weights: Weights) -> None:
        """Take the weights of an actor's `state_dict`."""

        def pair(name: str) -> tuple[np.ndarray, np.ndarray]:
            return weights[f"{name}.weight"], weights[f"{name}.bias"]

        architecture = self.architecture
        self.dense: list[Callable[[np.ndarray], np.ndarray]] = []
        groups = architecture.observations.read_by(architecture.actor_keys)
        if architecture.convolves(groups):
            self.dense.append(PictureEncoder(groups, weights))
        for index in range(len(architecture.hidden_sizes)):
            name = f"trunk.dense.{index}"
            if architecture.layer_norm:
                self.dense.append(Linear(*pair(f"{name}.0")))
                self.dense.append(LayerNorm(*pair(f"{name}.1")))
            else:
                self.dense.append(Linear(*pair(name)))
            self.dense.append(ACTIVATIONS[architecture.activation])
        self.memory = Memory(weights) if architecture.recurrent else None
        self.head = Linear(*pair("head"))
        self.distribution = DISTRIBUTIONS[architecture.distribution](architecture, weights)

    def draw_ahead(self, generators: Generators, steps: int) -> None:
        """May draw the noise now. `sample` must then get this very list exactly `steps` times."""
        self.distribution.draw_ahead(generators, steps)

    def __call__(self, inputs: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distribution's inputs, and the next recurrent state."""
        features = inputs if self.columns is None else np.ascontiguousarray(inputs[:, self.columns])
        for layer in self.dense:
            features = layer(features)
        if self.memory is not None:
            features, state = self.memory(features, state)
        return self.head(features), state

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        """The deterministic actions for the outputs of a call."""
        return self.distribution.mean(outputs)

    def sample(self, outputs: np.ndarray, generators: Generators) -> np.ndarray:
        """A random action for each row of outputs, from that row's generator."""
        return self.distribution.sample(outputs, generators)

    def log_prob(self, outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The log-probability of each row's action."""
        return self.distribution.log_prob(outputs, actions)


def can_act(architecture: Architecture) -> bool:
    """Whether `NumpyActor` supports this actor, and agrees with torch on it. It imports torch."""
    if not shortcuts.is_enabled("numpy_actor") or not _is_supported(architecture):
        return False
    if not _agrees_with_torch(architecture):
        tell("The NumPy actor disagrees with torch, so the workers use torch, which is slower.")
        return False
    return True


def _is_supported(architecture: Architecture) -> bool:
    if architecture.custom_actor or architecture.encoder or architecture.has_mixed_actions:
        return False
    return architecture.activation in ACTIVATIONS and architecture.distribution in DISTRIBUTIONS


def _agrees_with_torch(architecture: Architecture) -> bool:
    """Both get the same made-up weights, so that a resumed run decides as the first one did."""
    from lit_dppo.networks.comparison import probe_inputs
    from lit_dppo.networks.torch_actor import TorchActor

    torch_actor = TorchActor(architecture)
    random = np.random.default_rng(0)
    weights = {}
    for name, tensor in torch_actor.module.state_dict().items():
        shape = tuple(tensor.shape)
        fan_in = math.prod(shape[1:] or shape)
        weights[name] = random.standard_normal(shape, "f") / fan_in**0.5
    inputs, state = probe_inputs(architecture)
    ours = _trial(NumpyActor(architecture), weights, inputs.numpy(), state.numpy())
    theirs = _trial(torch_actor, weights, inputs.numpy(), state.numpy())
    return np.allclose(ours, theirs, rtol=1e-3, atol=1e-3)


def _trial(
    actor: "NumpyActor | TorchActor", weights: Weights, inputs: np.ndarray, state: np.ndarray
) -> np.ndarray:
    actor.load(weights)
    outputs, state = actor(inputs, state)
    generators = [np.random.default_rng(row) for row in range(len(inputs))]
    actions = actor.sample(outputs, generators).astype(np.float32)
    return np.column_stack([actor.mean(outputs), actions, actor.log_prob(outputs, actions), state])
