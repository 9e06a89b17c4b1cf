"""The stock actor in NumPy: it is quicker on small batches, and its workers need no torch."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lit_dppo import shortcuts
from lit_dppo.errors import tell
from lit_dppo.networks.architecture import LEAKY_SLOPE, Architecture
from lit_dppo.networks.numpy_actor.distributions import DISTRIBUTIONS, Generators
from lit_dppo.networks.numpy_actor.pictures import PictureEncoder

Weights = Mapping[str, np.ndarray]

_WIDE = 50_000  # weights in a layer, beyond which multiplying row by row is too slow
# Abramowitz and Stegun 7.1.26, within 1.5e-7. NumPy has no error function.
_ERFC_TERMS = np.array([1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592, 0], "f")


def _sigmoid(inputs: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(0.5 * inputs)


def _gelu(inputs: np.ndarray) -> np.ndarray:
    size = np.abs(inputs) * 0.5**0.5
    tail = 0.5 * np.polyval(_ERFC_TERMS, 1 / (1 + 0.3275911 * size)) * np.exp(-size * size)
    return inputs * np.where(inputs > 0, 1 - tail, tail)


_ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "tanh": np.tanh,
    "relu": lambda inputs: np.maximum(inputs, 0),
    "leaky_relu": lambda inputs: np.maximum(inputs, LEAKY_SLOPE * inputs),
    "silu": lambda inputs: inputs * _sigmoid(inputs),
    "elu": lambda inputs: np.maximum(inputs, np.expm1(np.minimum(inputs, 0))),
    "gelu": _gelu,
}


class _Linear:
    def __init__(self, weight: np.ndarray, bias: np.ndarray) -> None:
        self.weight = weight.T.astype(np.float32, copy=False)
        self.bias = bias.astype(np.float32)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        if self.weight.size > _WIDE:
            return inputs @ self.weight + self.bias
        # Row by row: a matrix product would round differently for each batch size, and then
        # results would depend on how the environments are shared among workers.
        return np.matmul(inputs[:, None], self.weight)[:, 0] + self.bias


class _LayerNorm:
    def __init__(self, weight: np.ndarray, bias: np.ndarray) -> None:
        self.weight, self.bias = weight, bias

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        centred = inputs - inputs.mean(axis=1, keepdims=True)
        deviation = np.sqrt(np.square(centred).mean(axis=1, keepdims=True) + 1e-5)
        return centred / deviation * self.weight + self.bias


class NumpyActor:
    """The twin of `TorchActor`."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture, self.columns = architecture, architecture.actor_columns

    def load(self, weights: Weights) -> None:
        def pair(name: str) -> tuple[np.ndarray, np.ndarray]:
            return weights[f"{name}.weight"], weights[f"{name}.bias"]

        architecture = self.architecture
        self.dense: list[Callable[[np.ndarray], np.ndarray]] = []
        groups = architecture.observations.read_by(architecture.actor_keys)
        if architecture.convolutional and any(group.is_picture for group in groups):
            self.dense.append(PictureEncoder(groups, weights))
        for name in (f"trunk.dense.{index}" for index in range(len(architecture.hidden_sizes))):
            if architecture.layer_norm:
                self.dense += [_Linear(*pair(f"{name}.0")), _LayerNorm(*pair(f"{name}.1"))]
            else:
                self.dense.append(_Linear(*pair(name)))
            self.dense.append(_ACTIVATIONS[architecture.activation])
        self.head, self.gates = _Linear(*pair("head")), None
        if architecture.recurrent:
            matrices = [weights["memory.weight_ih_l0"], weights["memory.weight_hh_l0"]]
            bias = weights["memory.bias_ih_l0"] + weights["memory.bias_hh_l0"]
            self.gates = _Linear(np.hstack(matrices), bias)
        self.distribution = DISTRIBUTIONS[architecture.distribution](architecture, weights)

    def draw_ahead(self, generators: Generators, steps: int) -> None:
        self.distribution.draw_ahead(generators, steps)

    def __call__(self, inputs: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features = inputs if self.columns is None else np.ascontiguousarray(inputs[:, self.columns])
        for layer in self.dense:
            features = layer(features)
        if self.gates is not None:
            hidden, cell = state.reshape(len(state), 2, -1).swapaxes(0, 1)
            gates = self.gates(np.concatenate([features, hidden], axis=1))
            write, forget, candidate, read = gates.reshape(len(state), 4, -1).swapaxes(0, 1)
            cell = _sigmoid(forget) * cell + _sigmoid(write) * np.tanh(candidate)
            features = _sigmoid(read) * np.tanh(cell)
            state = np.concatenate([features, cell], axis=1)
        return self.head(features), state

    def mean(self, outputs: np.ndarray) -> np.ndarray:
        return self.distribution.mean(outputs)

    def sample(self, outputs: np.ndarray, generators: Generators) -> np.ndarray:
        return self.distribution.sample(outputs, generators)

    def log_prob(self, outputs: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return self.distribution.log_prob(outputs, actions)


def can_act(architecture: Architecture) -> bool:
    """Whether this twin knows the actor, and agrees with torch on it. It imports torch."""
    is_stock = not (architecture.custom_actor or architecture.encoder)
    is_known = architecture.activation in _ACTIVATIONS
    is_known &= architecture.distribution in DISTRIBUTIONS and not architecture.has_mixed_actions
    if not (shortcuts.is_enabled("numpy_actor") and is_stock and is_known):
        return False
    from lit_dppo.networks.actor import numpy_weights
    from lit_dppo.networks.comparison import probe_inputs
    from lit_dppo.networks.torch_actor import TorchActor

    # On weights of its own, so that a resumed run decides as the first one did.
    original, random = TorchActor(architecture), np.random.default_rng(0)
    weights = {
        name: random.standard_normal(array.shape, "f")
        / math.prod(array.shape[1:] or array.shape) ** 0.5
        for name, array in numpy_weights(original.module).items()
    }
    inputs, state = (tensor.numpy() for tensor in probe_inputs(architecture))
    ours, theirs = (_trial(a, weights, inputs, state) for a in (NumpyActor(architecture), original))
    if not (agrees := np.allclose(ours, theirs, rtol=1e-3, atol=1e-3)):
        tell("The NumPy actor disagrees with torch, so torch acts. That is slower, and as right.")
    return agrees


def _trial(actor: Any, weights: Weights, inputs: np.ndarray, state: np.ndarray) -> np.ndarray:
    actor.load(weights)
    outputs, state = actor(inputs, state)
    generators = [np.random.default_rng(row) for row in range(len(inputs))]
    actions = actor.sample(outputs, generators).astype(np.float32)
    return np.column_stack([actor.mean(outputs), actions, actor.log_prob(outputs, actions), state])
